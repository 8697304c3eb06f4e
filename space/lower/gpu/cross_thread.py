"""Cross-thread reduction: by shuffles within a warp, and through shared memory between warps."""

from dataclasses import dataclass, replace

from space.gpu import WARP
from space.ir.expr import Const, Expr, Load, Op, identity
from space.ir.index import Index, constant, variable
from space.ir.loops import Alloc, Body, Buffer
from space.ir.program import row_major
from space.lower.gpu.teams import Team
from space.lower.lower import nested, store
from space.lower.placed import Loop, Placed


@dataclass(frozen=True)
class CrossThreadReduction:
    """Each thread has a `part` of the result for every iteration of the `tile` loops."""

    name: str
    op: str
    type: str
    tile: tuple[Loop, ...]
    team: Team
    across: Loop
    block: Loop  # all the threads of the block, since all of a warp must join its shuffles

    @staticmethod
    def of(stage: Placed, team: Team, threads: int) -> "CrossThreadReduction":
        source = stage.plan.stage
        assert source.reduction and team.across
        free = [loop for loop in stage.loops if not loop.reduced and loop.kind != "block"]
        tile = [
            replace(loop, kind="unrolled") if loop.kind == "vector" else loop
            for loop in free
            if loop.kind != "thread"
        ]
        block = Loop(f"{source.name}:all", threads, "thread", False)
        return CrossThreadReduction(
            source.name, source.reduction, stage.body.type, tuple(tile), team, team.across, block
        )

    @property
    def part(self) -> Load:
        return Load(f"{self.name}.part", _variables(self.tile), self.type)

    @property
    def sharers(self) -> int:
        return self.team.sizes[self.team.loops.index(self.across)]

    @property
    def in_warp(self) -> int:
        """How many of the sharers are in one warp."""
        return min(self.sharers, max(1, WARP // self.team.fields[self.across.name].stride))

    def around(self, terms: Body, finish: Body, holders: int) -> Body:
        """`terms` fills the parts. `finish` runs in so many sharers, whose part is the whole."""
        everywhere = (self.block, *self.tile)
        start = nested(everywhere, [], store(self.part, identity(self.op, self.type)))
        stride = self.team.fields[self.across.name].stride
        shuffles: Body = ()
        for bit in reversed(range(self.in_warp.bit_length() - 1)):
            other = Op("shuffle", (self.part, Const(stride << bit, "int32")), self.type)
            shuffles += store(self.part, self.joined(self.part, other))
        body = start + terms + (nested(everywhere, [], shuffles) if shuffles else ())
        if self.across.extent > self.in_warp:
            body += self.between_warps(finish, holders)
        else:
            body += nested(self.team.spanning(holders), [], finish)
        return (Alloc(self.buffer(self.part.tensor, self.tile), body),)

    def between_warps(self, finish: Body, holders: int) -> Body:
        """The first sharer of each warp posts its part, and each holder adds them all up."""
        warps = Loop(f"{self.name}:warp", -(-self.across.extent // self.in_warp), "unrolled", True)
        others = (*self.tile, *[loop for loop in self.team.loops if not loop.reduced])
        board = replace(self.buffer(f"{self.name}.warps", (warps, *others)), shared=True)

        def posted(warp: Index) -> Load:
            return Load(board.name, (warp, *_variables(others)), self.type)

        sharer = variable(self.across.name)
        post = store(posted(sharer // self.in_warp), self.part)
        post = nested((*self.team.loops, *self.tile), [-(sharer % self.in_warp)], post)
        total: Expr = posted(constant(0))
        for warp in range(1, warps.extent):
            total = self.joined(total, posted(constant(warp)))
        gather = nested(self.tile, [], store(self.part, total))
        return (Alloc(board, post + nested(self.team.spanning(holders), [], gather + finish)),)

    def joined(self, first: Expr, second: Expr) -> Expr:
        return Op(self.op, (first, second), self.type)

    def buffer(self, name: str, loops: tuple[Loop, ...]) -> Buffer:
        shape = tuple([loop.extent for loop in loops])
        return Buffer(name, self.type, shape, row_major(shape))


def _variables(loops: tuple[Loop, ...]) -> tuple[Index, ...]:
    return tuple([variable(loop.name) for loop in loops])

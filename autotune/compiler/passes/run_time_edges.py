"""Loop partitioning where sizes are read at run time, so that an edge has no constant shape.

    for io in range((N + 31) // 32):            for io in range(N // 32):
        for v in unrolled(4):          ->           for v in unrolled(4): vector(32 * io + 8 * v)
            vector(32 * io + 8 * v, N)          for v in range(N % 32 // 8): vector(...)
                                                vector(..., N)    # a short one

A version for every shape of edge would take many times as long to compile. So a cut is made only
where enough of a call's work gains from it, and the other tests stay, as branches and masks.
"""

from dataclasses import dataclass, replace

from autotune.compiler.passes.cuts import divides, part, tests_in
from autotune.compiler.passes.frequencies import Profile
from autotune.compiler.passes.simplify import simplified
from space.analysis.ranges import Ranges
from space.ir.expr import Load, loads
from space.ir.index import Index, Terms, atom_variables
from space.ir.loops import (
    TILE_KINDS,
    Alloc,
    Body,
    For,
    Function,
    If,
    Stmt,
    Store,
    code_size,
    has_loop,
    rewrite_statements,
    statements,
)

MOST_GROWTH = 3000  # instructions that all the cuts together may add
LEAST_SAVING = 0.005  # of a call's time, for which a cut is worth its time in the compiler
# About what a test costs where it stays, as a share of the time of the code around it.
COSTS = {"dot": 8.0, "vector": 0.5, "unrolled": 0.15}


def hoist_at_run_time(function: Function) -> Function:
    body = simplified(rewrite_statements(function.body, _bounded), Ranges())
    tiles = frozenset([name for name, buffer in function.buffers.items() if buffer.accumulates])
    top = _Place(Ranges(), Profile.of(replace(function, body=body)))
    return replace(function, body=_Cutter(tiles).body(body, top))


@dataclass(frozen=True)
class _Place:
    ranges: Ranges
    profile: Profile
    edges: frozenset[Terms] = frozenset()  # the guards at whose edges it lies

    def inside(self, loop: For) -> "_Place":
        ranges = self.ranges.within(loop.name, loop.start, loop.stop)
        return _Place(ranges, self.profile.inside(loop), self.edges)

    def where(self, tests: tuple[Index, ...], outcome: bool = True) -> "_Place":
        ranges = self.ranges.assume(tests) if outcome else self.ranges.deny(tests)
        return _Place(ranges, self.profile.where(tests, outcome), self.edges)


@dataclass(frozen=True)
class _Cut:
    test: Index
    is_edge: bool  # where the test fails, a tile is partial


@dataclass
class _Cutter:
    tiles: frozenset[str]  # of accumulators
    room: int = MOST_GROWTH

    def body(self, body: Body, at: _Place) -> Body:
        return tuple([new for stmt in body for new in self.statement(stmt, at)])

    def statement(self, stmt: Stmt, at: _Place) -> Body:
        match stmt:
            case Alloc(buffer, body):
                return (Alloc(buffer, self.body(body, at)),)
            case If(tests, then, otherwise):
                then = self.body(then, at.where(tests))
                return (If(tests, then, self.body(otherwise, at.where(tests, False))),)
            case For(kind=kind) if kind not in TILE_KINDS:
                return self.loop(stmt, at)
            case For(body=body) if has_loop(body, "serial") or has_loop(body, "parallel"):
                return (replace(stmt, body=self.body(body, at.inside(stmt))),)
        return (stmt,)

    def loop(self, loop: For, at: _Place) -> Body:
        loop = _bounded_loop(loop)
        inside = at.inside(loop)
        cut = self.next_cut(loop, inside)
        if cut and loop.name not in cut.test.variables():
            return self.versions(cut, (loop,), at)
        if cut and loop.kind == "serial" and (step := cut.test.stride(loop.name)):
            main, rest = part(loop, cut.test), part(loop, -cut.test - 1)
            if all(at.inside(each).ranges.decide(cut.test) is not None for each in (main, rest)):
                first = self.body(simplified((main,), at.ranges), at)
                second = self.other_side(cut, (rest,), at)
                return first + second if step < 0 else second + first
        return (replace(loop, body=self.turn(loop, inside, cut)),)

    def turn(self, loop: For, at: _Place, cut: _Cut | None) -> Body:
        """The body of a loop that cannot be partitioned, with each cut as a test at its top."""
        if cut is None:
            return self.body(loop.body, at)
        sides = []
        for outcome in (True, False):
            place, body = at.where((cut.test,), outcome), loop.body
            body, place = (
                (simplified(body, place.ranges), place)
                if outcome
                else self.at_edge(cut, body, place)
            )
            side = replace(loop, body=body)
            sides.append(self.turn(side, place, self.next_cut(side, place)))
        return (If((cut.test,), *sides),)

    def versions(self, cut: _Cut, body: Body, at: _Place) -> Body:
        """Loop unswitching."""
        then, otherwise = at.where((cut.test,)), at.where((cut.test,), False)
        first = self.body(simplified(body, then.ranges), then)
        return (If((cut.test,), first, self.other_side(cut, body, otherwise)),)

    def other_side(self, cut: _Cut, body: Body, at: _Place) -> Body:
        return self.body(*self.at_edge(cut, body, at))

    def at_edge(self, cut: _Cut, body: Body, at: _Place) -> tuple[Body, _Place]:
        """In a partial tile, the loops that keep nothing in registers need not stay unrolled."""
        body = simplified(body, at.ranges)
        if not cut.is_edge:
            return body, at

        def rolled(stmt: Stmt) -> Stmt:
            match stmt:
                case For(name, _, _, "unrolled", (If(tests, _, ()),)) if name not in self.held(
                    stmt
                ):
                    if any(set(cut.test.terms) <= set(test.terms) for test in tests):
                        return _bounded(replace(stmt, kind="serial"))
            return stmt

        body = simplified(rewrite_statements(body, rolled), at.ranges)
        return body, replace(at, edges=at.edges | {cut.test.terms})

    def held(self, loop: For) -> set[str]:
        """The variables that pick accumulators."""
        stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
        used: list[Store | Load] = [
            *stores,
            *[load for each in stores for load in loads(each.value)],
        ]
        indices = [index for each in used if each.tensor in self.tiles for index in each.indices]
        return {name for index in indices for name in index.variables()}

    def next_cut(self, loop: For, at: _Place) -> _Cut | None:
        """The cut that saves most, if it saves enough. `at` is inside the loop."""
        size = code_size(loop.body)
        if size > self.room:
            return None
        best, most = None, LEAST_SAVING
        for (cut, settles), cost in self.candidates(loop, at).items():
            saving = cost * at.profile.where((cut.test,), settles).share(loop.body)
            if saving > most and divides(cut.test, at.ranges):
                best, most = cut, saving
        self.room -= size if best else 0
        return best

    def candidates(self, loop: For, at: _Place) -> dict[tuple[_Cut, bool], float]:
        """Each cut, with the side on which it settles tests, and what those cost.

        A loop is cut into full tiles and an edge. Only the innermost loops of that edge get
        versions for its shapes, so that what comes before and after them is compiled once.
        """
        is_innermost = not has_loop(loop.body, "serial")
        costs: dict[tuple[_Cut, bool], float] = {}
        for test, is_guard, inner, known in tests_in(loop.body, {}, at.ranges):
            kinds = [inner[name] for name in test.variables() if name in inner]
            moving = Index(tuple([t for t in test.terms if atom_variables(t[0]) & inner.keys()]))
            if not (set(kinds) <= set(TILE_KINDS) and moving.variables() <= inner.keys()):
                continue
            low, high = known.bounds(moving)
            fixed = test - moving
            is_own = loop.name in fixed.variables()
            in_edge = is_guard and fixed.terms in at.edges
            if is_innermost if not is_own else not in_edge or (is_innermost and "dot" in kinds):
                cost = max([COSTS[kind] for kind in kinds], default=COSTS["vector"])
                for extreme, settles in ((low, True), (high, False)):
                    key = _Cut(fixed + extreme, is_guard and settles), settles
                    costs[key] = costs.get(key, 0) + cost
        return {
            key: min(cost, COSTS["dot"] if cost >= COSTS["dot"] else 1)
            for key, cost in costs.items()
        }


def _bounded(stmt: Stmt) -> Stmt:
    return _bounded_loop(stmt) if isinstance(stmt, For) else stmt


def _bounded_loop(loop: For) -> For:
    """With the guards at the top of its body as bounds."""
    match loop.body:
        case (If(tests, then, ()),) if loop.kind not in TILE_KINDS:
            for test in tests:
                if test.stride(loop.name):
                    rest = tuple([other for other in tests if other != test])
                    return _bounded_loop(
                        part(replace(loop, body=(If(rest, then),) if rest else then), test)
                    )
    return loop

"""Loop partitioning where sizes are read at run time, so that an edge has no constant shape.

    for io in range((N + 31) // 32):            for io in range(N // 32):
        for v in unrolled(4):          ->           for v in unrolled(4): vector(32 * io + 8 * v)
            vector(32 * io + 8 * v, N)          for v in range(N % 32 // 8): vector(...)
                                                vector(..., N)    # a short one

A version for every shape of edge would take many times as long to compile. So a cut is made only
where enough of a call's work gains from it, and the other tests stay, as branches and masks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from autotune.compiler.passes.cuts import divides, part, terms_of, tests_in
from autotune.compiler.passes.frequencies import Frequencies
from autotune.compiler.passes.partial_tiles import (
    can_roll,
    finish_from_memory,
    has_short_vectors,
    in_machine_vectors,
    roll_long_rows,
    start_whole,
)
from autotune.compiler.passes.simplify import simplified
from space.analysis.domain import greatest, least
from space.analysis.ranges import Ranges, operands_of
from space.cpu import Cpu
from space.ir.index import Index, Terms
from space.ir.launches import written
from space.ir.loops import (
    TILE_KINDS,
    Alloc,
    Body,
    For,
    Function,
    If,
    Stmt,
    code_size,
    has_loop,
    rewrite_statements,
)
from space.reference.grid import Array

MOST_GROWTH = 3000  # instructions that all the cuts together may add
PRICE = 1.5e-4  # the share of a call's time that each instruction of a new version has to save
LOOP_SIZE = 10  # charged for each cut besides its body
ROLLING = 0.4  # the share of its time that an unrolled loop loses by being a loop
# What a test costs where it stays, in instructions: as a branch, as the length of a vector, as a
# mask that picks any lanes, and by keeping a dot product from its instruction.
BRANCH, LENGTH, MASK, LOST_DOT = 2, 8, 100, 500


def hoist_at_run_time(function: Function, cpu: Cpu) -> Function:
    tiles = {name for name, buffer in function.buffers.items() if buffer.accumulates}
    body = rewrite_statements(
        function.body, lambda stmt: _bounded(roll_long_rows(start_whole(stmt, tiles), tiles))
    )
    body = simplified(body, Ranges())
    top = _Context(Ranges(), Frequencies.of(replace(function, body=body)))
    # A dot product counts as all of its terms here, and becomes one instruction once it is cut.
    room = MOST_GROWTH * (3 if has_loop(body, "dot") else 1)
    return replace(function, body=_Partitioner(tiles, cpu.vector_bytes, room).body(body, top))


@dataclass(frozen=True)
class _Context:
    ranges: Ranges
    frequencies: Frequencies
    edges: frozenset[Terms] = frozenset()  # the guards at whose edges it lies
    # Those around it. Ranges cannot always tell that one has been made, so it could recur.
    cuts: frozenset[Index] = frozenset()

    def inside(self, loop: For) -> "_Context":
        ranges = self.ranges.within(loop.name, loop.start, loop.stop)
        return replace(self, ranges=ranges, frequencies=self.frequencies.inside(loop))

    def where(self, tests: tuple[Index, ...], outcome: bool = True) -> "_Context":
        ranges = self.ranges.assume(tests) if outcome else self.ranges.deny(tests)
        return _Context(
            ranges, self.frequencies.where(tests, outcome), self.edges, self.cuts.union(tests)
        )


@dataclass(frozen=True)
class _Cut:
    test: Index
    outcome: bool  # for which it settles some tests
    is_edge: bool  # where the test fails, a tile is partial

    def settles(self, other: "_Cut") -> bool:
        alike = self.outcome and other.outcome and self.test.terms == other.test.terms
        return self == other or (alike and self.test.const <= other.test.const)


@dataclass
class _Partitioner:
    tiles: set[str]  # of accumulators
    vector_bytes: int
    room: int

    def body(self, body: Body, at: _Context) -> Body:
        return tuple([new for stmt in body for new in self.statement(stmt, at)])

    def statement(self, stmt: Stmt, at: _Context) -> Body:
        match stmt:
            case Alloc(buffer, body):
                if (smaller := finish_from_memory(buffer, body)) is not body:
                    body = rewrite_statements(smaller, _bounded)
                return (Alloc(buffer, self.body(body, at)),)
            case If(tests, then, otherwise):
                then = self.body(then, at.where(tests))
                return (If(tests, then, self.body(otherwise, at.where(tests, False))),)
            case For(kind=kind) if kind not in TILE_KINDS:
                return self.loop(stmt, at)
            case For(kind="unrolled") if self.is_cold(stmt, at):
                return self.loop(replace(stmt, kind="serial"), at)
            case For(body=body) if has_loop(body, "serial") or has_loop(body, "parallel"):
                return (replace(stmt, body=self.body(body, at.inside(stmt))),)
        return (stmt,)

    def is_cold(self, loop: For, at: _Context) -> bool:
        """Whether an unrolled loop at an edge saves less than its copies cost."""
        if not (at.edges or has_short_vectors((loop,))) or not can_roll(loop, self.tiles):
            return False
        stores_short = has_short_vectors((loop,)) and written((loop,)).isdisjoint(self.tiles)
        size = code_size((loop,)) * (LENGTH if stores_short else 1)
        return ROLLING * float(at.frequencies.shares((loop,)).mean()) < PRICE * size

    def loop(self, loop: For, at: _Context) -> Body:
        loop = _bounded_loop(loop)
        inside = at.inside(loop)
        cut = self.next_cut(loop, inside)
        if cut and loop.name not in cut.test.variables():
            return self.versions(cut, (loop,), at)
        if cut and loop.kind == "serial" and (step := cut.test.stride(loop.name)):
            main, rest = _part(loop, cut.test), _part(loop, -cut.test - 1)
            if all(at.inside(each).ranges.decide(cut.test) is not None for each in (main, rest)):
                at = replace(at, cuts=at.cuts | {cut.test})
                first = self.body(simplified((main,), at.ranges), at)
                second = self.other_side(cut, (rest,), at)
                return first + second if step < 0 else second + first
        return (replace(loop, body=self.unswitched(loop, inside, cut)),)

    def unswitched(self, loop: For, at: _Context, cut: _Cut | None) -> Body:
        """The body of a loop that cannot be partitioned, with each cut as a test at its top."""
        if cut is None:
            return self.body(loop.body, at)
        sides = []
        for outcome in (True, False):
            context = at.where((cut.test,), outcome)
            if outcome:
                body = simplified(loop.body, context.ranges)
            else:
                body, context = self.at_edge(cut, loop.body, context)
            side = replace(loop, body=body)
            sides.append(self.unswitched(side, context, self.next_cut(side, context)))
        return (If((cut.test,), *sides),)

    def versions(self, cut: _Cut, body: Body, at: _Context) -> Body:
        """Loop unswitching."""
        then, otherwise = at.where((cut.test,)), at.where((cut.test,), False)
        first = self.body(simplified(body, then.ranges), then)
        return (If((cut.test,), first, self.other_side(cut, body, otherwise)),)

    def other_side(self, cut: _Cut, body: Body, at: _Context) -> Body:
        return self.body(*self.at_edge(cut, body, at))

    def at_edge(self, cut: _Cut, body: Body, at: _Context) -> tuple[Body, _Context]:
        """In a partial tile, the loops that keep nothing in registers need not stay unrolled."""
        body = simplified(body, at.ranges)
        if not cut.is_edge:
            return body, at

        def rolled(stmt: Stmt) -> Stmt:
            match stmt:
                case For(kind="unrolled", body=inside) if has_loop(inside, "serial"):
                    if can_roll(stmt, self.tiles):
                        return _bounded(replace(stmt, kind="serial"))
                case For(_, _, _, "unrolled", (If(tests, _, ()),)) if can_roll(stmt, self.tiles):
                    if any(set(cut.test.terms) <= set(test.terms) for test in tests):
                        return _bounded(replace(stmt, kind="serial"))
                case For(_, _, _, "vector", (If((test,), _, ()),)) if can_roll(stmt, self.tiles):
                    if set(cut.test.terms) <= set(test.terms):
                        return _bounded(in_machine_vectors(stmt, test, self.vector_bytes))
            return stmt

        if (shorter := rewrite_statements(body, rolled)) != body:
            body = simplified(shorter, at.ranges)
        return body, replace(at, edges=at.edges | {cut.test.terms})

    def next_cut(self, loop: For, at: _Context) -> _Cut | None:
        """The cut that saves most, if it saves enough. `at` is inside the loop."""
        size = code_size(loop.body) + LOOP_SIZE
        if size > self.room:
            return None
        costs, savings = _candidates(loop, at), {}
        for cut in costs:
            # Where a test holds, so do the weaker tests of the same sum.
            saved = np.sum([cost for other, cost in costs.items() if cut.settles(other)], axis=0)
            savings[cut] = at.frequencies.mean(saved, cut.test, cut.outcome)
        for cut in sorted(savings, key=savings.__getitem__, reverse=True):
            is_new = cut.test not in at.cuts
            if savings[cut] > PRICE * size and is_new and divides(cut.test, at.ranges):
                self.room -= size
                return cut
        return None


def _candidates(loop: For, at: _Context) -> dict[_Cut, Array]:
    """Each cut, and the share of each call that goes to the tests that it would settle.

    A loop is cut into full tiles and an edge. Only the innermost loops of that edge get versions
    for its shapes, so that what comes before and after them is compiled once.
    """
    is_innermost = not has_loop(loop.body, "serial")
    costs: dict[_Cut, Array] = {}
    for tile, frequencies, serial in _tiles(loop.body, at.frequencies, frozenset()):
        for test, is_guard, inner, known in tests_in((tile,), {}, at.ranges):
            names = test.variables()
            kinds = {inner[name] for name in names if name in inner}
            moving = terms_of(test, inner)
            if names & serial or not kinds <= set(TILE_KINDS) or moving.variables() - inner.keys():
                continue
            fixed = test - moving
            in_edge = is_guard and fixed.terms in at.edges
            if loop.name not in fixed.variables():
                if not is_innermost or (in_edge and "vector" in kinds):
                    continue
            elif in_edge and "dot" not in kinds:
                continue
            lane = next((name for name in names if inner.get(name) == "vector"), None)
            each = BRANCH if lane is None else LENGTH if test.stride(lane) in (1, -1) else MASK
            copies = [known.atoms[n][1] + 1 for n, kind in inner.items() if kind == "unrolled"]
            cost = frequencies.weights * prod(copies) * (LOST_DOT if "dot" in kinds else each)
            for extreme, outcome in zip(known.bounds(moving), (True, False), strict=True):
                cut = _Cut(fixed + extreme, outcome, is_guard and outcome)
                costs[cut] = costs.get(cut, 0) + cost
    return costs


def _tiles(
    body: Body, at: Frequencies, serial: frozenset[str]
) -> Iterator[tuple[Stmt, Frequencies, frozenset[str]]]:
    """The statements that hold no serial loop, how often each runs, and the loops down to it."""
    for stmt in body:
        match stmt:
            case For(name, _, _, kind, inside) if kind not in TILE_KINDS or has_loop(
                inside, "serial"
            ):
                yield from _tiles(inside, at.inside(stmt), serial | {name})
            case Alloc(_, inside):
                yield from _tiles(inside, at, serial)
            case If(tests, then, otherwise):
                if not otherwise:
                    yield If(tests, ()), at, serial
                yield from _tiles(then, at.where(tests), serial)
                yield from _tiles(otherwise, at.where(tests, False), serial)
            case _:
                yield stmt, at, serial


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
                        _part(replace(loop, body=(If(rest, then),) if rest else then), test)
                    )
    return loop


def _part(loop: For, test: Index) -> For:
    """Without the bounds that others make needless, as `N // 8` does `(N + 7) // 8`."""
    loop = part(loop, test)
    return replace(
        loop,
        start=greatest(operands_of("max", loop.start)),
        stop=least(operands_of("min", loop.stop)),
    )

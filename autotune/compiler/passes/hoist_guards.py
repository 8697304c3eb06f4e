"""Loop partitioning: cuts loops where a test changes, so that full tiles run with no test.

    for io in range(3):                     for io in range(2):
        for ii in unrolled(4):      ->          for ii in unrolled(4): body(4 * io + ii)
            if 4 * io + ii < 10: body(...)  for ii in unrolled(2): body(8 + ii)

A test that is not hoisted stays where it is, which is slower and just as right.
"""

from dataclasses import dataclass, replace

from autotune.compiler.passes.cuts import divides, part, terms_of, tests_in
from autotune.compiler.passes.run_time_edges import hoist_at_run_time
from autotune.compiler.passes.simplify import simplified
from space.analysis.ranges import Ranges
from space.cpu import Cpu
from space.ir.index import Index
from space.ir.loops import (
    TILE_KINDS,
    Alloc,
    Body,
    For,
    Function,
    If,
    Stmt,
    code_size,
    statements,
)

# Each cut copies a loop's body. These trade speed at the edges against time spent compiling.
MOST_GROWTH = 3000  # instructions that all the cuts together may add
MOST_PIECES = 4  # in a loop's bounds, each of which slows every later question about ranges
LOOP_SIZE = 25  # charged for each cut besides its body
SMALL_BODY = 100  # a plain body this small is copied just to give a loop in it constant bounds


def hoist_guards(function: Function, cpu: Cpu) -> Function:
    """Give full tiles a path with no test in it, and edges a path of their own."""
    if function.parameters:
        return hoist_at_run_time(function, cpu)
    return replace(function, body=_Hoister(MOST_GROWTH).body(function.body, Ranges()))


@dataclass
class _Hoister:
    room: int

    def body(self, body: Body, ranges: Ranges) -> Body:
        return tuple([new for stmt in body for new in self.statement(stmt, ranges)])

    def statement(self, stmt: Stmt, ranges: Ranges) -> Body:
        match stmt:
            case Alloc(buffer, body):
                return (Alloc(buffer, self.body(body, ranges)),)
            case If(tests, then, otherwise):
                then = self.body(then, ranges.assume(tests))
                return (If(tests, then, self.body(otherwise, ranges.deny(tests))),)
            case For(name, start, stop, kind, body):
                if kind == "serial" and (parts := self.parts(stmt, ranges)):
                    return self.longest_first(simplified(parts, ranges), ranges)
                inside = ranges.within(name, start, stop)
                if kind in TILE_KINDS:
                    return (replace(stmt, body=self.body(body, inside)),)
                return (replace(stmt, body=self.versions(name, body, inside)),)
        return (stmt,)

    def longest_first(self, parts: Body, ranges: Ranges) -> Body:
        """Partition the longest loops first, so that it is the edges that run out of budget."""
        order = sorted(range(len(parts)), key=lambda n: -_iterations(parts[n], ranges))
        done = {n: self.statement(parts[n], ranges) for n in order}
        return tuple([stmt for n in range(len(parts)) for stmt in done[n]])

    def parts(self, loop: For, ranges: Ranges) -> Body | None:
        """A serial loop with a guard turned into its bounds, or as two loops."""
        match loop.body:
            case (If(tests, then, ()),):
                for test in tests:
                    if test.stride(loop.name) and _is_plain(part(loop, test)):
                        rest = tuple([other for other in tests if other != test])
                        body = (If(rest, then),) if rest else then
                        return (part(replace(loop, body=body), test),)
        cut = self.next_cut(loop.name, loop.body, ranges.within(loop.name, loop.start, loop.stop))
        if cut is None or not (step := cut.stride(loop.name)):
            return None
        parts = (part(loop, cut), part(loop, -cut - 1))
        if not all(map(_is_plain, parts)):
            return None
        if any(ranges.within(p.name, p.start, p.stop).decide(cut) is None for p in parts):
            return None
        self.room -= code_size(loop.body) + LOOP_SIZE
        return parts if step < 0 else parts[::-1]

    def versions(self, name: str, body: Body, ranges: Ranges) -> Body:
        """Loop unswitching: for a loop that cannot be partitioned, test once at the body's top."""
        cut = self.next_cut(name, body, ranges)
        if cut is None:
            return self.body(body, ranges)
        self.room -= code_size(body) + LOOP_SIZE
        then, otherwise = ranges.assume([cut]), ranges.deny((cut,))
        first = self.versions(name, simplified(body, then), then)
        return (If((cut,), first, self.versions(name, simplified(body, otherwise), otherwise)),)

    def next_cut(self, name: str, body: Body, ranges: Ranges) -> Index | None:
        """A test of this loop and outer ones that settles some test in the body for a tile."""
        size = code_size(body)
        if size > self.room:
            return None
        small = size <= SMALL_BODY and not any(isinstance(s, Alloc) for s in statements(body))
        for test, is_guard, inner, known in tests_in(body, {}, ranges):
            names = test.variables()
            serial = [each for each in names if inner.get(each, "unrolled") not in TILE_KINDS]
            if name not in names or len(serial) > (is_guard and small):
                continue
            moving = terms_of(test, inner)
            if not moving.variables() <= inner.keys():
                continue
            for extreme in known.bounds(moving):
                cut = test - moving + extreme
                if divides(cut, ranges):
                    return cut
        return None


def _is_plain(loop: For) -> bool:
    return len([*loop.start.pieces(), *loop.stop.pieces()]) <= MOST_PIECES


def _iterations(stmt: Stmt, ranges: Ranges) -> int:
    return ranges.bounds(stmt.stop - stmt.start)[1] if isinstance(stmt, For) else 1

"""Where the emitter stands: the loop variables in reach, and the lanes that are in use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from autotune.compiler.llvm.builder import I32, I64, Builder, Type, Value, const, const_vector
from space.analysis.ranges import Ranges
from space.ir.index import Atom, Index, Indirect, Piece, Size, Terms, constant, minimum, of_atom


@dataclass(frozen=True, slots=True)
class Scope:
    b: Builder
    variables: Mapping[str, Value] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=Ranges)  # true of every lane up to `extent`
    lane: str = ""  # the variable of the vector loop, if inside one
    width: int = 1
    extent: int = 1  # of that loop
    active: tuple[int, ...] = (0,)  # the lanes that may be in use
    mask: Value | None = None  # which of them are, where only the run can tell
    count: Index | None = None  # if those are the first so many, and at least one
    known: Mapping[Atom | Terms, Value] = field(default_factory=dict)  # sizes, and what is hoisted
    shifts: bool = False  # whether overlapping loads are made of one another, for `shift_loads`

    def in_loop(self, name: str, start: Index, stop: Index, value: Value) -> Scope:
        ranges = self.ranges.within(name, start, stop)
        return replace(self, variables={**self.variables, name: value}, ranges=ranges)

    def in_lanes(self, name: str, extent: int, least: int = 1) -> Scope:
        ranges = self.ranges.within(name, constant(0), constant(extent))
        width = 1 << (max(extent, least) - 1).bit_length()
        lanes = (name, width, extent, tuple(range(extent)))
        return Scope(self.b, self.variables, ranges, *lanes, known=self.known)

    def scalar(self) -> Scope:
        return Scope(self.b, self.variables, self.ranges, known=self.known)

    def hoisting(self, pieces: Iterable[Piece], sums: Iterable[Index]) -> Scope:
        """Compute those of them that can be computed here, once for all the loops inside."""
        known = dict(self.known)
        scope = replace(self, known=known)
        for piece in pieces:
            if piece not in known and piece.variables <= self.variables.keys():
                known[piece] = scope._atom(piece)
        for terms in [each.terms for each in sums if self._can_compute(each)]:
            known[terms] = scope.index(Index(terms))
        return scope

    def _can_compute(self, index: Index) -> bool:
        sides = [side for piece in index.pieces() for side in (piece.left, piece.right)]
        is_data = any(each.indirect for each in (index, *sides))
        return index.variables() <= self.variables.keys() and not is_data

    def varies(self, index: Index) -> bool:
        return bool(self.lane) and index.stride(self.lane) != 0

    def pattern(self, index: Index) -> tuple[Index, list[int]] | None:
        """An index as lane 0's value plus a constant for each lane, if it is that."""
        step = index.stride(self.lane)
        if step is not None:
            terms = tuple([term for term in index.terms if term[0] != self.lane])
            return Index(terms, index.const), [step * lane for lane in range(self.width)]
        values = [
            self.ranges.simplify(index.substitute({self.lane: constant(min(n, self.extent - 1))}))
            for n in range(self.width)
        ]
        if any(value.terms != values[0].terms for value in values):
            return None
        return values[0], [value.const - values[0].const for value in values]

    def lanes_where(self, conditions: tuple[Index, ...]) -> tuple[Scope, Scope]:
        """The lanes in which all the conditions hold, and the others."""
        holding, test = set(self.active), None
        counts = [self.count] if self.mask else []  # None for a test that picks other lanes
        for condition in conditions:
            if pattern := self.pattern(condition):
                low, high = self.ranges.bounds(pattern[0])
                holding -= {n for n in holding if high + pattern[1][n] < 0}
                if all(low + pattern[1][n] >= 0 for n in holding):
                    continue
            is_prefix = (
                self.known
                and condition.stride(self.lane) == -1
                and pattern
                and self.ranges.decide(pattern[0])
            )
            counts.append(pattern[0] + 1 if is_prefix and pattern else None)
            holds = self._holds(condition, pattern)
            test = self.b.binary("and", test, holds) if test else holds
        active = tuple(sorted(holding))
        if test is None:
            others = tuple([n for n in self.active if n not in holding])
            return self._only(active, self.mask, counts), self._only(others, self.mask, counts)
        then = self._only(active, self._and(test), counts)
        return then, replace(
            self, mask=self._and(self.b.binary("xor", then.flags(), 1)), count=None
        )

    def _only(
        self, active: tuple[int, ...], mask: Value | None, counts: list[Index | None]
    ) -> Scope:
        limits = [count for count in counts if count]
        count = None
        if limits and limits == counts and active and active == tuple(range(len(active))):
            count = self.ranges.simplify(reduce(minimum, [*limits, constant(len(active))]))
        return replace(self, active=active, mask=mask, count=count)

    def _holds(self, condition: Index, pattern: tuple[Index, list[int]] | None) -> Value:
        b = self.b
        if not (self.known and pattern and max(map(abs, pattern[1])) < 1 << 30):
            return b.splat(b.compare("sge", self.index(condition), 0), self.width)
        # Run-time edges are tested in every row, and 32-bit lanes take half the instructions.
        first, (low, high) = self.index(pattern[0]), self.ranges.bounds(pattern[0])
        first = b.intrinsic("smin", first, 1 << 30) if high > 1 << 30 else first
        first = b.intrinsic("smax", first, -1 << 30) if low < -1 << 30 else first
        spread = b.splat(b.convert("trunc", first, "i32"), self.width)
        return b.compare("sge", spread, const_vector("i32", [-offset for offset in pattern[1]]))

    def _and(self, mask: Value) -> Value:
        return self.b.binary("and", self.mask, mask) if self.mask else mask

    @property
    def full(self) -> bool:
        return self.mask is None and len(self.active) == self.width

    def flags(self) -> Value:
        """An i1 for each lane: whether it is in use."""
        return self._and(const_vector("i1", [n in self.active for n in range(self.width)]))

    def test(self, conditions: tuple[Index, ...]) -> Value:
        """Whether conditions that are the same in every lane all hold."""
        tests = [self.b.compare("sge", self.index(condition), 0) for condition in conditions]
        for other in tests[1:]:
            tests[0] = self.b.binary("and", tests[0], other)
        return tests[0]

    def index(self, index: Index) -> Value:
        """An i64, or one for each lane if they differ."""
        total = self.known.get(index.terms) if self.known else None
        for atom, c in () if total else index.terms:
            value = self._atom(atom)
            value = value if c == 1 else self.b.binary("mul", value, c)
            total = self.b.binary("add", *self._alike(total, value)) if total else value
        if total is None:
            return const(I64, index.const)
        return self.b.binary("add", total, index.const) if index.const else total

    def _atom(self, atom: Atom) -> Value:
        if atom == self.lane:
            return const_vector("i64", range(self.width))
        if isinstance(atom, str):
            return self.variables[atom]
        if isinstance(atom, Size) or (self.known and atom in self.known):
            return self.known[atom]
        assert not isinstance(atom, Indirect), "`Memory.gather` has named it"
        left = self.index(atom.left)
        if atom.op == "*":
            if not atom.variables and max(map(abs, Ranges().bounds(of_atom(atom)))) >> 63:
                # It saturates, so that a test of it still refuses sizes that are too large.
                return self.b.intrinsic("smul.fix.sat", left, self.index(atom.right), const(I32, 0))
            return self.b.binary("mul", *self._alike(left, self.index(atom.right)))
        if atom.op in ("min", "max"):
            return self.b.intrinsic("s" + atom.op, *self._alike(left, self.index(atom.right)))
        low, high = self.ranges.bounds(atom.left)
        if atom.right.terms or (self.known and low < 0):
            return self._floored(atom, left, low)
        # Whole periods lift the dividend to 0 or above, where unsigned division rounds down.
        divisor = atom.right.const
        periods = max(0, -(low // divisor))
        if periods:
            left = self.b.binary("add", left, periods * divisor)
        if left.type.lanes > 1 and high + (periods + 1) * divisor < 1 << 31:
            left = self.b.convert("trunc", left, "i32")  # wider lanes are divided one by one
        value = self.b.binary("urem" if atom.op == "%" else "udiv", left, divisor)
        value = self.b.convert("zext", value, "i64")
        return value if atom.op == "%" else self.b.binary("sub", value, periods)

    def _floored(self, atom: Piece, left: Value, low: int) -> Value:
        """Division of any dividend, by any divisor: `x // d` is `~(~x // d)` below 0."""
        b, divisor = self.b, self.index(atom.right)
        if atom.right.terms:
            divisor = b.intrinsic("smax", divisor, 1)
        elif atom.right.const.bit_count() == 1:
            bits = atom.right.const.bit_length() - 1
            if atom.op == "//":
                return b.binary("ashr", left, bits)
            return b.binary("and", left, (1 << bits) - 1)
        divisor = b.splat(divisor, left.type.lanes)
        sign = b.binary("ashr", left, 63) if low < 0 else const(left.type, 0)
        quotient = b.binary("xor", b.binary("udiv", b.binary("xor", left, sign), divisor), sign)
        if atom.op == "//":
            return quotient
        return b.binary("sub", left, b.binary("mul", quotient, divisor))

    def _alike(self, left: Value, right: Value) -> tuple[Value, Value]:
        lanes = max(left.type.lanes, right.type.lanes)
        return self.b.splat(left, lanes), self.b.splat(right, lanes)

    def vector(self, element: str) -> Type:
        return Type(element, self.width)

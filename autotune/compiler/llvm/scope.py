"""Where the emitter stands: the loop variables in reach, and the lanes that are in use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autotune.compiler.llvm.builder import I64, Builder, Type, Value, const, const_vector
from space.analysis.ranges import Ranges
from space.ir.index import Atom, Index, Indirect, constant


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

    def in_loop(self, name: str, start: Index, stop: Index, value: Value) -> Scope:
        ranges = self.ranges.within(name, start, stop)
        return replace(self, variables={**self.variables, name: value}, ranges=ranges)

    def in_lanes(self, name: str, extent: int) -> Scope:
        ranges = self.ranges.within(name, constant(0), constant(extent))
        width = 1 << (extent - 1).bit_length()
        return Scope(self.b, self.variables, ranges, name, width, extent, tuple(range(extent)))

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
        for condition in conditions:
            if pattern := self.pattern(condition):
                low, high = self.ranges.bounds(pattern[0])
                holding -= {n for n in holding if high + pattern[1][n] < 0}
                if all(low + pattern[1][n] >= 0 for n in holding):
                    continue
            holds = self.b.splat(self.b.compare("sge", self.index(condition), 0), self.width)
            test = self.b.binary("and", test, holds) if test else holds
        active = tuple(sorted(holding))
        if test is None:
            others = tuple([n for n in self.active if n not in holding])
            return replace(self, active=active), replace(self, active=others)
        then = replace(self, active=active, mask=self._and(test))
        return then, replace(self, mask=self._and(self.b.binary("xor", then.flags(), 1)))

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
        total = None
        for atom, c in index.terms:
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
        assert not isinstance(atom, Indirect), "`Memory.gather` has named it"
        left = self.index(atom.left)
        if atom.op in ("min", "max"):
            return self.b.intrinsic("s" + atom.op, *self._alike(left, self.index(atom.right)))
        # Whole periods lift the dividend to 0 or above, where unsigned division rounds down.
        divisor = atom.right.const
        low, high = self.ranges.bounds(atom.left)
        periods = max(0, -(low // divisor))
        if periods:
            left = self.b.binary("add", left, periods * divisor)
        if left.type.lanes > 1 and high + (periods + 1) * divisor < 1 << 31:
            left = self.b.convert("trunc", left, "i32")  # wider lanes are divided one by one
        value = self.b.binary("urem" if atom.op == "%" else "udiv", left, divisor)
        value = self.b.convert("zext", value, "i64")
        return value if atom.op == "%" else self.b.binary("sub", value, periods)

    def _alike(self, left: Value, right: Value) -> tuple[Value, Value]:
        lanes = max(left.type.lanes, right.type.lanes)
        return self.b.splat(left, lanes), self.b.splat(right, lanes)

    def vector(self, element: str) -> Type:
        return Type(element, self.width)

"""The reference for a candidate's outputs: the least and the greatest correct value of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from space.ir.expr import Const, Expr, IndexValue, Load, Op, Where, variables
from space.ir.program import Program, Stage
from space.ir.types import is_float, limits
from space.reference.enclosure import Enclosure, enclose, is_whole, pick, point, whole_limit, widen
from space.reference.fastmath import QUOTIENT_ULPS, SUM_ULPS, TANH_ULPS, may_be_rewritten
from space.reference.grid import (
    Array,
    Grid,
    blocks,
    gather,
    holds,
    index_values,
    shape_of,
    with_data,
)
from space.reference.pairs import as_pairs, stored
from space.reference.reductions import Reduction
from space.reference.sampling import Sample, choose_sample, factors, points, sampled_stages

POISON_BYTE = 0xA5  # fills integer outputs before a candidate runs, as NaN fills float ones
_FACTOR_POINTS = 1 << 19
_SUSPECTS = 4


@dataclass(frozen=True)
class Problem:
    program: Program
    inputs: Mapping[str, Array]
    exact: bool


@dataclass(frozen=True)
class Reference:
    """Bounds for one output, or for a sample of it."""

    name: str
    shape: tuple[int, ...]
    sample: Sample
    bounds: Enclosure
    problem: Problem | None  # kept if there are elements outside the sample to ask about

    @property
    def informative(self) -> bool:
        """Whether most elements are known to be finite, so that a mismatch would show."""
        known = np.isfinite(self.bounds.low) & np.isfinite(self.bounds.high) & ~self.bounds.unknown
        return bool(2 * np.count_nonzero(known) >= known.size)

    @property
    def tight(self) -> bool:
        """Whether most elements are known to a tenth. A very long sum may round to anything."""
        low, high = (np.asarray(end, np.float64) for end in (self.bounds.low, self.bounds.high))
        with np.errstate(all="ignore"):
            return bool(2 * np.count_nonzero(high - low <= abs(high) / 10) >= low.size)

    def mismatch(self, actual: Array) -> str | None:
        """How `actual` is wrong, or None if it is right."""
        actual, low, high = as_pairs(np.asarray(actual)), self.bounds.low, self.bounds.high
        if actual.shape != self.shape or actual.dtype != low.dtype:
            expected = f"{low.dtype}{list(self.shape)}"
            return f"{self.name} is {actual.dtype}{list(actual.shape)}, expected {expected}"
        if actual.dtype == bool:
            actual = actual.view(np.uint8)  # any byte but 0 and 1 is wrong
        seen = actual if actual.shape == low.shape else actual[np.ix_(*self.sample)]
        right = (seen >= low) & (seen <= high)
        if not right.all():
            right |= np.isnan(seen) & (np.isnan(low) | self.bounds.unknown)
        if right.all():
            return self._unwritten(actual)
        at = np.unravel_index(np.argmin(right), right.shape)
        element = ", ".join(str(kept[i]) for kept, i in zip(self.sample, at, strict=True))
        expected = f"{low[at]!s} to {high[at]!s}" if low[at] < high[at] else str(low[at])
        return (
            f"{self.name}{f'[{element}]' if element else ''} is {seen[at]!s}, expected {expected} "
            f"({right.size - np.count_nonzero(right)} of {right.size} checked elements differ)"
        )

    def _unwritten(self, actual: Array) -> str | None:
        """Look for poison outside the sample. It may be the right value, so that is computed."""
        if self.problem is None:
            return None
        poison = np.full(actual.itemsize, POISON_BYTE, np.uint8).view(actual.dtype)
        found = np.flatnonzero(
            np.isnan(actual) if is_float(actual.dtype.name) else actual == poison
        )
        if not found.size:
            return None
        suspects = found[np.linspace(0, found.size - 1, _SUSPECTS).astype(int)]
        sample = tuple(map(np.unique, np.unravel_index(suspects, self.shape)))
        bounds = _Evaluator(self.problem).run(self.name, sample)
        own = actual.view(bounds.low.dtype)
        return Reference(self.name, self.shape, sample, bounds, None).mismatch(own)


def reference(
    program: Program, inputs: Mapping[str, Array], *, exact: bool = False
) -> dict[str, Reference]:
    """`exact` is for whole-number inputs: it finds the sums and products that cannot round."""
    copies = {name: stored(inputs[name], program.tensors[name]).copy() for name in program.inputs}
    problem, references = Problem(program, copies, exact), {}
    for name in program.outputs:
        shape, sample = program.tensors[name].shape, choose_sample(program, name)
        bounds = _Evaluator(problem).run(name, sample)
        rest = None if bounds.low.shape == shape else problem
        references[name] = Reference(name, shape, sample, bounds, rest)
    return references


def no_reference(program: Program) -> dict[str, Reference]:
    """References that accept any values, for a program that is too long to evaluate."""
    references = {}
    for tensor in map(program.tensors.__getitem__, program.outputs):
        nothing = tuple(np.arange(0) for _ in tensor.shape)
        ends = [np.full((0,) * len(nothing), end, tensor.type) for end in limits(tensor.type)]
        references[tensor.name] = Reference(
            tensor.name, tensor.shape, nothing, Enclosure(*ends), None
        )
    return references


class _Evaluator:
    def __init__(self, problem: Problem) -> None:
        self.program, self.exact = problem.program, problem.exact
        self.tensors = {name: point(array) for name, array in problem.inputs.items()}
        self.samples: dict[str, Sample] = {}

    def run(self, output: str, sample: Sample) -> Enclosure:
        with np.errstate(all="ignore"):
            for stage, kept in sampled_stages(self.program, output, sample):
                compute = self._reduce if stage.reduction else self._map
                self.tensors[stage.tensor] = compute(stage, kept)
                self.samples[stage.tensor] = kept
        return self.tensors[output]

    def _map(self, stage: Stage, sample: Sample) -> Enclosure:
        low, high = (np.empty(tuple(map(len, sample)), stage.body.type) for _ in range(2))
        is_point = True
        for place, grid in blocks(points(stage, sample)):
            value = self._value(stage.body, grid)
            low[place], high[place] = value.low, value.high
            is_point = is_point and not value.loose.any()
        return point(low) if is_point else Enclosure(low, high)

    def _reduce(self, stage: Stage, sample: Sample) -> Enclosure:
        reduction, rank = Reduction(stage, tuple(map(len, sample)), self.exact), len(sample)
        if sides := factors(stage):
            footprints = [*map(variables, sides), {axis.name for axis in stage.axes}]
            for place, grid in blocks(points(stage, sample), footprints, _FACTOR_POINTS):
                left, right = (self._value(side, grid) for side in sides)
                reduction.add_products(place[:rank], left, right, shape_of(grid))
        else:
            for place, grid in blocks(points(stage, sample)):
                terms = self._value(stage.body, grid, is_added=stage.reduction == "add")
                reduction.add_terms(place[:rank], terms, shape_of(grid))
        return reduction.result(SUM_ULPS if may_be_rewritten(self.program, stage) else 0)

    def _value(self, expr: Expr, grid: Grid, is_added: bool = False) -> Enclosure:
        match expr:
            case Const(value, type):
                return point(np.asarray(value, type))
            case IndexValue(index, type):
                return point(np.asarray(index_values(index, grid)).astype(type))
            case Load(tensor):
                shape, kept = self.program.tensors[tensor].shape, self.samples.get(tensor)
                ends = [gather(expr, grid, end, shape, kept) for end in self.tensors[tensor].ends]
                return Enclosure(ends[0], ends[-1])
            case Where(conditions, then, otherwise):
                branches = [self._value(branch, grid, is_added) for branch in (then, otherwise)]
                return pick(holds(conditions, grid), *branches)
            case Op("gather", (Load() as load, *data)):
                indices = [self._value(index, grid) for index in data]
                read = self._value(load, with_data(grid, load, [each.low for each in indices]))
                return reduce(Enclosure.forget, [each.loose for each in indices], read)
            case Op(name, operands, type):
                adds = name in ("add", "sub") or (is_added and name in ("neg", "select"))
                args = [self._value(operand, grid, adds) for operand in operands]
                result = enclose(expr, args)
                if name == "mul" and is_added and is_float(type):
                    return self._unrounded(result, *args)
                if name == "div" and self.program.fastmath:
                    return widen(result, QUOTIENT_ULPS)
                if name == "tanh" and self.program.fastmath:
                    error = TANH_ULPS * np.finfo(type).eps
                    return Enclosure(result.low - error, result.high + error)
                return result

    def _unrounded(self, rounded: Enclosure, left: Enclosure, right: Enclosure) -> Enclosure:
        """A product as a fused multiply-add sees it."""
        if not self.exact:
            return widen(rounded, 1)
        is_small = np.abs(rounded.low) < whole_limit(rounded.low.dtype.name)
        is_exact = is_whole(left) & is_whole(right) & is_small
        return rounded if is_exact.all() else pick(is_exact, rounded, widen(rounded, 1))

"""Interval bounds on a reduction that hold for every order of its terms."""

from collections.abc import Sequence
from math import prod

import numpy as np

from space.ir.expr import identity
from space.ir.program import Stage
from space.ir.types import is_float, limits
from space.reference.enclosure import Enclosure, hull, is_whole, point, whole_limit
from space.reference.evaluate import REDUCERS
from space.reference.grid import Array


class Reduction:
    """Named running totals over a stage's terms, from which `result` bounds the reduction."""

    def __init__(self, stage: Stage, shape: tuple[int, ...], exact: bool) -> None:
        assert stage.reduction
        self.op, self.type, self.shape, self.exact = stage.reduction, stage.body.type, shape, exact
        self.count = prod(axis.extent for axis in stage.reduced)
        self.is_search = stage.is_search
        self.totals: dict[str, Array] = {}

    def add_terms(self, place: tuple[slice, ...], terms: Enclosure, block: tuple[int, ...]) -> None:
        axes = tuple(range(len(self.shape), len(block)))
        for name, (op, values) in self._measures(terms).items():
            type = "float64" if values.dtype.kind == "f" and op in ("add", "mul") else values.dtype
            part = REDUCERS[op].reduce(np.broadcast_to(values, block), axes, type)
            self._merge(name, op, place, np.asarray(part))

    def add_products(
        self, place: tuple[slice, ...], left: Enclosure, right: Enclosure, block: tuple[int, ...]
    ) -> None:
        """Add the terms `left * right` with matrix products, which never form them all."""

        def contract(*factors: Array) -> Array:
            return _contract(factors, block, len(self.shape))

        if not is_float(self.type):
            if left.loose.any() or right.loose.any():
                self._merge("doubt", "max", place, np.asarray(True))
            total = contract(left.low, right.low)
            self._merge("low", "add", place, total)
            self._merge("high", "add", place, total)
            return
        (a, a_radius), (b, b_radius) = _centered(left), _centered(right)
        center, size = contract(a, b), contract(np.abs(a), np.abs(b))
        radius = np.zeros(())
        if a_radius.any() or b_radius.any():
            radius = contract(np.abs(a) + a_radius, np.abs(b) + b_radius) - size
        self._merge("low", "add", place, center - radius)
        self._merge("high", "add", place, center + radius)
        self._merge("size", "add", place, size + radius)
        self._merge("doubt", "max", place, ~np.isfinite(size + radius))
        if self.exact:
            whole = is_whole(left).all() and is_whole(right).all()
            self._merge("whole", "min", place, np.asarray(whole))

    def result(self, ulps: int = 0) -> Enclosure:
        """A sum of floats gets so many `ulps` more, of the greatest sum of absolute terms."""
        if not self.totals:
            return point(np.full(self.shape, identity(self.op, self.type).value, self.type))
        totals = self.totals
        if self.op in ("min", "max"):
            high = np.minimum(totals["high"], totals["last"]) if self.is_search else totals["high"]
            result = Enclosure(totals["low"], np.maximum(high, totals["low"]))
        elif not is_float(self.type):
            result = Enclosure(totals["low"], totals["high"])
            wraps = totals.get("size", 0) >= limits(self.type)[1] / 2
            result = result.forget(np.asarray(totals.get("loose", False) & wraps))
        else:
            result = self._float_sum(ulps) if self.op == "add" else self._float_product()
        result = result.forget(totals.get("doubt", np.asarray(False)))
        return result if result.loose.any() else point(result.low)

    def _measures(self, terms: Enclosure) -> dict[str, tuple[str, Array]]:
        """What to total, and by which operation."""
        op, low, high = self.op, terms.low, terms.high
        measures = {"low": (op, low), "high": (op, high)}
        if op in ("min", "max"):
            if self.is_search:  # the winner is no later than the last element that may win
                measures["last"] = ("max", np.where(low == limits(self.type)[1], 0, low))
            return measures | ({"doubt": ("max", terms.unknown)} if is_float(self.type) else {})
        if not is_float(self.type):
            if op == "mul":
                return measures | {"doubt": ("max", terms.loose)}
            size = np.maximum(np.abs(low.astype(np.float64)), np.abs(high.astype(np.float64)))
            return measures | {"size": ("add", size), "loose": ("max", terms.loose)}
        size = np.maximum(np.abs(low), np.abs(high))
        if self.exact:
            measures["whole"] = ("min", is_whole(terms))
        if op == "add":
            return measures | {"size": ("add", np.where(np.isfinite(size), size, 0))}
        center, radius = _centered(terms)
        least = np.where(size == 0, 1, np.abs(center) - radius)
        return measures | {
            "low": (op, center),
            "high": (op, size),
            "peak": (op, np.maximum(size, 1)),
            "trough": (op, np.clip(least, 0, 1)),
        }

    def _merge(self, name: str, op: str, place: tuple[slice, ...], part: Array) -> None:
        if name not in self.totals:
            start = identity(op, part.dtype.name).value
            self.totals[name] = np.full(self.shape, start, part.dtype)
        self.totals[name][place] = REDUCERS[op](self.totals[name][place], part)

    def _relative_error(self, size: Array) -> Array:
        """Half an ulp a term for the kernel, and more for the totals' own roundings in float64."""
        error = (self.count + 1) * (float(np.finfo(self.type).eps) / 2 + 2.0**-51)
        return np.where(self.totals.get("whole", False) & (size < whole_limit(self.type)), 0, error)

    def _float_sum(self, ulps: int) -> Enclosure:
        low, high, size = (self.totals[name] for name in ("low", "high", "size"))
        # No partial sum exceeds that of the positive terms alone, or of the negative ones.
        peak = np.fmin(size, (size + np.maximum(np.abs(low), np.abs(high))) / 2)
        info, relative = np.finfo(self.type), self._relative_error(peak)
        error = relative * size + (relative > 0) * (self.count * float(info.smallest_subnormal))
        if ulps:  # an element that is not finite may spread to any other
            largest = np.max(size, initial=0) if np.isfinite(low + high + size).all() else np.inf
            error = np.nan_to_num(error + ulps * float(info.eps) * largest, nan=np.inf)
            size = np.nan_to_num(size)
        ends = [np.asarray(end).astype(self.type) for end in (low - error, high + error)]
        return hull(ends).forget(np.asarray(size + error >= info.max))

    def _float_product(self) -> Enclosure:
        center, size, peak = (self.totals[name] for name in ("low", "high", "peak"))
        info = np.finfo(self.type)
        error = size - np.abs(center) + size * np.expm1(self._relative_error(peak))
        ends = [np.asarray(end).astype(self.type) for end in (center - error, center + error)]
        leaves_range = (peak > info.max / 2) | (self.totals["trough"] < 2 * info.smallest_normal)
        return hull(ends).forget(np.asarray(leaves_range))


def _centered(value: Enclosure) -> tuple[Array, Array]:
    low = value.low.astype(np.float64)
    if len(value.ends) == 1:
        return low, np.zeros(())
    radius = (value.high - low) / 2
    return low + radius, radius


def _contract(factors: Sequence[Array], block: tuple[int, ...], rank: int) -> Array:
    """Sum the product of factors that broadcast to `block`, over all but its first dimensions."""
    spans = [[axis for axis, extent in enumerate(each.shape) if extent > 1] for each in factors]
    used = {axis for span in spans for axis in span}
    operands = [x for f, span in zip(factors, spans, strict=True) for x in (f.squeeze(), span)]
    total = np.asarray(np.einsum(*operands, sorted(used & set(range(rank))), optimize=True))
    repeats = prod(block[axis] for axis in range(rank, len(block)) if axis not in used)
    total = np.asarray(total * np.asarray(repeats).astype(total.dtype), factors[0].dtype)
    return total.reshape([block[axis] if axis in used else 1 for axis in range(rank)])

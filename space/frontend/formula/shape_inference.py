"""Shape inference: from the last stage to the first, each gets the extents its readers need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from space.analysis.ranges import Interval, Ranges
from space.frontend.formula.bounds import (
    Box,
    check_read,
    drop_idle_border,
    hull,
    is_empty,
    prune,
    reads,
)
from space.frontend.formula.declarations import MAX_ELEMENTS
from space.frontend.formula.syntax import SizeError, located
from space.frontend.formula.unsized import LoopBounds, UnsizedStage, spelling
from space.frontend.formula.values import FALSE, TRUE, choose
from space.ir.expr import Expr, Load, Where, cast, identity, loads, map_indices, map_loads
from space.ir.index import Index, variable
from space.ir.program import Axis, Stage, Tensor


def infer_shapes(
    formula: Sequence[UnsizedStage], arguments: Mapping[str, Tensor], outputs: Sequence[str]
) -> tuple[list[Stage], dict[str, Tensor]]:
    """The stages that feed an output, and every tensor."""
    shapes = {name: tensor.shape for name, tensor in arguments.items()}
    shapes |= {unsized.tensor: unsized.shape for unsized in formula if unsized.shape is not None}
    spelled = {unsized.tensor: unsized.version_of for unsized in formula if unsized.version_of}
    results = [*outputs, *[unsized.tensor for unsized in formula if unsized.role == "check"]]
    live = set(results) | _fed_back(formula, results)
    needs: dict[str, Box] = {}
    sized: list[tuple[UnsizedStage, dict[str, Interval], Expr]] = []
    for unsized in reversed(formula):
        if unsized.tensor not in live:
            continue
        with located(unsized.line.number, unsized.line.text):
            intervals = _intervals(unsized, needs.get(unsized.tensor))
            body = _body(unsized, intervals)
            if not is_empty(tuple(intervals.values())):
                for load, box in reads(body, Ranges(dict(intervals.items()))):
                    if load.tensor in shapes:
                        name = spelled.get(load.tensor, load.tensor)
                        check_read(name, load, box, shapes[load.tensor])
                    else:
                        needs[load.tensor] = hull(needs.get(load.tensor), box)
        live |= {load.tensor for load in loads(body)}
        sized.append((unsized, intervals, body))

    stages, tensors = [], dict(arguments)
    for unsized, intervals, body in reversed(sized):
        stage = _from_zero(unsized, intervals, body, needs, shapes)
        stages.append(stage)
        tensors[stage.tensor] = Tensor(
            stage.tensor, unsized.type, tuple(a.extent for a in stage.axes)
        )
    return stages, tensors


def _fed_back(formula: Sequence[UnsizedStage], outputs: Sequence[str]) -> set[str]:
    """The tensors that an output may need from one step of the time loop in the next."""
    needed, fed_back = set(outputs), set[str]()
    while True:
        count, rewritten = len(needed), set[str]()
        for unsized in reversed(formula):
            if unsized.time:
                rewritten.add(unsized.tensor)
            if unsized.tensor in needed:
                read = {load.tensor for load in loads(unsized.body) + loads(unsized.keep)}
                needed |= read
                fed_back |= read & rewritten if unsized.time else set()
        if len(needed) == count or not fed_back:
            return fed_back


def _intervals(unsized: UnsizedStage, needed: Box | None) -> dict[str, Interval]:
    """The range of each of a stage's variables."""
    if unsized.shape is not None:
        needed = tuple((0, extent - 1) for extent in unsized.shape)
    elif needed is None:  # its readers are empty
        needed = ((0, -1),) * len(unsized.axes)
    intervals = {}
    if time := unsized.time:
        first = time.starts[0].const
        intervals[time.name] = (first, max(first, time.stops[0].const) - 1)
    intervals |= zip(unsized.axes, needed, strict=True)
    needs_element = unsized.reduction in ("min", "max") and not is_empty(tuple(intervals.values()))
    for loop in unsized.loops:
        ranges = Ranges(dict(intervals.items()))
        low = max(ranges.bounds(start)[0] for start in loop.starts)
        high = min(ranges.bounds(stop)[1] for stop in loop.stops) - 1
        if needs_element and (low > high or _is_sometimes_empty(loop, unsized, ranges)):
            raise SizeError(
                f"The range of {spelling(loop.name)} can be empty, and then it has no least or "
                "greatest element. Give it at least one element."
            )
        intervals[loop.name] = (low, max(high, low - 1))
    if prod(max(1, high - low + 1) for low, high in needed) > MAX_ELEMENTS or any(
        max(-low, high) > MAX_ELEMENTS for low, high in intervals.values()
    ):
        raise SizeError(f"{unsized.name} would be too large to compute. Use smaller sizes.")
    return intervals


def _is_sometimes_empty(loop: LoopBounds, unsized: UnsizedStage, ranges: Ranges) -> bool:
    """Whether some element of the stage has no iterations. A guard is trusted to exclude those."""
    lengths = [stop - start for start in loop.starts for stop in loop.stops]
    reduced = {each.name for each in unsized.loops}
    return unsized.guard == TRUE and any(
        reduced.isdisjoint(length.variables()) and ranges.bounds(length)[0] <= 0
        for length in lengths
    )


def _body(unsized: UnsizedStage, intervals: Mapping[str, Interval]) -> Expr:
    """The body for every point of the box: the identity where the formula has no term."""
    body = cast(unsized.body, unsized.type)
    ranges = Ranges(dict(intervals.items()))
    if not unsized.reduction:
        return body if is_empty(tuple(intervals.values())) else prune(body, ranges)
    nothing = identity(unsized.reduction, unsized.type)
    inside = [variable(loop.name) - start for loop in unsized.loops for start in loop.starts]
    inside += [stop - variable(loop.name) - 1 for loop in unsized.loops for stop in loop.stops]
    body = choose(unsized.keep, body, nothing)
    if is_empty(tuple(intervals.values())):
        return body
    body = prune(choose(Where(tuple(inside), TRUE, FALSE), body, nothing), ranges)
    # A guard slows a reduction down, so it is kept only if it spares some read.
    guarded = prune(choose(unsized.guard, body, nothing), ranges)
    return body if set(reads(guarded, ranges)) >= set(reads(body, ranges)) else guarded


def _from_zero(
    unsized: UnsizedStage,
    intervals: Mapping[str, Interval],
    body: Expr,
    needs: Mapping[str, Box],
    shapes: Mapping[str, tuple[int, ...]],
) -> Stage:
    """Shift every variable, and every undeclared tensor, to start at 0."""
    axes: list[Axis] = []
    shifts = {}
    for old, (low, high) in intervals.items():
        name = spelling(old)
        while name in [axis.name for axis in axes] or (name != old and name in intervals):
            name += "_"
        axes.append(Axis(name, high - low + 1))
        shifts[old] = variable(name) + low
    ranges = Ranges.of({axis.name: axis.extent for axis in axes})
    runs = all(axis.extent for axis in axes)

    def shift(index: Index) -> Index:
        index = index.substitute(shifts)
        # Simplifying a plain index would hide an axis of extent 1 from the rules.
        return ranges.simplify(index) if runs and any(index.pieces()) else index

    def place(load: Load) -> Load:
        if load.tensor in needs:
            pairs = zip(load.indices, needs[load.tensor], strict=True)
            return replace(load, indices=tuple(index - low for index, (low, _) in pairs))
        return drop_idle_border(load, shapes[load.tensor], ranges) if load.border and runs else load

    body, rank = map_loads(map_indices(body, shift), place), len(unsized.axes)
    time = axes.pop(0) if unsized.time else None
    free, reduced, line = tuple(axes[:rank]), tuple(axes[rank:]), unsized.line.number
    roles = unsized.role, unsized.version_of, unsized.is_search
    return Stage(
        unsized.name, unsized.tensor, free, body, unsized.reduction, reduced, line, time, *roles
    )

"""Shape inference: from the last stage to the first, each gets the extents its readers need."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from space.analysis.domain import Domain, Span, axis_to, count, greatest, least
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
from space.frontend.formula.requirements import Requirements
from space.frontend.formula.syntax import SizeError, located
from space.frontend.formula.unsized import LoopBounds, UnsizedStage, spelling
from space.frontend.formula.values import FALSE, TRUE, choose
from space.ir.expr import Expr, Load, Where, cast, identity, loads, map_indices, map_loads
from space.ir.index import Index, constant, variable
from space.ir.names import underscored
from space.ir.program import Axis, Stage, Tensor


def infer_shapes(
    formula: Sequence[UnsizedStage],
    arguments: Mapping[str, Tensor],
    outputs: Sequence[str],
    required: Requirements,
) -> tuple[list[Stage], dict[str, Tensor]]:
    """The stages that feed an output, and every tensor."""
    shapes = {name: tensor.dims for name, tensor in arguments.items()}
    shapes |= {unsized.tensor: unsized.shape for unsized in formula if unsized.shape is not None}
    spelled = {unsized.tensor: unsized.version_of for unsized in formula if unsized.version_of}
    results = [*outputs, *[unsized.tensor for unsized in formula if unsized.role == "check"]]
    live = set(results) | _fed_back(formula, results)
    needs: dict[str, Box] = {}
    sized: list[tuple[UnsizedStage, dict[str, Span], Expr]] = []
    for unsized in reversed(formula):
        if unsized.tensor not in live:
            continue
        with located(unsized.line.number, unsized.line.text):
            intervals = _intervals(unsized, needs.get(unsized.tensor), required)
            body = _body(unsized, intervals)
            if not is_empty(tuple(intervals.values())):
                for load, box, where in reads(body, Domain.of(intervals)):
                    if load.tensor in shapes:
                        name = spelled.get(load.tensor, load.tensor)
                        check_read(name, load, shapes[load.tensor], where, required)
                    else:
                        needs[load.tensor] = hull(needs.get(load.tensor), box)
        live |= {load.tensor for load in loads(body)}
        sized.append((unsized, intervals, body))

    stages, tensors = [], dict(arguments)
    for unsized, intervals, body in reversed(sized):
        stage = _from_zero(unsized, intervals, body, needs, shapes)
        stages.append(stage)
        tensors[stage.tensor] = Tensor(stage.tensor, unsized.type, ()).over(stage.axes)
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


def _intervals(
    unsized: UnsizedStage, needed: Box | None, required: Requirements
) -> dict[str, Span]:
    """The range of each of a stage's variables."""
    if unsized.shape is not None:
        needed = tuple((Index(), dim - 1) for dim in unsized.shape)
    elif needed is None:  # its readers are empty
        needed = ((Index(), constant(-1)),) * len(unsized.axes)
    intervals = {time.name: _span_of(time, Domain())} if (time := unsized.time) else {}
    intervals |= zip(unsized.axes, needed, strict=True)
    needs_element = unsized.reduction in ("min", "max") and not is_empty(tuple(intervals.values()))
    elements = Domain.of(intervals)
    for loop in unsized.loops:
        low, high = intervals[loop.name] = _span_of(loop, Domain.of(intervals))
        lasts = [high - low, *[length - 1 for length in _lengths(loop, unsized)]]
        if needs_element and not all(required.hold(last, elements) for last in lasts):
            raise SizeError(
                f"The range of {spelling(loop.name)} can be empty, and then it has no least or "
                "greatest element. Give it at least one element."
            )
    ends = [
        (low.value(required.call), high.value(required.call)) for low, high in intervals.values()
    ]
    if prod(max(1, count(span).value(required.call)) for span in needed) > MAX_ELEMENTS or any(
        max(-low, high) > MAX_ELEMENTS for low, high in ends
    ):
        raise SizeError(f"{unsized.name} would be too large to compute. Use smaller sizes.")
    return intervals


def _span_of(loop: LoopBounds, outer: Domain) -> Span:
    low = greatest([outer.span(start)[0] for start in loop.starts])
    high = least([outer.span(stop)[1] for stop in loop.stops]) - 1
    return low, (low - 1 if is_empty(((low, high),)) else high)


def _lengths(loop: LoopBounds, unsized: UnsizedStage) -> list[Index]:
    """Limits on the iterations that an element gets. A guard is trusted to exclude empty ones."""
    lengths = [stop - start for start in loop.starts for stop in loop.stops]
    reduced = {each.name for each in unsized.loops}
    return [n for n in lengths if unsized.guard == TRUE and reduced.isdisjoint(n.variables())]


def _body(unsized: UnsizedStage, intervals: Mapping[str, Span]) -> Expr:
    """The body for every point of the box: the identity where the formula has no term."""
    body = cast(unsized.body, unsized.type)
    domain = Domain.of(intervals)
    if not unsized.reduction:
        return body if is_empty(tuple(intervals.values())) else prune(body, domain)
    nothing = identity(unsized.reduction, unsized.type)
    inside = [variable(loop.name) - start for loop in unsized.loops for start in loop.starts]
    inside += [stop - variable(loop.name) - 1 for loop in unsized.loops for stop in loop.stops]
    body = choose(unsized.keep, body, nothing)
    if is_empty(tuple(intervals.values())):
        return body
    body = prune(choose(Where(tuple(inside), TRUE, FALSE), body, nothing), domain)
    # A guard slows a reduction down, so it is kept only if it spares some read.
    guarded = prune(choose(unsized.guard, body, nothing), domain)
    fewer, most = (
        {(load, box) for load, box, _ in reads(each, domain)} for each in (guarded, body)
    )
    return body if fewer >= most else guarded


def _from_zero(
    unsized: UnsizedStage,
    intervals: Mapping[str, Span],
    body: Expr,
    needs: Mapping[str, Box],
    shapes: Mapping[str, tuple[Index, ...]],
) -> Stage:
    """Shift every variable, and every undeclared tensor, to start at 0."""
    axes: list[Axis] = []
    shifts = {}
    for old, (low, high) in intervals.items():
        name = underscored(spelling(old), {axis.name for axis in axes} | intervals.keys() - {old})
        is_declared = unsized.shape is not None and old in unsized.axes
        axes.append(axis_to(name, high + 1 if is_declared else count((low, high))))
        shifts[old] = variable(name) + low
    domain = Domain.below({axis.name: axis.stop for axis in axes})
    runs = all(axis.extent for axis in axes)

    def shift(index: Index) -> Index:
        index = index.substitute(shifts)
        # Simplifying a plain index would hide an axis of extent 1 from the rules.
        return domain.ranges.simplify(index) if runs and any(index.pieces()) else index

    def place(load: Load) -> Load:
        if load.tensor in needs:
            pairs = zip(load.indices, needs[load.tensor], strict=True)
            return replace(load, indices=tuple(index - low for index, (low, _) in pairs))
        return drop_idle_border(load, shapes[load.tensor], domain) if load.border and runs else load

    body, rank = map_loads(map_indices(body, shift), place), len(unsized.axes)
    time = axes.pop(0) if unsized.time else None
    free, reduced, line = tuple(axes[:rank]), tuple(axes[rank:]), unsized.line.number
    roles = unsized.role, unsized.version_of, unsized.is_search
    return Stage(
        unsized.name, unsized.tensor, free, body, unsized.reduction, reduced, line, time, *roles
    )

"""The default loops of a `cache_read` copy, for a schedule that does not set them."""

from dataclasses import replace
from math import prod

from space.ir.expr import loads
from space.ir.program import row_major
from space.ir.types import size_of
from space.lower.layout import Layout
from space.lower.region import Region
from space.schedule.nest import Fuse, Nest, Split, StagePlan

# A smaller copy is over before another thread could help with it.
LEAST_PARALLEL_ELEMENTS = 1 << 14


def source_strides(nest: Nest, copy: StagePlan) -> tuple[int, ...]:
    """Once the source has been inlined, the copy may read tensors of any rank, or none."""
    shape = tuple([dim.typical for dim in nest.tensors[copy.stage.tensor].dims])
    for load in loads(copy.stage.body):
        if len(load.indices) == len(shape):
            return nest.workload.strides_of(nest.tensors[load.tensor])
    return row_major(shape)


def copy_loops(
    plan: StagePlan, box: Region, layout: Layout, strides: tuple[int, ...], threads: int
) -> StagePlan:
    """Walk the source, whose `strides` are given, in its own order, and store whole vectors."""
    if not layout:
        return plan
    loops = {}
    for dim, axis in enumerate(plan.stage.axes):
        rest = axis.name
        for level, digit in enumerate(sorted(layout, key=lambda digit: -digit.unit)):
            if digit.dim == dim:
                loops[digit] = rest
                if digit.unit > 1:
                    outer, inner = f"{axis.name}:{level}", f"{axis.name}:{level}i"
                    plan = plan.split(Split(rest, outer, inner, digit.unit))
                    loops[digit], rest = outer, inner

    size = size_of(plan.stage.body.type)
    grouped = len(layout) > 1 and layout[-1].size * size <= 4  # a word for a dot product
    stored = layout[-2:] if grouped else layout[-1:]
    walked = [digit for digit in layout if digit not in stored]
    walked.sort(key=lambda digit: -abs(strides[digit.dim]) * digit.unit)
    inside = [loops[digit] for digit in walked + list(stored)]
    plan = replace(plan, order=(*[loop for loop in plan.order if loop not in inside], *inside))

    lanes = inside[-1]
    if grouped:
        lanes = f"{plan.stage.name}:words"
        plan = plan.fuse(Fuse(inside[-2], inside[-1], lanes))
    elif walked and strides[walked[-1].dim] * walked[-1].unit == 1:
        # Neighbouring columns are read together and transposed in registers.
        along = inside[-2]
        plan = plan.split(Split(along, f"{along}:o", f"{along}:i", 16 // size))
        plan = plan.mark(f"{along}:i", "unrolled")
    plan = plan.mark(lanes, "vector")

    sizes = {digit: digit.count(box).typical for digit in layout}
    if threads > 1 and prod(sizes.values()) >= LEAST_PARALLEL_ELEMENTS:
        for digit in walked:
            if sizes[digit] >= threads and loops[digit] in plan.order:
                return plan.mark(loops[digit], "parallel")
    return plan

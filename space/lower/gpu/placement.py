"""Bounds inference for a GPU, where a leader computes what all of a block's threads read."""

from itertools import groupby
from math import prod

from space.errors import InputError, ScheduleError
from space.gpu import VECTOR_BYTES, WARP
from space.ir.expr import loads
from space.ir.program import Program, Workload
from space.lower.apply import place_schedule
from space.lower.gpu.copies import cooperative, shared_layout
from space.lower.gpu.teams import check_bindings, leaders
from space.lower.layout import Layout, plain_layout
from space.lower.placed import Loop, Placed, Reads
from space.lower.placement import is_unscheduled, place
from space.lower.region import Region
from space.schedule.nest import Nest, StagePlan

COPY_THREADS = 256  # in each block of a copy that is a launch of its own


def place_on_gpu(workload: Workload, text: str) -> tuple[Nest, list[Placed]]:
    refuse_unsupported(workload.program)
    return place_schedule(workload, text, VECTOR_BYTES, _place)


def refuse_unsupported(program: Program) -> None:
    if pairs := [name for name in program.arguments if program.tensors[name].is_complex]:
        raise InputError(
            f"{pairs[0]} is complex, which the GPU target does not support. Run this kernel on "
            "the CPU, or keep the two parts in two arrays."
        )
    for stage in program.stages:
        if stage.role == "check" or any(load.indirect for load in loads(stage.body)):
            raise InputError(
                f"formula line {stage.line} has an index from data, which the GPU target does not "
                "support. Run this kernel on the CPU.",
                stage.line,
            )


def _place(nest: Nest, vector_bytes: int) -> list[Placed]:
    if nest.time_tiles or any(plan.slides for plan in nest.plans):
        raise ScheduleError("This step is for a CPU's caches. On a GPU, use compute_at and bind.")
    check_bindings(nest)
    return place(nest, vector_bytes, _fit, for_all=set(leaders(nest).values()))


def _fit(
    nest: Nest, plan: StagePlan, around: tuple[Loop, ...], box: Region, reads: Reads
) -> tuple[StagePlan, Layout]:
    if not plan.copy:
        return plan, plain_layout(box.shape)
    layout = shared_layout(nest, plan, box, reads) if plan.at else plain_layout(box.shape)
    if is_unscheduled(nest, plan):
        threads = max([WARP, *[_threads(nest, reader) for reader, _ in reads]])
        plan = cooperative(nest, plan, box, threads if plan.at else COPY_THREADS)
    return plan, layout


def _threads(nest: Nest, reader: Placed) -> int:
    """The largest team that the reader stands in, as far as the schedule has named its loops."""
    owners = {loop: plan.stage.name for plan in nest.plans for loop in plan.order}
    bound = [loop for loop in reader.path if loop.kind == "thread"]
    teams = groupby(bound, lambda loop: owners.get(loop.name))
    return max([prod([loop.extent for loop in team]) for _, team in teams], default=1)

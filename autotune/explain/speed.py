"""Times a variant, and holds it against this machine's limits."""

from dataclasses import dataclass, replace

import numpy as np

from autotune.compiler.compile import compile_object
from autotune.explain.rewrites import operations_left
from autotune.explain.subject import Subject
from autotune.measure.cases import make_cases
from autotune.measure.index_inputs import index_inputs
from autotune.measure.limits import Limits, moved_bytes, workload_limits
from autotune.measure.operands import Operands
from autotune.measure.repeat import Repeater
from autotune.measure.samples import samples_of
from autotune.measure.timer import Run, Timer
from autotune.runtime.blas import BlasProduct
from autotune.system.resources import usable_cores

SECONDS = 0.1


@dataclass(frozen=True)
class Speed:
    time_s: float
    operations_per_s: float
    bytes_per_s: float
    threads: int  # that the limits are for
    limits: Limits
    sizes: dict[str, int]  # the values that the run-time sizes were given

    @property
    def compute_share(self) -> float:
        return self.operations_per_s / self.limits.operations_per_s

    @property
    def memory_share(self) -> float:
        return self.bytes_per_s / self.limits.bytes_per_s


def measure_speed(subject: Subject, parallel: bool) -> Speed:
    """On arrays of ones, or drawn indices. Code with no parallel loop is held against one core."""
    timed = [s for s in samples_of(subject.source.definition, subject.workload) if s.is_timed]
    sample = timed[len(timed) // 2]
    workload, program = sample.workload, sample.workload.program
    operands = Operands(workload, sample.values)
    inputs = {name: np.ones((), program.tensors[name].type) for name in program.inputs}
    if index_inputs(program):
        inputs = make_cases(workload)[-1].inputs
    timer = Timer(operands, inputs, program.updated)
    [time_s] = timer.benchmark([_run(subject, operands)], SECONDS, pause=False)
    threads = min(workload.threads, usable_cores()) if parallel else 1
    used = replace(workload, threads=threads)
    operations = operations_left(subject.workload.at(workload.sizes), subject.schedule)
    rates = operations / time_s, sum(moved_bytes(workload)) / time_s
    sizes = {name: workload.sizes[name] for name in subject.workload.dynamic}
    return Speed(time_s, *rates, threads, workload_limits(used, again=True), sizes)


def _run(subject: Subject, operands: Operands) -> Run:
    if subject.origin != "library":
        return Repeater(compile_object(subject.workload, subject.schedule, subject.cpu), operands)
    product, arrays = BlasProduct(subject.workload), [each.array for each in operands.values()]
    return lambda count: sum(product.run(arrays) for _ in range(count))

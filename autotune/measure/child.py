"""The program that a worker's child runs."""

import gc
import sys
from multiprocessing.connection import Connection

from autotune.measure.cases import Case
from autotune.measure.outcome import attempt
from autotune.measure.range_runner import RangeRunner
from autotune.measure.repeat import repeat_loop
from autotune.measure.runner import Runner
from autotune.measure.samples import Sample
from autotune.runtime.pool import parallel_for_address
from autotune.system.host import HOST
from space.cpu import Cpu
from space.ir.program import Workload


def serve(pipe: Connection) -> None:
    runner = _make_runner(*pipe.recv())
    # A compile makes many objects and few cycles, so frequent collections only slow it.
    gc.freeze()
    gc.set_threshold(20_000)
    pipe.send(True)
    while True:
        method, arguments = pipe.recv()
        pipe.send(attempt(getattr(runner, method), *arguments))


def _make_runner(
    workload: Workload, cpu: Cpu, samples: list[tuple[Sample, list[Case]]]
) -> Runner | RangeRunner:
    _, cases = samples[0]
    if cpu.gpu:
        from autotune.measure.gpu_runner import GpuRunner

        return GpuRunner(workload, cpu, cases)
    # The first candidate's time limit should not pay for these, nor take the blame if they fail.
    repeat_loop()
    if workload.threads > 1:
        parallel_for_address()
    return RangeRunner(workload, cpu, samples) if workload.dynamic else Runner(workload, cpu, cases)


if __name__ == "__main__":
    serve(HOST.become_child(int(sys.argv[1])))

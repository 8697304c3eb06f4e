"""The program that a worker's child runs."""

import gc
import sys
from multiprocessing.connection import Connection

from autotune.measure.children import IDLE_S
from autotune.measure.outcome import attempt
from autotune.measure.range_runner import RangeRunner
from autotune.measure.repeat import repeat_loop
from autotune.measure.runner import Runner
from autotune.measure.worker import Setup
from autotune.runtime.pool import parallel_for_address
from autotune.system.host import HOST
from space.rules.features import analyse


def serve(pipe: Connection) -> None:
    # A compile makes many objects and few cycles, so frequent collections only slow it.
    gc.freeze()
    gc.set_threshold(20_000)
    runners: dict[str, Runner | RangeRunner] = {}
    setups: dict[str, Setup] = {}
    while runners or pipe.poll(IDLE_S):
        token, method, arguments = pipe.recv()
        if method == "set_up":
            runners[token], setups[token] = _make_runner(arguments), arguments
            pipe.send(True)
        elif method == "drop":
            del runners[token], setups[token]
            gc.collect()
        elif method == "analyse":
            workload, cpu = setups[token].analysed, setups[token].cpu
            pipe.send([attempt(analyse, workload, schedule, cpu) for schedule in arguments[0]])
        else:
            pipe.send(attempt(getattr(runners[token], method), *arguments))


def _make_runner(setup: Setup) -> Runner | RangeRunner:
    workload, cpu, samples = setup.workload, setup.cpu, setup.samples
    _, cases = samples[0]
    if cpu.gpu:
        from autotune.measure.gpu_runner import GpuRunner

        return GpuRunner(workload, cpu, cases)
    # The first candidate's time limit should not pay for these, nor take the blame if they fail.
    repeat_loop()
    if workload.threads > 1:
        parallel_for_address()
    if workload.dynamic:
        return RangeRunner(workload, cpu, samples, setup.cold)
    return Runner(workload, cpu, cases, cold=setup.cold)


if __name__ == "__main__":
    serve(HOST.become_child(int(sys.argv[1])))

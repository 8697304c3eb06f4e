"""A paired benchmark of whole calls from Python, in this process and on the same arrays."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

from autotune.measure.cases import Case, make_cases
from autotune.measure.checker import check
from autotune.measure.operands import Operands
from autotune.measure.outcome import Failure
from autotune.measure.timer import Run, Timer
from autotune.runtime.constants import as_constant
from space.errors import Error
from space.ir.program import Workload
from space.reference.pairs import declared

Contender = Callable[[], object]

SETTLE_S = 0.005
THREADED_SETTLE_S = 0.15  # BLAS's idle threads spin for about a tenth of a second


class WrongResult(Error):
    """A contender does not compute the formula."""


class PairedBenchmark:
    def __init__(self, workload: Workload, cases: Sequence[Case] = ()) -> None:
        self._workload, self._cases = workload, cases
        self._operands = Operands(workload)
        self.arrays = {name: operand.array for name, operand in self._operands.items()}

    def calling(self, kernel: Callable[..., object]) -> Contender:
        program = self._workload.program
        arrays = {name: declared(each, program.tensors[name]) for name, each in self.arrays.items()}
        outputs = tuple(arrays[name] for name in program.outputs)
        inputs = [arrays[name] for name in program.inputs]
        if not set(program.outputs) <= set(program.inputs):
            kernel = partial(kernel, out=outputs if len(outputs) > 1 else outputs[0])
        if not program.constants:
            return partial(kernel, *inputs)

        @lru_cache(1)
        def with_snapshots(loads: int) -> Contender:
            """Taken again, outside the clock, after each change of the arrays."""
            pairs = zip(program.inputs, inputs, strict=True)
            return partial(
                kernel, *[as_constant(x) if n in program.constants else x for n, x in pairs]
            )

        return lambda: with_snapshots(self._operands.constant_loads)()

    def times(self, contenders: Mapping[str, Contender], seconds_each: float) -> dict[str, float]:
        """The seconds of one call of each."""
        program, cases = self._workload.program, self._cases or make_cases(self._workload)
        runs = {name: _looped(contender) for name, contender in contenders.items()}
        for name, run in runs.items():
            for case in cases:
                if isinstance(outcome := check(partial(run, 1), self._operands, case), Failure):
                    raise WrongResult(f"{name} is wrong. {outcome.error}")
        timer = Timer(self._operands, cases[-1].inputs, program.updated)
        settle_s = THREADED_SETTLE_S if self._workload.threads > 1 else SETTLE_S
        times = timer.benchmark_in_blocks(list(runs.values()), seconds_each * len(runs), settle_s)
        return dict(zip(runs, times, strict=True))


def _looped(call: Contender) -> Run:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - start

    return run

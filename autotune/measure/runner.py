"""The runner, in a worker's child process: the only place where unchecked code is called."""

from collections.abc import Callable
from functools import lru_cache, partial

from autotune.compiler.compile import compile_object
from autotune.measure.cases import Case, opening_of
from autotune.measure.checker import check
from autotune.measure.cold import Cold, Cooler
from autotune.measure.operands import Operands
from autotune.measure.outcome import Built, Failure, Rounds
from autotune.measure.repeat import Repeater
from autotune.measure.timer import Run, Timer
from space.cpu import Cpu
from space.ir.program import Workload

LOADED = 16  # kernels: the incumbent, and a batch between its check and its timing


class Runner:
    """Compiles, checks and times the candidates of one workload, on one set of arrays."""

    operands_type = Operands

    def __init__(
        self,
        workload: Workload,
        cpu: Cpu,
        cases: list[Case],
        values: tuple[int, ...] = (),
        cold: Cold | None = None,
    ) -> None:
        self._workload = workload
        self._cpu = cpu
        self._cases = cases
        self._operands = self.operands_type(workload, values)
        self._load = lru_cache(LOADED)(self._make_run)
        cool = Cooler(self._operands, cold, cpu, workload.threads) if cold else None
        self._timer = Timer(self._operands, cases[-1].inputs, workload.program.updated, cool)

    def compile(self, schedule: str) -> bytes | Failure:
        """The steps of a time loop are compiled in, so checking the first few takes other code."""
        opening = opening_of(self._workload)
        failure = opening and self.check_opening(compile_object(opening, schedule, self._cpu))
        return failure or compile_object(self._workload, schedule, self._cpu)

    def check_opening(self, code: bytes) -> Failure | None:
        call = self._once(self._make_run(code))
        for case in self._cases[-1].opening:
            if isinstance(outcome := check(call, self._operands, case), Failure):
                return outcome
        return None

    def check(self, code: bytes) -> Built | Failure:
        call = self._once(self._load(code))
        times = []
        for case in self._cases:
            outcome = check(call, self._operands, case)
            if isinstance(outcome, Failure):
                return outcome
            times.append(outcome)
        return Built(code, min(times))

    def compare(self, known: list[bytes], codes: list[bytes]) -> list[float] | Failure:
        return self._timer.compare([*map(self._load, known)], [*map(self._load, codes)])

    def benchmark(self, codes: list[bytes], seconds: float, pause: bool) -> Rounds | Failure:
        return self._timer.rounds([self._load(code) for code in codes], seconds, pause)

    def busy_cores(self, code: bytes) -> float:
        return self._timer.busy_cores(self._load(code))

    def _make_run(self, code: bytes) -> Run:
        return Repeater(code, self._operands)

    def _once(self, run: Run) -> Callable[[], float]:
        return partial(run, 1)

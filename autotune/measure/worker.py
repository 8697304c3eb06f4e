"""What a run asks of a worker. A crash or a hang of the worker's child is only a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from autotune.measure.cases import Case
from autotune.measure.cold import Cold
from autotune.measure.outcome import Built, Failure, Rounds, Starvation
from autotune.measure.samples import Sample
from space.cpu import Cpu
from space.ir.program import Workload
from space.rules.analysis import Analysis


@dataclass(frozen=True, eq=False)
class Setup:
    """What a child makes a runner from."""

    workload: Workload
    cpu: Cpu
    samples: list[tuple[Sample, list[Case]]]
    bytes: int  # that the runner takes
    cold: Cold
    analysed: Workload  # the one that candidates are for, of which `workload` may be a slice
    token: str = field(default_factory=lambda: uuid4().hex)


class Lost(Exception):
    """A worker can no longer be reached, through no fault of its candidate's."""


class Starved(Lost):
    """A worker found too little memory, and its child has ended to make room for the others."""


class Worker(ABC):
    """Stands for a child process that holds a `Runner`, whose methods these are."""

    host: str  # those of one host share its cores
    cores: int
    ready = False  # whether a child is running and set up

    @abstractmethod
    def set_up(self, setup: Setup) -> None: ...

    @abstractmethod
    def ask(self, timeout: float, method: str, *arguments: object) -> Any: ...

    @abstractmethod
    def close(self) -> None:
        """End the child at once, even while another thread waits for its answer."""

    def wake(self) -> None:  # noqa: B027
        """Wait until its child is running and set up, as any request would."""

    def rest(self) -> None:  # noqa: B027
        """Let other pools use its child until it is next asked."""

    def analyse(self, schedules: Sequence[str], timeout: float) -> list[Analysis | Failure]:
        answer: list[Analysis | Failure] | Failure = self.ask(timeout, "analyse", schedules)
        return [answer for _ in schedules] if isinstance(answer, Failure) else answer

    def compile(self, schedule: str, timeout: float) -> bytes | Failure:
        code: bytes | Failure = self._run(timeout, "compile", schedule)
        return code

    def check(self, code: bytes, timeout: float) -> Built | Failure:
        built: Built | Failure = self._run(timeout, "check", code)
        return built

    def compare(
        self, known: list[bytes], codes: list[bytes], timeout: float
    ) -> list[float] | Failure:
        ratios: list[float] | Failure = self._run(timeout, "compare", known, codes)
        return ratios

    def benchmark(
        self, codes: list[bytes], seconds: float, pause: bool, timeout: float
    ) -> Rounds | Failure:
        rounds: Rounds | Failure = self._run(timeout, "benchmark", codes, seconds, pause)
        return rounds

    def busy_cores(self, code: bytes, timeout: float) -> float | Failure:
        cores: float | Failure = self._run(timeout, "busy_cores", code)
        return cores

    def _run(self, timeout: float, method: str, *arguments: object) -> Any:
        if isinstance(answer := self.ask(timeout, method, *arguments), Starvation):
            raise Starved(answer.error)
        return answer

"""A runner for a range of sizes: each candidate is compiled once, and run at several."""

from dataclasses import replace

import numpy as np

from autotune.compiler.compile import compile_object
from autotune.measure.cases import Case, opening_of
from autotune.measure.cold import Cold
from autotune.measure.outcome import Built, Failure, Rounds
from autotune.measure.runner import Runner
from autotune.measure.samples import Sample
from autotune.phrases import sizes_text
from space.cpu import Cpu
from space.ir.program import Workload


class RangeRunner:
    """Its ratios are geometric means over the timed samples, so that each size counts alike.

    A time is that of the typical call, at the geometric mean of the samples' operations a second.
    """

    def __init__(
        self,
        workload: Workload,
        cpu: Cpu,
        samples: list[tuple[Sample, list[Case]]],
        cold: Cold | None = None,
    ) -> None:
        self._workload, self._cpu = workload, cpu
        self._all = [(s, Runner(s.workload, cpu, cases, s.values, cold)) for s, cases in samples]
        self._timed = [(sample, runner) for sample, runner in self._all if sample.is_timed]
        self._has_opening = any(cases[-1].opening for _, cases in samples)

    def compile(self, schedule: str) -> bytes | Failure:
        if self._has_opening and (opening := opening_of(self._workload)):
            code = compile_object(opening, schedule, self._cpu)
            for sample, runner in self._all:
                if failure := runner.check_opening(code):
                    return _placed(failure, sample)
        return compile_object(self._workload, schedule, self._cpu)

    def check(self, code: bytes) -> Built | Failure:
        """Only the largest call's time says anything, since these calls are cold."""
        times = []
        for sample, runner in self._all:
            if isinstance(built := runner.check(code), Failure):
                return _placed(built, sample)
            if sample.is_timed:
                times.append((sample.scale, built.rough_s / max(1, sample.scale)))
        return Built(code, max(times)[1])

    def compare(self, known: list[bytes], codes: list[bytes]) -> list[float] | Failure:
        ratios = []
        for sample, runner in self._timed:
            if isinstance(found := runner.compare(known, codes), Failure):
                return _placed(found, sample)
            ratios.append(found)
        return list(map(float, np.exp(np.log(ratios).mean(axis=0))))

    def benchmark(self, codes: list[bytes], seconds: float, pause: bool) -> Rounds | Failure:
        """Small calls make more rounds in their share of the time, and these are pooled."""
        logs = []
        for sample, runner in self._timed:
            rounds = runner.benchmark(codes, seconds / len(self._timed), pause)
            if isinstance(rounds, Failure):
                return _placed(rounds, sample)
            logs.append(np.log(np.array(rounds) / sample.scale))
        count = min(map(len, logs))
        pooled = [[np.median(part, axis=0) for part in np.array_split(own, count)] for own in logs]
        means: Rounds = np.exp(np.mean(pooled, axis=0)).tolist()
        return means

    def busy_cores(self, code: bytes) -> float:
        return max(self._timed, key=lambda each: each[0].scale)[1].busy_cores(code)


def _placed(failure: Failure, sample: Sample) -> Failure:
    return replace(failure, error=f"At {sizes_text(sample.workload.sizes)}: {failure.error}")

"""Tuning by parts: each distinct part of a program is searched and logged as a kernel of its own.

First it is measured which neighbours should fuse. Then the parts share the budget by expected gain.
Their winners are joined into one schedule, which is checked and timed against the default.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import exp

from autotune.log.rows import WorkloadKey
from autotune.measure.reuse import LEAST_BYTES
from autotune.runtime.gemm import has_gemm
from autotune.runtime.part_records import PartKernel, PartRecords
from autotune.search.job import Ending, Job, Result
from autotune.search.scheduler import Scheduler, Task
from autotune.search.written import for_target
from space.analysis.gemm import find_gemm
from space.ir.parts import Slicer
from space.ir.program import Workload
from space.rules.cuts import LONG_RUN, cut_out_products
from space.rules.features import BYTES_A_CYCLE, analyse
from space.rules.spaces import fused_space, parted_space
from space.schedule.holes import Space
from space.schedule.parts import distinct_parts

FEWEST_TRIALS = 8  # a smaller budget goes to the whole
LEAST_TUNABLE = 0.75  # of the modelled time must lie in parts that a formula can state
LEAST_GAIN = 0.01  # of the program's time, that fusing two parts must be able to save to be tried
FUSING_SHARE = 0.25  # of the budget, at most, for trying that
FUSING_TRIALS = 3  # for each pair: its default, and it fused and apart
# Terms of a product. A call of BLAS costs more than a smaller one gains.
LEAST_FOR_LIBRARY = 1 << 18
# The search ends for the first of these reasons that any part has.
ENDINGS: tuple[Ending, ...] = ("seconds", "trials", "converged", "exhausted", "no time")

AddTask = Callable[[Job, float, float], Task]  # with its calls, and the time of one


@dataclass(frozen=True)
class Share:
    """A distinct part's search, and its place in the program."""

    job: Job
    count: int
    fraction: float  # of the program's time for each of them, by the cost model


def with_library_schedule(job: Job) -> Job:
    """Also try a schedule that hands the products to BLAS. A lone one is timed afterwards.

    On several threads, BLAS's would spin while the other stages need the cores.
    """
    workload = job.workload
    if job.spaces or job.cluster or job.cpu.gpu or workload.threads > 1 or workload.dynamic:
        return job
    if workload.program.constants:  # BLAS would pack them again in every call
        return job
    parts = distinct_parts(workload, cut_out_products(workload, job.cpu))
    gemms = [find_gemm(part.workload) for part in parts]
    large = [bool(g and g.rows * g.columns * g.depth >= LEAST_FOR_LIBRARY) for g in gemms]
    if not any(large) or (find_gemm(workload) and not job.is_part) or not has_gemm():
        return job
    parts = [replace(part, library=each) for part, each in zip(parts, large, strict=True)]
    schedule = Space.parse(parted_space(parts, job.cpu)).guess
    return replace(job, schedules={**job.schedules, "BLAS": schedule})


class PartedSearch:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.records = PartRecords(job.workload, job.cpu, job.db, job.key.machine)
        self._slicer = Slicer(job.workload)
        self._cycles: dict[object, float] = {}
        self.tasks: list[Task] = []

    @staticmethod
    def of(job: Job) -> "PartedSearch | None":
        """None for a job that is searched as a whole."""
        if job.spaces or job.cpu.gpu or job.budget[0] < FEWEST_TRIALS:
            return None
        search = PartedSearch(job)
        if len(spans := search.records.guess) < 2:
            return None
        tunable = sum([search.cycles(span) for span in spans if search.records.kernel(span)])
        return search if tunable >= LEAST_TUNABLE * sum(map(search.cycles, spans)) else None

    def whole_job(self) -> Job:
        """It only times what it is given, so it needs no warm start.

        Through a long program, references are slow and their bounds grow until anything passes.
        So there only its parts are checked.
        """
        job = self.job
        is_short = len(job.workload.program.stages) <= LONG_RUN
        return replace(job, strategy="random", is_checked=is_short or bool(job.schedules))

    def cycles(self, span: range) -> float:
        """A part's modelled time."""
        kernel = self.records.kernel(span)
        if (key := kernel.key if kernel else span) not in self._cycles:
            part = self._slicer.part(span)
            self._cycles[key] = exp(analyse(part, self._fused(part), self.job.cpu).cost)
        return self._cycles[key]

    def shares(self) -> list[Share]:
        """The parts as the log now has them fused, each distinct one once."""
        spans = self.records.spans()
        total = sum(map(self.cycles, spans))
        kernels = [(span, kernel) for span in spans if (kernel := self.records.kernel(span))]
        counts, firsts = Counter([k.key for _, k in kernels]), dict[WorkloadKey, Share]()
        for span, kernel in kernels:
            if kernel.key not in firsts:
                job = with_library_schedule(self._job(span, kernel))
                firsts[kernel.key] = Share(job, counts[kernel.key], self.cycles(span) / total)
        return list(firsts.values())

    def pairs(self) -> list[Job]:
        """The neighbours that might gain by fusing and have no record yet, the likeliest first."""
        spans, tensors = self.records.guess, self.job.workload.typical.program.tensors
        total, found = sum(map(self.cycles, spans)), dict[WorkloadKey, Job]()
        gains, kernels = Counter[WorkloadKey](), dict[WorkloadKey, PartKernel]()
        for first, second in pairwise(spans):
            if not (kernel := self.records.pair(first, second)):
                continue
            both = range(first.start, second.stop)
            passed = {*self._slicer.part(first).program.outputs}
            passed -= {*self._slicer.part(both).program.outputs}
            moved = sum([tensors[name].bytes for name in passed])
            rate = BYTES_A_CYCLE[(moved > self.job.cpu.l1) + (moved > self.job.cpu.l2)]
            gains[kernel.key] += int(moved / rate)
            if kernels.setdefault(kernel.key, kernel) and kernel.key not in found:
                apart = distinct_parts(
                    kernel.workload, [range(len(first)), range(len(first), len(both))]
                )
                schedules = {
                    "fused": self._fused(kernel.workload),
                    "apart": Space.parse(parted_space(apart, self.job.cpu)).guess,
                }
                found[kernel.key] = replace(
                    self._job(both, kernel), schedules=schedules, trials=FUSING_TRIALS
                )
        return [
            found[key]
            for key, gain in gains.most_common()
            if gain >= LEAST_GAIN * total and not self.records.record(kernels[key])
        ]

    def joined(self) -> str:
        """The best that the log has for each part, as one schedule."""
        return self.records.schedule(self.records.choices())

    def open(self, scheduler: Scheduler, whole: Task, weight: float, add: AddTask) -> None:
        """The whole has been timed, and from now on its parts take its turns.

        `weight` is its share of the time of all that the scheduler tunes.
        """
        assert whole.run
        calls, call_s, whole.calls = whole.calls, whole.call_s, 0
        # Each of the last schedules takes about as long to compile and time as the default did.
        count, measurer = 1 + len(self._others), whole.run.measurer
        whole.run.closing_s += (count + 1) * (measurer.build_s + measurer.timing_s)
        scheduler.reserve(count)
        share = FUSING_SHARE * weight
        end, most = time.monotonic() + share * scheduler.left_s, share * scheduler.trials_left
        for pair in self.pairs():
            if time.monotonic() >= end or self.trials + FUSING_TRIALS > most:
                break
            self.tasks.append(scheduler.add(pair, on_trial=whole.on_trial))
            scheduler.run_to_end(self.tasks[-1])
        for part in self.shares():
            self.tasks.append(add(part.job, calls * part.count, call_s * part.fraction))

    def close(self, scheduler: Scheduler, whole: Task) -> None:
        """End the parts' searches, and time the whole with their winners."""
        for task in self.tasks:
            scheduler.conclude(task)
        if whole.run:
            whole.run.try_written([self.joined(), *self._others])

    @cached_property
    def _others(self) -> list[str]:
        """The user's schedules, and all parts fused, unless a pair is that or it is too long."""
        workload = self.job.workload
        fuses = len(workload.program.stages) <= LONG_RUN and len(self.records.guess) > 2
        named = for_target(self.job.schedules, self.job.cpu).values()
        return [*named, self._fused(workload)] if fuses else [*named]

    @property
    def trials(self) -> int:
        return sum([task.result.trials for task in self.tasks if task.result])

    def summed(self, whole: Result) -> Result:
        """The whole's result, with the parts' trials counted in."""
        results = [task.result for task in self.tasks if task.result]
        endings = [each.ending for each in results if each.trials > FUSING_TRIALS]
        is_spent = whole.trials + self.trials >= self.job.budget[0]
        ending = next(
            (each for each in ENDINGS if each in endings), "trials" if is_spent else ENDINGS[-1]
        )
        return replace(
            whole,
            trials=whole.trials + self.trials,
            failures=sum([Counter(each.failures) for each in results], Counter(whole.failures)),
            wall_s=time.monotonic() - self.job.started,
            model_s=sum([each.model_s for each in results]),
            exhausted=ending == "exhausted",
            ending=whole.ending and ending,
        )

    def _job(self, span: range, kernel: PartKernel) -> Job:
        job = self.job
        return Job(
            f"{job.label}.{job.workload.program.stages[span[-1]].name}",
            kernel.definition,
            kernel.workload,
            job.cpu,
            job.db,
            workers=job.workers,
            seed=job.seed,
            strategy=job.strategy,
            timeout=job.timeout,
            cluster=job.cluster,
            is_part=True,
            cold=self._cold(span, kernel),
        )

    def _cold(self, span: range, kernel: PartKernel) -> dict[str, int]:
        """Between two uses of a program's input, its other inputs pass through the caches too."""
        job, part = self.job, self._slicer.part(span).program
        own = [name for name in part.tensors if name in part.inputs or name in part.derived]
        program = job.workload.typical.program
        others = sum([program.tensors[name].bytes for name in program.inputs if name not in own])
        distances = {
            renamed: job.cold.get(name, 0) + others
            for name, renamed in zip(own, kernel.workload.program.inputs, strict=False)
            if name in program.inputs and program.tensors[name].bytes >= LEAST_BYTES
        }
        return {n: far for n, far in distances.items() if far > job.cpu.l2 * job.workload.threads}

    def _fused(self, workload: Workload) -> str:
        return Space.parse(fused_space(workload, self.job.cpu)).guess

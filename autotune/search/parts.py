"""Tuning by parts: each distinct part of a program is searched and logged as a kernel of its own.

First it is measured which neighbours should fuse. Then the parts share the budget by expected gain.
Their winners are joined into one schedule, which is checked and timed against the default.
A long program is spared that if it would take too much of a shared budget.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import exp

from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.measure.limits import moved_bytes
from autotune.measure.reuse import LEAST_BYTES
from autotune.runtime.gemm import has_gemm
from autotune.runtime.part_records import PartKernel, PartRecords
from autotune.runtime.size_classes import Sizes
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
WHOLE_S = 0.25  # for each part: a guess at setting the whole up, and compiling it twice
WHOLE_SHARE = 0.2  # of its seconds, at most, for that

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
        self.tasks: list[Task] = []  # the pairs' and the parts'
        self._fractions: dict[Task, float] = {}  # of the program's time, for each part's task
        self._joined: str | None = None  # once it is closed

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

    def cycles(self, span: range) -> float:
        """A part's modelled time."""
        if (key := self._key(span)) not in self._cycles:
            part = self._slicer.part(span)
            self._cycles[key] = exp(analyse(part, self._fused(part), self.job.cpu).cost)
        return self._cycles[key]

    def shares(self) -> list[Share]:
        """The parts as the log now has them fused, each distinct one once."""
        spans = self.records.spans()
        total, just_fused = sum(map(self.cycles, spans)), {task.job.key for task in self.tasks}
        kernels = [(span, kernel) for span in spans if (kernel := self.records.kernel(span))]
        counts, firsts = Counter([k.key for _, k in kernels]), dict[WorkloadKey, Share]()
        for span, kernel in kernels:
            if kernel.key not in firsts:
                in_use = None if kernel.key in just_fused else self.records.record(kernel)
                job = replace(self._job(span, kernel), baseline=in_use.schedule if in_use else None)
                job = with_library_schedule(job)
                firsts[kernel.key] = Share(job, counts[kernel.key], self.cycles(span) / total)
        return list(firsts.values())

    def pairs(self) -> Iterator[Job]:
        """The neighbours that might gain by fusing and have no record yet, the likeliest first."""
        spans, tensors = self.records.guess, self.job.workload.typical.program.tensors
        least = LEAST_GAIN * sum(map(self.cycles, spans))
        gains, places = Counter[object](), dict[object, tuple[range, range]]()
        for first, second in pairwise(spans):
            passed = {*self._slicer.part(first).program.outputs}
            passed -= {*self._slicer.part(range(first.start, second.stop)).program.outputs}
            moved = sum([tensors[name].bytes for name in passed])
            rate = BYTES_A_CYCLE[(moved > self.job.cpu.l1) + (moved > self.job.cpu.l2)]
            key = self._key(first), self._key(second)
            gains[key] += int(moved / rate)
            places.setdefault(key, (first, second))
        for first, second in [places[key] for key, gain in gains.most_common() if gain >= least]:
            if (kernel := self.records.pair(first, second)) and not self.records.record(kernel):
                both = range(first.start, second.stop)
                halves = [range(len(first)), range(len(first), len(both))]
                apart = parted_space(distinct_parts(kernel.workload, halves), self.job.cpu)
                texts = {"fused": self._fused(kernel.workload), "apart": Space.parse(apart).guess}
                yield replace(self._job(both, kernel), schedules=texts, trials=FUSING_TRIALS)

    def open(self, scheduler: Scheduler, whole: Task, weight: float, add: AddTask) -> None:
        """Time the whole if that is due. From then on its parts take its turns.

        `weight` is its share of the time of all that the scheduler tunes.
        """
        if not whole.time_s or self._is_timed_whole(weight * scheduler.seconds):
            self._time_whole(scheduler, whole)
        elif self.job.crosscheck:
            self.job.crosscheck()
        calls, call_s, whole.calls = whole.calls, whole.call_s, 0
        if whole.error:
            return
        share = FUSING_SHARE * weight
        end, most = time.monotonic() + share * scheduler.left_s, share * scheduler.trials_left
        for pair in self.pairs():
            if time.monotonic() + scheduler.start_s >= end or self.trials + FUSING_TRIALS > most:
                break
            self.tasks.append(scheduler.add(pair, on_trial=whole.on_trial))
            scheduler.run_to_end(self.tasks[-1])
        begun, shares = time.monotonic(), self.shares()
        scheduler.reserve(seconds=time.monotonic() - begun)  # joining their winners takes as long
        for part in shares:
            self.tasks.append(add(part.job, calls * part.count, call_s * part.fraction))
            self._fractions[self.tasks[-1]] = part.count * part.fraction
        if not whole.run:
            max(self._fractions, key=self._fractions.__getitem__).required |= whole.required
            scheduler.conclude(whole)

    def close(self, scheduler: Scheduler, whole: Task) -> None:
        """End the parts' searches, and time the whole with their winners."""
        for task in self.tasks:
            scheduler.conclude(task)
        self._joined = self.records.schedule(self.records.choices())
        if whole.run:
            whole.run.try_written([self._joined, *self._others])

    @property
    def trials(self) -> int:
        return sum([task.result.trials for task in self.tasks if task.result])

    def result(self, whole: Task) -> Result | None:
        """The whole's, with the parts' trials counted in. Only the parts say why it ended."""
        parts = [task.result for task in self._fractions if task.result]
        pairs = [task.result for task in self.tasks if task.result and task not in self._fractions]
        if not (own := whole.result or (self._estimate(whole) if parts else None)):
            return None
        result = own.counting([*[replace(each, ending=None) for each in (own, *pairs)], *parts])
        if whole.result and not whole.result.ending:
            return replace(result, ending=None)
        ending: Ending = own.counting(parts).ending or "no time"
        if ending == "no time" and result.trials >= self.job.budget[0]:
            ending = "trials"
        return replace(result, ending=ending, exhausted=ending == "exhausted")

    def _estimate(self, whole: Task) -> Result:
        """For a program that was not timed whole: its time in use, less what its parts gained."""
        saved = 0.0
        for task, fraction in self._fractions.items():
            if (part := task.result) and part.time_s and part.baseline_time_s:
                saved += fraction * (1 - part.time_s / part.baseline_time_s)
        workload, call_s = self.job.workload, whole.call_s
        return Result(
            self._joined,
            (1 - saved) * call_s,
            call_s,
            workload.operations,
            workload.threads,
            baseline_time_s=call_s,
        )

    def _is_timed_whole(self, seconds: float) -> bool:
        """Calls take the parts' winners without that, unless the whole has a record to beat."""
        job = self.job
        if self._is_short or job.schedules:
            return True
        is_affordable = WHOLE_S * len(self.records.guess) < WHOLE_SHARE * seconds
        return is_affordable or bool(reader.serving(job.db, job.key, job.workload))

    def _time_whole(self, scheduler: Scheduler, whole: Task) -> None:
        """It only times what it is given, so it needs no warm start.

        Through a long program, references are slow and their bounds grow until anything passes.
        So there only its parts are checked.
        """
        is_checked = self._is_short or bool(self.job.schedules)
        whole.job = replace(self.job, strategy="random", is_checked=is_checked)
        scheduler.step(whole)
        if whole.run:
            # Each of the last schedules takes about as long to compile and time as the default did.
            count, measurer = 1 + len(self._others), whole.run.measurer
            whole.run.closing_s += (count + 1) * (measurer.build_s + measurer.timing_s)
            scheduler.reserve(count)

    @property
    def _is_short(self) -> bool:
        return len(self.job.workload.program.stages) <= LONG_RUN

    @cached_property
    def _others(self) -> list[str]:
        """The user's schedules, and all parts fused, unless a pair is that or it is too long."""
        named = for_target(self.job.schedules, self.job.cpu).values()
        fuses = self._is_short and len(self.records.guess) > 2
        return [*named, self._fused(self.job.workload)] if fuses else [*named]

    def _key(self, span: range) -> object:
        """The same for equal parts."""
        kernel = self.records.kernel(span)
        return kernel.key if kernel else span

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
            timed=self._timed(kernel.workload),
            is_part=True,
            cold=self._cold(span, kernel),
        )

    def _timed(self, part: Workload) -> list[Sizes]:
        """Every other size at which the whole is timed, if the part's sizes can be told apart."""
        ranges = self.job.workload.ranges
        names = {ends: name for name, ends in ranges.items()}
        if len(names) < len(ranges) or not {*part.ranges.values()} <= names.keys():
            return []
        timed = self.job.timed[:: 1 + (len(self.job.timed) > 3)]
        return [{own: sizes[names[ends]] for own, ends in part.ranges.items()} for sizes in timed]

    def _cold(self, span: range, kernel: PartKernel) -> dict[str, int]:
        """Between two uses of a program's input, its other inputs pass through the caches too."""
        job, part = self.job, self._slicer.part(span).program
        own = [name for name in part.tensors if name in part.inputs or name in part.derived]
        program = job.workload.typical.program
        others = self._read_bytes - sum(
            program.tensors[n].bytes for n in own if n in program.inputs
        )
        distances = {
            renamed: job.cold.get(name, 0) + max(0, others)
            for name, renamed in zip(own, kernel.workload.program.inputs, strict=False)
            if name in program.inputs and program.tensors[name].bytes >= LEAST_BYTES
        }
        return {n: far for n, far in distances.items() if far > job.cpu.l2 * job.workload.threads}

    @cached_property
    def _read_bytes(self) -> int:
        return moved_bytes(self.job.workload.typical)[0]

    def _fused(self, workload: Workload) -> str:
        return Space.parse(fused_space(workload, self.job.cpu)).guess

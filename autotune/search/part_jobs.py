"""A program's parts as jobs of their own: which are distinct, what each costs, which may fuse."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import exp

from autotune.log.rows import WorkloadKey
from autotune.measure.limits import moved_bytes
from autotune.measure.reuse import LEAST_BYTES
from autotune.runtime.gemm import has_gemm
from autotune.runtime.part_records import PartKernel, PartRecords
from autotune.runtime.size_classes import Sizes
from autotune.search.job import Job
from space.analysis.gemm import find_gemm
from space.ir.parts import Slicer
from space.ir.program import Workload
from space.rules.cuts import cut_out_products
from space.rules.features import BYTES_A_CYCLE, analyse
from space.rules.spaces import fused_guess, parted_space
from space.schedule.holes import Space
from space.schedule.parts import distinct_parts

LEAST_TUNABLE = 0.75  # of the modelled time must lie in parts that a formula can state
LEAST_GAIN = 0.01  # of the program's time, that fusing two parts must be able to save to be tried
FUSING_TRIALS = 3  # for each pair: its default, and it fused and apart
# Terms of a product. A call of BLAS costs more than a smaller one gains.
LEAST_FOR_LIBRARY = 1 << 18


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


class PartJobs:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.records = PartRecords(job.workload, job.cpu, job.db, job.key.machine)
        self._slicer = Slicer(job.workload)
        self._cycles: dict[object, float] = {}

    @property
    def are_worthwhile(self) -> bool:
        """Whether there are several parts, and most of the time lies in those that can be tuned."""
        if len(spans := self.records.guess) < 2:
            return False
        tunable = sum([self.cycles(span) for span in spans if self.records.kernel(span)])
        return tunable >= LEAST_TUNABLE * sum(map(self.cycles, spans))

    def cycles(self, span: range) -> float:
        """A part's modelled time."""
        if (key := self._key(span)) not in self._cycles:
            part = self._slicer.part(span)
            self._cycles[key] = exp(
                analyse(part, fused_guess(part, self.job.cpu), self.job.cpu).cost
            )
        return self._cycles[key]

    def shares(self, just_fused: Collection[WorkloadKey] = ()) -> list[Share]:
        """The parts as the log now has them fused, each distinct one once.

        A part's record is the schedule in use, unless it is that of a pair that has `just_fused`.
        """
        spans = self.records.spans()
        total = sum(map(self.cycles, spans))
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
                fused = fused_guess(kernel.workload, self.job.cpu)
                texts = {"fused": fused, "apart": Space.parse(apart).guess}
                yield replace(self._job(both, kernel), schedules=texts, trials=FUSING_TRIALS)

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

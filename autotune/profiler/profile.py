"""Counts and times every kernel's calls, variant by variant."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from autotune.compiler.target import machine_key
from autotune.explain.dump import dump
from autotune.explain.subject import Subject
from autotune.library import Kernel
from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.measure.children import start_ahead
from autotune.measure.limits import moved_bytes
from autotune.measure.reuse import Distances, Uses
from autotune.profiler.shapes import Shapes
from autotune.profiler.table import profile_table
from autotune.profiler.tuning import Gain, Tuning
from autotune.runtime import observers
from autotune.runtime.kernel import CallableKernel
from autotune.runtime.settings import cache_folder
from autotune.runtime.size_classes import Sizes
from autotune.runtime.variant import Variant, compiling
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from autotune.system.host import HOST
from space.errors import Error, InputError, suggest
from space.ir.program import Workload

if TYPE_CHECKING:
    from autotune.search.job import Job, Result

TUNE_OPTIONS = ("trials", "seconds", "workers", "seed", "strategy", "total_seconds")
HOT_SHARE = 0.05  # of the time in all kernels; tuning a smaller part would not be felt
REMEDY = "profile.tune() tunes just these."


@dataclass(eq=False)
class _Tally:
    subject: Subject
    db: Path
    kernels: set[CallableKernel] = field(default_factory=set)  # that have run this variant
    shapes: Shapes = field(default_factory=Shapes)
    count: int = 0
    total_s: float = 0.0
    min_s: float = inf
    max_s: float = 0.0
    compile_s: float = 0.0
    distances: Distances = field(default_factory=Distances)
    file: str | None = None  # its assembly, once that has been asked for

    @boundary
    def write_assembly(self) -> str | None:
        if self.file is None and self.subject.origin != "library":
            try:
                with compiling:
                    self.file = str(dump(self.subject, cache_folder() / "dumps", ["asm"])["asm"])
            except InputError as error:
                warn_once(f"The profile cannot name its code. {error} (Set AUTOTUNE_CACHE.)")
        return self.file

    @property
    def cold(self) -> dict[str, int]:
        """The operands that its calls fetch from beyond their cores' own caches."""
        return self.distances.beyond(self.subject.cpu.l2 * self.subject.workload.threads)

    def job(self, **options: Any) -> "Job":
        """A search that times it as the program ran it, beside the schedule that it had."""
        subject, threads = self.subject, max(kernel.threads for kernel in self.kernels)
        workload = replace(self.workload, threads=threads)
        return Kernel(subject.source, self.db, threads, subject.cpu.name).job(
            workload,
            timed=self.shapes.representatives(workload),
            cold=self.cold,
            baseline=subject.schedule,
            **options,
        )

    def gain(self, result: "Result | None") -> Gain:
        subject, speedup = self.subject, 1.0
        if result and result.time_s and subject.origin == "library":
            speedup = 1 / min(1, result.library_speedup or 1)
        elif result and result.time_s:
            speedup = (
                result.baseline_time_s or result.default_time_s or result.time_s
            ) / result.time_s
        sizes, threads = self.shapes.stated, subject.workload.threads
        return Gain(subject.source.name, sizes, threads, self.count, self.total_s, speedup, result)

    @property
    def workload(self) -> Workload:
        """What tuning is for: the variant's size class, unless all calls had one shape."""
        first, *others = self.shapes.by_time()
        return self.subject.workload if others else self.subject.workload.at(first.sizes)

    @property
    def typical_calls(self) -> float:
        """Its calls, counted in those of the size that a search's times are scaled to."""
        workload, shapes = self.workload, self.shapes.by_time()
        if not workload.dynamic:
            return self.count
        work = [max(1, workload.at(shape.sizes).operations) for shape in shapes]
        mean = float(np.average(work, weights=[shape.count for shape in shapes]))
        return self.count * mean / max(1, workload.operations)

    @property
    def never_tuned(self) -> bool:
        """The log decides, since the variant may have been tuned after it ran."""
        subject = self.subject
        if subject.origin not in ("default", "nearest"):
            return False
        identity, machine = subject.source.definition.identity, machine_key(subject.cpu)
        key = WorkloadKey.of(identity, workload := self.workload, machine)
        with suppress(Error):
            return not reader.serving(self.db, key, workload)
        return True


class Row(dict[str, Any]):
    """Writing a variant's assembly takes a compile, so that waits until `file` is looked up."""

    def __init__(self, tally: _Tally, **more: object) -> None:
        super().__init__(_row(tally), **more)
        self._tally = tally

    def __getitem__(self, key: str) -> Any:
        if key == "file":
            self[key] = self._tally.write_assembly()
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


class Profile:
    """Between `start()` and `stop()`, or in a `with` block, it sees the calls of every thread."""

    def __init__(self) -> None:
        self._uses = Uses()
        self._wall_s, self._since = 0.0, 0.0  # while it was on, and when it was last started
        self._tallies: dict[tuple[str, Path], _Tally] = {}
        self._by_variant: WeakKeyDictionary[Variant, _Tally] = WeakKeyDictionary()
        self._lock = RLock()
        _profiles.add(self)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return self.report()

    def start(self) -> Self:
        """Start counting, or go on from where `stop()` left off."""
        if self not in observers.active:
            observers.subscribe(self)
            self._since = time.perf_counter()
        return self

    def stop(self) -> Self:
        if self in observers.active:
            self._wall_s = self.wall_s
            observers.unsubscribe(self)
        return self

    @property
    @boundary
    def rows(self) -> list[Row]:
        """One for each variant that was called, the greatest total time first."""
        tallies, hot = self._called(), self._hot()
        return [Row(each, untuned_hot=each in hot and each.never_tuned) for each in tallies]

    @property
    def wall_s(self) -> float:
        """For how long it has been on."""
        return self._wall_s + (time.perf_counter() - self._since if self in observers.active else 0)

    @property
    def compile_s(self) -> float:
        with self._lock:
            return sum(tally.compile_s for tally in self._tallies.values())

    @boundary
    def report(self, remedy: str = REMEDY) -> str:
        return profile_table([dict(row.items()) for row in self.rows], self.compile_s, remedy)

    @boundary
    def tune(self, **options: Any) -> Tuning:
        """Tune each hot variant that was never tuned, with a search's `trials=`, `seconds=`...

        With `total_seconds=`, all variants share that time, and a table of the gains is printed.
        """
        from autotune.search.tune import tune

        for option in options.keys() - TUNE_OPTIONS:
            raise InputError(f"profile.tune takes no {option}=. {suggest(option, TUNE_OPTIONS)}")
        if (total_seconds := options.pop("total_seconds", None)) is not None:
            print(tuning := self.tune_together(total_seconds, **options))
            return tuning
        hot, program_s = self._hot(), self.wall_s - self.compile_s
        try:
            results = {each: tune(each.job(**options)) for each in hot if each.never_tuned}
        finally:
            self._refresh(hot)
        return Tuning([each.gain(results.get(each)) for each in self._called()], program_s)

    @boundary
    def tune_together(self, total_seconds: float, **options: Any) -> Tuning:
        """Share the time by expected gain, among the variants that have no manual schedule."""
        started, program_s = time.monotonic(), self.wall_s - self.compile_s
        start_ahead()
        from autotune.search.job import positive
        from autotune.search.tune import WeightedJob, tune_together

        seconds, called = positive("total_seconds", total_seconds), self._called()
        tunable = [each for each in called if each.subject.origin != "manual"]
        weighted = [WeightedJob(x.job(**options), x.typical_calls, x.total_s) for x in tunable]
        try:
            results = dict(
                zip(tunable, tune_together(weighted, None, seconds, started), strict=True)
            )
        finally:
            self._refresh(tunable)
        return Tuning([each.gain(results.get(each)) for each in called], program_s)

    def _refresh(self, tallies: list[_Tally]) -> None:
        for kernel in {kernel for tally in tallies for kernel in tally.kernels}:
            kernel.refresh()
        observers.clear_tables()  # whole programs then ask for their regions' code again

    def called(
        self,
        kernel: CallableKernel,
        variant: Variant,
        seconds: float,
        sizes: Sizes,
        operands: observers.Operands | None = None,
    ) -> None:
        with self._lock:
            tally = self._tally(kernel, variant)
            tally.distances.add(operands or {}, self._uses)
            tally.shapes.add(sizes, seconds)
            tally.count += 1
            tally.total_s += seconds
            tally.min_s, tally.max_s = min(tally.min_s, seconds), max(tally.max_s, seconds)

    def compiled(
        self, kernel: CallableKernel, variant: Variant, seconds: float, sizes: Sizes
    ) -> None:
        with self._lock:
            self._tally(kernel, variant).compile_s += seconds

    def _tally(self, kernel: CallableKernel, variant: Variant) -> _Tally:
        """A variant that is made again, by this kernel object or another, keeps its row."""
        if (tally := self._by_variant.get(variant)) is None:
            subject = Subject.of(kernel.source, variant)
            key = (subject.folder_name, kernel.db)
            tally = self._tallies.setdefault(key, _Tally(subject, kernel.db))
            self._by_variant[variant] = tally
            tally.kernels.add(kernel)
        return tally

    def _called(self) -> list[_Tally]:
        with self._lock:
            called = [tally for tally in self._tallies.values() if tally.count]
            return sorted(called, key=lambda tally: -tally.total_s)

    def _hot(self) -> list[_Tally]:
        """The busiest is always hot, even where no variant has a large share."""
        called = self._called()
        least = HOT_SHARE * sum(tally.total_s for tally in called)
        return called[:1] + [tally for tally in called[1:] if tally.total_s >= least]


_profiles: WeakSet[Profile] = WeakSet()


def _renew_locks() -> None:
    """Each counted call takes its profile's lock, and a fork's guard would add to that cost."""
    for each in _profiles:
        each._lock = RLock()


HOST.at_fork(after_in_child=_renew_locks)


def profile() -> Profile:
    """A profile to use in a `with` block, or to `start()` and `stop()`."""
    return Profile()


def _row(tally: _Tally) -> dict[str, Any]:
    """Its shapes and strides are those of the calls that took the most time."""
    subject, shapes = tally.subject, tally.shapes.by_time()
    calls = [subject.workload.at(shape.sizes) for shape in shapes]
    amounts = np.array([[*moved_bytes(call), call.operations] for call in calls], float)
    seconds = sum(shape.total_s for shape in shapes) or inf
    read, written, operations = ([shape.count for shape in shapes] @ amounts / seconds).tolist()
    tensors = calls[0].program.tensors
    return {
        "name": subject.source.name,
        "sizes": tally.shapes.stated,
        "ranges": {name: subject.workload.stated_sizes[name] for name in subject.workload.dynamic},
        "seen": [asdict(shape) for shape in shapes],
        "dtypes": subject.dtypes,
        "shapes": {name: list(tensors[name].shape) for name in subject.dtypes},
        "strides": replace(subject, workload=calls[0]).strides,
        "threads": subject.workload.threads,
        "origin": subject.origin,
        "file": tally.file,
        "cold": tally.cold,
        "count": tally.count,
        "total_s": tally.total_s,
        "mean_s": tally.total_s / tally.count,
        "min_s": tally.min_s,
        "max_s": tally.max_s,
        "bytes_in_per_s": read,
        "bytes_out_per_s": written,
        "operations_per_s": operations,
        "compile_s": tally.compile_s,
    }

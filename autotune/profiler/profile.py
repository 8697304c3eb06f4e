"""Counts and times every kernel's calls, variant by variant."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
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
from autotune.measure.limits import moved_bytes
from autotune.profiler.shapes import Shapes
from autotune.profiler.table import profile_table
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
    from autotune.search.job import Result

Row = dict[str, Any]

TUNE_OPTIONS = ("trials", "seconds", "workers", "seed", "strategy")
HOT_SHARE = 0.05  # of the time in all kernels; tuning a smaller part would not be felt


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

    @cached_property
    def file(self) -> str | None:
        """Written when first asked for, so that it takes nothing from the program's time."""
        if self.subject.origin == "library":
            return None
        try:
            with compiling:
                return str(dump(self.subject, cache_folder() / "dumps", ["asm"])["asm"])
        except InputError as error:
            warn_once(f"The profile cannot name its code. {error} (Set AUTOTUNE_CACHE.)")
            return None

    @property
    def workload(self) -> Workload:
        """What tuning is for: the variant's size class, unless all calls had one shape."""
        first, *others = self.shapes.by_time()
        return self.subject.workload if others else self.subject.workload.at(first.sizes)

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


class Profile:
    """Between `start()` and `stop()`, or in a `with` block, it sees the calls of every thread."""

    def __init__(self) -> None:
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
            observers.watch(self)
        return self

    def stop(self) -> Self:
        if self in observers.active:
            observers.unwatch(self)
        return self

    @property
    @boundary
    def rows(self) -> list[Row]:
        """One for each variant that was called, the greatest total time first."""
        tallies, hot = self._called(), self._hot()
        return [_row(each) | {"untuned_hot": each in hot and each.never_tuned} for each in tallies]

    @property
    def compile_s(self) -> float:
        with self._lock:
            return sum(tally.compile_s for tally in self._tallies.values())

    @boundary
    def report(self) -> str:
        return profile_table(self.rows, self.compile_s)

    def tune(self, **options: Any) -> "list[Result]":
        """Tune each hot variant that was never tuned, with a search's `trials=`, `seconds=`..."""
        for option in options.keys() - TUNE_OPTIONS:
            raise InputError(f"profile.tune takes no {option}=. {suggest(option, TUNE_OPTIONS)}")
        results = []
        for tally in self._hot():
            subject, threads = tally.subject, max(kernel.threads for kernel in tally.kernels)
            if tally.never_tuned:
                tuner = Kernel(subject.source, tally.db, threads, subject.cpu.name)
                workload = replace(tally.workload, threads=threads)
                timed = tally.shapes.representatives(workload)
                results.append(tuner.tune_workload(workload, timed=timed, **options))
            for kernel in tally.kernels:
                kernel.refresh()
        return results

    def called(
        self, kernel: CallableKernel, variant: Variant, seconds: float, sizes: Sizes
    ) -> None:
        with self._lock:
            tally = self._tally(kernel, variant)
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


def _row(tally: _Tally) -> Row:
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

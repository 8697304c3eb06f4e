"""The worker pool of one run, and the joblib tasks that share the cores among its workers."""

import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from joblib import Parallel, delayed

from autotune.measure.cases import NOTHING_GIVEN, Case, make_cases, unchecked_cases
from autotune.measure.cold import Cold
from autotune.measure.memory import affordable_workers, array_bytes, process_bytes
from autotune.measure.operands import Array
from autotune.measure.outcome import Failure
from autotune.measure.process import Process
from autotune.measure.samples import Sample
from autotune.measure.worker import Lost, Setup, Starved, Worker
from autotune.system.forks import forks_allowed
from autotune.system.resources import usable_cores
from space.cpu import Cpu
from space.errors import Error, InputError
from space.ir.program import Workload
from space.rules.analysis import Analysis

if TYPE_CHECKING:
    from autotune.measure.cluster import Cluster

Item = TypeVar("Item")
Value = TypeVar("Value")
# What a task needs: a core, a core for each of the workload's threads, or the whole machine.
Use = Literal["work", "timing", "alone"]

ANALYSIS_S = 30.0  # for one worker's share of the schedules, and a second more for each
GPU_WORKERS = 8  # each one's CUDA context takes hundreds of megabytes of the GPU's memory


class WorkerPool:
    """Runs tasks on workers. A task only waits for a child process, so joblib uses threads."""

    def __init__(
        self,
        workload: Workload,
        cpu: Cpu,
        workers: int | None = None,
        cluster: "Cluster | None" = None,
        given: Mapping[str, Array] = NOTHING_GIVEN,
        samples: Sequence[Sample] = (),
        cold: Cold | None = None,
        slice_of: Workload | None = None,
    ) -> None:
        """A workload with ranges needs `samples`. `given` are inputs for the first of them."""
        samples = samples or [Sample(workload)]
        self.workload, self.cpu = workload, cpu
        self.timed = [sample for sample in samples if sample.is_timed]
        calls = [sample.workload for sample in samples]
        self._results: Generator[Any, None, None] | None = None  # of the latest tasks
        affordable = affordable_workers(*calls)
        with ExitStack() as stack:
            self._workers: list[Worker] = []
            if cluster:
                self._workers += stack.enter_context(
                    cluster.start_workers(workers, process_bytes(*calls))
                )
            usual = min(usable_cores(), GPU_WORKERS) if cpu.gpu else usable_cores()
            for _ in range(0 if cluster else min(workers or usual, affordable)):
                self._workers.append(Process())
                stack.callback(self._workers[-1].close)
            checked = _with_cases(samples, given)  # while the children start
            self.setup = Setup(
                workload,
                cpu,
                checked,
                sum(map(array_bytes, calls)),
                cold or {},
                slice_of or workload,
            )
            for worker in self._workers:
                worker.set_up(self.setup)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object = None, *_: object) -> None:
        if kind is None:
            self.rest()
        self._cleanup.close()
        if self._results:
            with warnings.catch_warnings(action="ignore"):  # after Ctrl-C, of the unfinished tasks
                self._results.close()

    def rest(self) -> None:
        """Let other pools use the children. Each keeps this one's runner while it has room."""
        for worker in self._workers:
            worker.rest()

    def keep_one(self) -> None:
        """So that only one child has to hold the arrays."""
        self.rest()
        self._workers = self._workers[:1]

    @property
    def size(self) -> int:
        return len(self._workers)

    def workers_for(self, use: Use) -> list[Worker]:
        """Those that may run such tasks at once. The ones that are ready come first."""
        taken: Counter[str] = Counter()
        chosen = []
        for worker in sorted(self._workers, key=lambda worker: not worker.ready):
            room = {"work": self.size, "timing": worker.cores // self.workload.threads, "alone": 1}
            if taken[worker.host] < max(1, room[use]):
                taken[worker.host] += 1
                chosen.append(worker)
        return chosen

    def analyse(self, schedules: Sequence[str]) -> list[Analysis | Failure]:
        def task(worker: Worker, share: tuple[str, ...]) -> list[Analysis | Failure]:
            return worker.analyse(share, ANALYSIS_S + len(share))

        shares = [tuple(schedules[n :: self.size]) for n in range(min(self.size, len(schedules)))]
        found = {
            schedule: analysis
            for share, analyses in self.map(task, shares)
            for schedule, analysis in zip(share, analyses, strict=True)
        }
        return [found[schedule] for schedule in schedules]

    def map(
        self,
        task: Callable[[Worker, Item], Value],
        items: Iterable[Item],
        use: Use = "work",
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Iterator[tuple[Item, Value]]:
        """Each item with its task's value, as they end. A lost worker's items go to the others."""
        if use != "work":
            # Where a process's arrays happen to lie favours some schedules, so workers take turns.
            self._workers = self._workers[1:] + self._workers[:1]
        waiting = list(items)
        while waiting:
            results = self._start(task, waiting, self.workers_for(use))
            meanwhile()
            waiting, before = [], list(self._workers)
            for worker, item, value in _awaited(results):
                if isinstance(value, Lost):
                    # Workers that starved together may have starved each other: one tries alone.
                    if not (isinstance(value, Starved) and self.size == 1 < len(before)):
                        self._lose(worker, value)
                    waiting.append(item)
                else:
                    yield item, value
            for worker in set(before) - set(self._workers):
                worker.close()

    def _start(
        self, task: Callable[[Worker, Item], Value], items: list[Item], workers: list[Worker]
    ) -> Iterator[tuple[Worker, Item, Value | Lost]]:
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def run(item: Item) -> tuple[Worker, Item, Value | Lost]:
            worker = idle.get()
            try:
                return worker, item, task(worker, item)
            except Lost as lost:
                return worker, item, lost
            finally:
                idle.put(worker)

        parallel = Parallel(len(workers), backend="threading", return_as="generator_unordered")
        results: Generator[Any, None, None] = parallel(delayed(run)(item) for item in items)
        self._results = results
        return results

    def _lose(self, worker: Worker, lost: Lost) -> None:
        if worker in self._workers:
            self._workers = [other for other in self._workers if other is not worker]
            if not self._workers:
                raise Error(f"No worker is left. {lost} The finished trials are logged.")
            warnings.warn(f"{lost} The run goes on without it.", stacklevel=2)


def _with_cases(
    samples: Sequence[Sample], given: Mapping[str, Array]
) -> list[tuple[Sample, list[Case]]]:
    """At a small size a formula may well be all NaN, or have no index that is in bounds."""
    largest = max([each for each in samples if each.is_timed], key=lambda each: each.scale)
    found = []
    for number, sample in enumerate(samples):
        with ExitStack() as stack:
            if sample is not largest:
                stack.enter_context(warnings.catch_warnings(action="ignore"))
                stack.enter_context(suppress(InputError))
            make = make_cases if sample.is_checked else unchecked_cases
            found.append((sample, make(sample.workload, NOTHING_GIVEN if number else given)))
    return found


def _awaited(results: Iterator[Value]) -> Iterator[Value]:
    """A run spends most of its time here, which is when the program's other threads may fork."""
    while True:
        with forks_allowed():
            arrived = list(islice(results, 1))
        if not arrived:
            return
        yield arrived[0]

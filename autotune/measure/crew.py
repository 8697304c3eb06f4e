"""The workers of one run, and the joblib tasks that share the cores among them."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, Self, TypeVar

from joblib import Parallel, delayed

from autotune.measure.cases import make_cases
from autotune.measure.worker import Worker
from autotune.runtime.settings import usable_cores
from space.cpu import Cpu
from space.ir.program import Workload

Item = TypeVar("Item")
Value = TypeVar("Value")


class Crew:
    """A task only waits for its worker's child, so joblib runs the tasks on threads."""

    def __init__(self, workload: Workload, cpu: Cpu, workers: int | None = None) -> None:
        self._workload = workload
        self._cpu = cpu
        cores = usable_cores()
        self.size = workers or cores
        self.timers = max(1, min(self.size, cores // workload.threads))  # that may time at once
        self._workers: list[Worker] = []
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._results: Generator[Any, None, None] | None = None  # of the latest `map`

    def __enter__(self) -> Self:
        try:
            for _ in range(self.size):
                self._workers.append(Worker())
            cases = make_cases(self._workload)  # while the children start
        except BaseException:
            self.__exit__()
            raise
        for worker in self._workers:
            worker.setup = (self._workload, self._cpu, cases)
            self._idle.put(worker)
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.close()
        if self._results:
            with warnings.catch_warnings(action="ignore"):  # after Ctrl-C, of the unfinished tasks
                self._results.close()

    def map(
        self, task: Callable[[Worker, Item], Value], items: Iterable[Item], at_once: int
    ) -> Iterator[tuple[Item, Value]]:
        """Each item with its task's value, in the order in which they end."""

        def run(item: Item) -> tuple[Item, Value]:
            worker = self._idle.get()
            try:
                return item, task(worker, item)
            finally:
                self._idle.put(worker)

        parallel = Parallel(at_once, backend="threading", return_as="generator_unordered")
        results: Generator[tuple[Item, Value], None, None] = parallel(
            delayed(run)(item) for item in items
        )
        self._results = results
        return results

"""A measurer for a large workload: it times candidates on a slice, and finalists on the whole."""

from collections.abc import Callable, Iterator, Sequence

from autotune.measure.measurer import Measurer, Outcome
from autotune.measure.outcome import Failure
from autotune.measure.worker_pool import WorkerPool


class SlicedMeasurer(Measurer):
    """Its times are estimates for the whole, and its `codes` only tell candidates apart."""

    def __init__(self, whole: Measurer, slice_pool: WorkerPool) -> None:
        super().__init__(slice_pool, whole._timeout, whole._spare_s)
        self._whole = whole
        self.codes |= whole.codes
        self._scale = 1.0

    def calibrate(self, schedule: str, whole_s: float) -> bool:
        """From a schedule that was timed on the whole. False if it fails on the slice."""
        [(_, outcome)] = super().measure([schedule])
        if not isinstance(outcome, Failure):
            self._scale = whole_s / outcome
        return not isinstance(outcome, Failure)

    @property
    def whole(self) -> Measurer:
        return self._whole

    @property
    def best_s(self) -> float:
        return self._scale * super().best_s

    def measure(
        self, schedules: Sequence[str], meanwhile: Callable[[], object] = lambda: None
    ) -> Iterator[tuple[str, Outcome]]:
        misfits = []
        for schedule, outcome in super().measure(schedules, meanwhile):
            if not isinstance(outcome, Failure):
                yield schedule, self._scale * outcome
            elif outcome.status == "invalid":  # a step may need the whole's extents
                misfits.append(schedule)
            else:
                yield schedule, outcome
        if misfits:
            self.worker_pool.rest()
            self.whole.deadline = self.deadline
            yield from self.whole.measure(misfits)
            self.codes |= {s: self.whole.codes[s] for s in misfits if s in self.whole.codes}
            self.whole.worker_pool.rest()

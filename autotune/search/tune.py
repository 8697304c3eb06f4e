"""Tunes one workload: a scheduler with a single task, and its parts' if it has any."""

from functools import partial

from autotune.search.job import Job, Result
from autotune.search.parts import PartedSearch, with_library_schedule
from autotune.search.run import OnTrial, SearchFailed
from autotune.search.scheduler import Scheduler
from autotune.system.boundary import boundary

__all__ = ["Interrupted", "Job", "Result", "SearchFailed", "tune"]


class Interrupted(KeyboardInterrupt):
    def __init__(self, result: Result) -> None:
        self.result = result


@boundary
def tune(job: Job, on_trial: OnTrial = lambda result: None) -> Result:
    """Search, log each trial and time the finalists again. `on_trial` is told of each trial."""
    parted = PartedSearch.of(job)
    job = parted.whole_job() if parted else with_library_schedule(job)

    def standing() -> Result:
        assert task.result, "a required task has its turn"
        return parted.summed(task.result) if parted else task.result

    def report(_: Result) -> None:
        on_trial(standing())

    with Scheduler(job.trials, job.seconds, job.started, job.exit_s) as scheduler:
        task = scheduler.add(job, required=True, on_trial=report if parted else on_trial)
        try:
            if parted and scheduler.step() and task.run:
                parted.open(scheduler, task, 1, partial(scheduler.add, on_trial=report))
                while scheduler.step():
                    pass
                parted.close(scheduler, task)
            scheduler.finish()
        except KeyboardInterrupt:
            if task.result:
                raise Interrupted(standing()) from None
            raise
    return standing()

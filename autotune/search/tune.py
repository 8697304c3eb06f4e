"""Tunes one workload: a scheduler with a single task, and its parts' if it has any."""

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
    summed = parted.summed if parted else lambda result: result
    job = parted.whole_job() if parted else with_library_schedule(job)
    with Scheduler(job.trials, job.seconds, job.started, job.exit_s) as scheduler:
        task = scheduler.add(job, required=True, on_trial=lambda result: on_trial(summed(result)))
        try:
            if parted and scheduler.step() and task.run:
                parted.run(task.run, on_trial)
                task.calls = 0
            scheduler.finish()
        except KeyboardInterrupt:
            if task.result:
                raise Interrupted(summed(task.result)) from None
            raise
    assert task.result, "a required task has its turn"
    return summed(task.result)

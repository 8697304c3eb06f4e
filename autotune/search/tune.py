"""Tunes one workload: a scheduler with a single task."""

from autotune.search.job import Job, Result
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
    with Scheduler(job.trials, job.seconds, job.started, job.exit_s) as scheduler:
        task = scheduler.add(job, required=True, on_trial=on_trial)
        try:
            scheduler.finish()
        except KeyboardInterrupt:
            if task.result:
                raise Interrupted(task.result) from None
            raise
    assert task.result, "a required task has its turn"
    return task.result

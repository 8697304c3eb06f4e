"""The tuning loop."""

from collections.abc import Callable

from autotune.search.job import Job, Result

__all__ = ["Job", "Result", "tune"]


def tune(job: Job, watch: Callable[[Result], None] | None = None) -> Result:
    """Search, log each trial and time the finalists again. `watch` is told of each trial.

    Raises an Error if no candidate passes, and a KeyboardInterrupt after Ctrl-C.
    """
    raise NotImplementedError

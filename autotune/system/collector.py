"""Pauses the cycle collector during work that makes many objects and few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing and importing would spend a tenth of their time in collections that free nothing."""
    was_enabled = gc.isenabled()
    try:
        if was_enabled:  # otherwise this could undo another thread's enabling
            gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()

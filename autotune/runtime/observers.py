"""Lets a profiler see every kernel's calls and compiles, in every thread.

It costs nothing while nobody watches, because no call tests for it: the entry points forget their
forms when an observer comes or goes, and learn them again with or without a stopwatch.
"""

from typing import Any, Protocol
from weakref import WeakSet

from autotune.runtime.entry import Entry
from autotune.runtime.variant import Variant, compiling


class Observer(Protocol):
    """Its methods run in the caller's thread. `kernel` is the `CallableKernel` that was called."""

    def called(self, kernel: Any, variant: Variant, seconds: float) -> None:
        """A call has ended. Checking and copying its arguments are no part of its `seconds`."""

    def compiled(self, kernel: Any, variant: Variant, seconds: float) -> None:
        """A variant has been planned, and compiled or read from the code cache."""


active: list[Observer] = []
entries: WeakSet[Entry] = WeakSet()  # of all live kernels; changed only under `compiling`


def watch(observer: Observer) -> None:
    active.append(observer)
    _forget_forms()


def unwatch(observer: Observer) -> None:
    active.remove(observer)
    _forget_forms()


def called(kernel: Any, variant: Variant, seconds: float) -> None:
    for observer in active.copy():
        observer.called(kernel, variant, seconds)


def compiled(kernel: Any, variant: Variant, seconds: float) -> None:
    for observer in active.copy():
        observer.compiled(kernel, variant, seconds)


def _forget_forms() -> None:
    with compiling:
        for entry in entries:
            entry.forget()

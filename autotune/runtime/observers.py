"""Lets a profiler see every kernel's calls and compiles, in every thread.

It costs nothing while there is no observer, because no call tests for it: the dispatch tables are
cleared when an observer comes or goes, and learn their cases again with or without a stopwatch.
"""

from collections.abc import Mapping
from typing import Any, Protocol
from weakref import WeakSet

from autotune.runtime.size_classes import Sizes
from autotune.runtime.variant import Variant, compiling

# A call's arguments by name. From compiled code, an array is its address and its bytes.
Operands = Mapping[str, object]


class Observer(Protocol):
    """Its methods run in the caller's thread. `kernel` is the `CallableKernel` that was called,
    and `sizes` are the call's."""

    def called(
        self, kernel: Any, variant: Variant, seconds: float, sizes: Sizes, operands: Operands
    ) -> None:
        """A call has ended. Checking and copying its arguments are no part of its `seconds`."""

    def compiled(self, kernel: Any, variant: Variant, seconds: float, sizes: Sizes) -> None:
        """A variant has been planned, and compiled or read from the code cache."""


class Clearable(Protocol):
    def clear(self) -> None:
        """Forget how calls are dispatched."""


active: list[Observer] = []
tables: WeakSet[Clearable] = WeakSet()  # of all live kernels; changed only under `compiling`


def subscribe(observer: Observer) -> None:
    active.append(observer)
    clear_tables()


def unsubscribe(observer: Observer) -> None:
    active.remove(observer)
    clear_tables()


def called(kernel: Any, variant: Variant, seconds: float, sizes: Sizes, operands: Operands) -> None:
    for observer in active.copy():
        observer.called(kernel, variant, seconds, sizes, operands)


def compiled(kernel: Any, variant: Variant, seconds: float, sizes: Sizes) -> None:
    for observer in active.copy():
        observer.compiled(kernel, variant, seconds, sizes)


def clear_tables() -> None:
    with compiling:
        for table in tables:
            table.clear()

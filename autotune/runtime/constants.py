"""Constants: arrays whose memory belongs to a snapshot, which nothing can write.

They are plain NumPy arrays, so every view of one is a constant too, and its address stands for its
contents for as long as the snapshot lives.
"""

import weakref
from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from autotune.system.pages import aligned_bytes

Array = NDArray[Any]

DEEPEST_BASE = 3  # NumPy shortens a chain of views, so a snapshot is no further than this
# Each shape of a constant costs a compile, and each view a packed copy. Layers of one stacked array
# are worth that, and `table[:n]` or `table[token]` are not.
MOST_SHAPES, MOST_VIEWS = 4, 256


class Dependent(Protocol):
    def expire(self) -> None:
        """It may be called in any thread at any point, so it takes no lock."""


class Snapshot:
    """It offers NumPy no buffer, so no array over its memory can be made writable again."""

    def __init__(self, memory: Array) -> None:
        self._memory = memory
        self.__array_interface__ = memory.__array_interface__ | {"data": (address_of(memory), True)}
        self._views: dict[Hashable, tuple[int, ...]] = {}  # the partial ones, with their shapes
        # What knows its address. They expire before the memory can be used again.
        self.dependents = weakref.WeakSet[Dependent]()
        self.span = range(address_of(memory), address_of(memory) + memory.nbytes)
        _living[id(self)] = weakref.ref(self)
        weakref.finalize(self, _expire, id(self), self.dependents).atexit = False

    def admits(self, view: Array) -> bool:
        """Whether code should be made for this view of it."""
        key = address_of(view), view.shape, view.strides
        if view.nbytes == self._memory.nbytes or key in self._views:
            return True
        if (
            len(self._views) < MOST_VIEWS
            and len({view.shape, *self._views.values()}) <= MOST_SHAPES
        ):
            self._views[key] = view.shape
        return key in self._views


_living: dict[int, "weakref.ref[Snapshot]"] = {}  # by their ids


def as_constant(array: Array) -> Array:
    """A dense, aligned copy in the machine's byte order. A constant is returned as it is."""
    if snapshot_of(array):
        return array
    dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    order: Any = "F" if array.flags.fnc else "C"
    memory = aligned_bytes(array.nbytes)
    np.ndarray(array.shape, dtype, memory, order=order)[...] = array
    return np.asarray(Snapshot(memory)).view(dtype).reshape(array.shape, order=order)


def snapshot_of(value: Any) -> Snapshot | None:
    """As the entry point finds it."""
    for _ in range(DEEPEST_BASE):
        if type(value) is not np.ndarray:
            break
        base: Any = value.base
        if isinstance(value := base, Snapshot):
            return value
    return None


def snapshot_at(address: int) -> Snapshot | None:
    """For serial code, which knows its arrays only by their addresses."""
    snapshots = [reference() for reference in list(_living.values())]
    return next((each for each in snapshots if each and address in each.span), None)


def is_usable(array: Array) -> bool:
    """Whether it is a constant that is worth code of its own."""
    snapshot = snapshot_of(array)
    return snapshot is not None and snapshot.admits(array)


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def _expire(key: int, dependents: "weakref.WeakSet[Dependent]") -> None:
    del _living[key]
    for each in list(dependents):
        each.expire()

"""A proxy for an array that the function reaches behind an object, as in `self.w`."""

from typing import Any

import numpy as np

from space.frontend.tracing.array import NdArray, Storage
from space.frontend.tracing.graph import active, axes, type_name

_LAZY = ("memory", "subscripts", "sizes")


class Weight(NdArray):
    """Each call reads the array itself, where it lies.

    It gives the formula that a copy of the array would: it becomes an input only when an operation
    takes it, its shape is plain numbers, and a view that depends on no argument is NumPy's own.
    """

    is_writable = False

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self._array, self._views = array, dict[str, Weight]()

    def __getattr__(self, name: str) -> Any:
        if name not in _LAZY or name in object.__getattribute__(self, "__dict__"):
            return super().__getattr__(name)
        graph, array = active(), self._array
        slot = graph.tape.constant(array)
        view = graph.input("constant", type_name(array.dtype), array.shape, slot)
        super().__init__(Storage(view), axes(array.ndim), view.shape, is_writable=False)
        return getattr(self, name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(type_name(self._array.dtype))

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def size(self) -> Any:
        return self._array.size

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, key: Any) -> Any:
        view = self._view("__getitem__", key)
        return super().__getitem__(key) if view is None else view

    def transpose(self, *order: Any) -> Any:
        view = self._view("transpose", *order)
        return super().transpose(*order) if view is None else view

    def reshape(self, *shape: Any, **options: Any) -> Any:
        view = None if options else self._view("reshape", *shape)
        return super().reshape(*shape, **options) if view is None else view

    def _view(self, method: str, *arguments: Any) -> "Weight | None":
        if not _is_static(arguments):
            return None
        if (key := repr((method, arguments))) not in self._views:
            view = getattr(self._array, method)(*arguments)
            if not (isinstance(view, np.ndarray) and np.may_share_memory(view, self._array)):
                return None
            self._views[key] = Weight(view)
        return self._views[key]


def weight(name: str, array: np.ndarray[Any, Any]) -> Weight:
    return Weight(array)


def _is_static(value: Any) -> bool:
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if type(value) is tuple:
        return all(map(_is_static, value))
    return type(value) is int or value is None or value is Ellipsis

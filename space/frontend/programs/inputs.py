"""What a program is given: the numbers and arrays among its arguments, and those it captures."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.captures import Captured
from space.frontend.loops.properties import arrays_read, getter_of
from space.frontend.loops.sequences import Borrowed, like
from space.frontend.programs import numbers
from space.frontend.programs.code import ONE, Layout, Memory, View, axes
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Position, Read
from space.ir.index import Index, constant, variable
from space.ir.types import PARTS, NumpyNumber

LONGEST_LIST = 64  # items of an argument, each of which is passed by itself
SHORT_ROW = 4  # elements, as of a point or a pixel, for which a row's length is a constant
DEGENERATE = 2  # elements. Little can be assumed of so few, so longer arrays get code of their own
SMALL = 1 << 31  # an integer argument within it can be part of an index

Path = tuple[int, ...]  # to a value, through the arguments and their tuples


@dataclass(eq=False)
class Input:
    name: str
    path: Path | None  # None for a captured array, which is `example` itself
    example: Any
    value: Scalar | View  # an array's is all of its memory
    is_transposed: bool = False  # the memory has the axes of a Fortran array in reverse

    @property
    def given(self) -> Scalar | View:
        """As the function sees it."""
        view = self.value
        if not (isinstance(view, View) and self.is_transposed):
            return view
        return view.through(axes(len(view.shape))[::-1], view.shape[::-1])


def layout_of(array: np.ndarray[Any, Any]) -> tuple[Layout, bool]:
    """With whether its axes are reversed."""
    if array.flags.c_contiguous or array.flags.f_contiguous:
        return "dense", not array.flags.c_contiguous
    is_rows = array.dtype.kind == "c" or array.strides[-1] == array.itemsize
    return "rows" if is_rows else "strided", False


def is_passed(value: Any) -> bool:
    """Whether it is a value at run time. All else is a constant, for which code is made."""
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) in (float, complex) or isinstance(value, NumpyNumber | np.ndarray)


class Inputs(Captured):
    def __init__(self, w: Writer, may_overlap: bool) -> None:
        super().__init__()
        self.w, self.inputs = w, list[Input]()
        self.constants: dict[Path, Any] = {}
        self.containers: dict[Path, Any] = {}
        self._captured: dict[int, Any] = {}
        self._shared_root = w.number() if may_overlap else None

    def argument(self, name: str, value: Any, path: Path, is_usual: bool) -> Any:
        """An integer that is the parameter's default is a constant, as a mask or a count is."""
        if is_usual and type(value) is int:
            self.constants[path] = value
            return self.lift(name, value)
        self._given[name] = found = self._argument(name.partition("#")[0], value, path)
        return found

    def release(self) -> None:
        """Keep only the kinds of the arguments, so that the caller can free them."""
        self.containers.clear()
        for each in self.inputs:
            if each.path is not None and isinstance(array := each.example, np.ndarray):
                each.example = np.empty([0] * array.ndim, array.dtype).view(type(array))

    def _argument(self, name: str, value: Any, path: Path) -> Any:
        if is_passed(value):
            return self._passed(name, value, path)
        if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
            if len(value) > LONGEST_LIST:
                raise InputError(f"{name} is a long {type(value).__name__}. Pass an array.")
            self.containers[path] = value
            items = [self._argument(name, item, (*path, n)) for n, item in enumerate(value)]
            return Borrowed(items) if isinstance(value, list) else like(value, items)
        self.constants[path] = value
        return self.lift(name, value)

    def attribute(self, owner: Any, name: str) -> Any:
        if (getter := getter_of(owner, name)) and arrays_read(owner, getter):
            raise InputError(f"{name} is computed from an array, so it is no constant.")
        found = super().attribute(owner, name)
        if isinstance(found, View) and getattr(owner, name) is not getattr(owner, name):
            raise InputError(f"{name} is a new array each time that it is read. Give it a name.")
        return found

    def numeric(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return numbers.constant_of(value)
        if id(value) not in self._captured:
            self._captured[id(value)] = self._passed(name, value, None)
        return self._captured[id(value)]

    def _passed(self, name: str, value: Any, path: Path | None) -> Any:
        w = self.w
        if isinstance(value, np.ndarray):
            return self._array(name, value, path)
        example = numbers.constant_of(value)
        own = numbers.placeholder(w, example.type, example.weak, name=name)
        self.inputs.append(Input(name, path, value, own))
        if not isinstance(own, Read) or own.type != "int64":
            return own
        # Whether it is small decides the code, so either answer is assumed.
        index = variable(own.tensor.name)
        if abs(int(value)) >= SMALL:
            w.bounds.assume((index if value > 0 else -index) - SMALL)
            w.large.add(own)
            return own
        w.bounds.values[own.tensor.name] = constant(int(value))
        w.bounds.assume(index + SMALL - 1)
        w.bounds.assume(-index + SMALL - 1)
        return Position(index, weak=own.weak)

    def _array(self, name: str, array: Any, path: Path | None) -> Any:
        w, type = self.w, numbers.element_type(array.dtype)
        if array.__class__ not in (np.ndarray, np.memmap) or not array.flags.aligned:
            raise InputError(f"{name} is no plain, aligned array. Pass np.array({name}).")
        (layout, is_transposed), unique = layout_of(array), w.fresh(name)
        shape = []
        for n, extent in enumerate(array.shape[::-1] if is_transposed else array.shape):
            shape.append(self._size(f"{unique}.{n}", extent, is_inner=0 < n == array.ndim - 1))
        shape += [constant(2)] * (type in PARTS)
        memory = Memory(
            unique,
            PARTS.get(type, type),
            tuple(map(Position, shape or [ONE])),
            is_input=True,
            layout=layout,
            roots=frozenset([self._shared_root or -w.count]),
        )
        view = View.of(memory, type in PARTS, array.ndim)
        self.inputs.append(Input(name, path, array, view, is_transposed))
        return self.inputs[-1].given

    def _size(self, name: str, extent: int, is_inner: bool) -> Index:
        bounds, size = self.w.bounds, variable(name)
        bounds.values[name] = constant(extent)
        bounds.declare(name, Index(), None)
        if bounds.may_assume and is_inner and extent <= SHORT_ROW:
            return constant(bounds.known(size) or 0)
        if bounds.may_assume and extent <= DEGENERATE:
            bounds.assume(-size + DEGENERATE)
        return size

"""Arrays in a function: their rows and slices, their allocation, and stores to many elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from space.errors import InputError
from space.frontend.loops.recorder import Recorder
from space.frontend.loops.scalars import Function, apply
from space.frontend.loops.stores import context_of
from space.frontend.terms.gathers import from_start, gather, outside
from space.frontend.terms.nodes import Position, Read, Tensor, Term, position, stem
from space.frontend.terms.operations import operation
from space.frontend.terms.promotion import WIDEN
from space.ir.index import Index, constant, variable

Slice = tuple[Index | None, Index | None]


@dataclass(frozen=True)
class ArrayRef:
    """`element` with a variable in its indices for each of the axes."""

    element: Read
    axes: tuple[tuple[str, Index], ...]  # each with its extent
    data: tuple[tuple[str, Term], ...] = ()  # the variables that stand for indices from data

    @staticmethod
    def of(tensor: Tensor) -> ArrayRef:
        axes = tuple((f"#axis{n}", extent) for n, extent in enumerate(tensor.extents))
        names = (*context_of(tensor).axes, *[name for name, _ in axes])
        return ArrayRef(Read.at(tensor, names), axes)

    @property
    def name(self) -> str:
        return stem(self.element.tensor.name)

    @property
    def value(self) -> ArrayRef | Term:
        """What indexing gives in NumPy: a scalar once no axis is left."""
        return self if self.axes else self.read

    @property
    def read(self) -> Term:
        """The element's value."""
        if not self.data:
            return self.element
        subscripts = list(self.element.subscripts)
        for dim, index in enumerate(self.element.indices):
            for name, term in self.data:
                if name in index.variables():
                    offset = position(index - variable(name))
                    subscripts[dim] = operation("add", term, offset) if index.name is None else term
        return gather(self.element.tensor, subscripts)

    @property
    def shape(self) -> tuple[Index, ...]:
        return tuple(extent for _, extent in self.axes)


def subscript(recorder: Recorder, view: ArrayRef, keys: Sequence[Index | Slice | Term]) -> ArrayRef:
    if len(keys) > len(view.axes):
        raise InputError(f"{view.name} has {len(view.axes)} dimension(s), not {len(keys)}.")
    values, kept, data = {}, [], list(view.data)
    for key, (axis, extent) in zip(keys, view.axes, strict=False):
        if isinstance(key, Index):
            values[axis] = _within(recorder, view, key, extent)
            continue
        if isinstance(key, Term):
            values[axis] = variable(name := f"#data{len(data)}")
            data.append((name, _checked(recorder, view, key, extent)))
            continue
        start = constant(0) if key[0] is None else _from_start(recorder, key[0], extent)
        stop = extent if key[1] is None else _from_start(recorder, key[1], extent)
        if not recorder.proves(start, stop - start, extent - stop):
            raise InputError(f"This slice may reach outside {view.name}. Give it ends that fit.")
        values[axis] = variable(axis) + start
        kept.append((axis, stop - start))
    indices = tuple(Position(index.substitute(values)) for index in view.element.indices)
    axes = (*kept, *view.axes[len(keys) :])
    return ArrayRef(replace(view.element, subscripts=indices), axes, tuple(data))


def allocate(
    recorder: Recorder, name: str, type: str, shape: tuple[Index, ...], content: Term | ArrayRef
) -> ArrayRef:
    if not recorder.proves(*shape):
        raise InputError("A dimension of this array may be negative.")
    view = ArrayRef.of(recorder.local(name, type, shape).tensor)
    fill(recorder, view, content)
    return view


def fill(
    recorder: Recorder, view: ArrayRef, value: Term | ArrayRef, operator: Function | None = None
) -> None:
    """`view[...] = value`, or with an operator `view[...] += value`."""
    if view.data:
        raise InputError(
            f"This writes {view.name} at an index from data, so the iterations have to keep their "
            "order. Loop over the elements that are written, and read at indices from data."
        )
    if isinstance(value, ArrayRef):
        gaps = [one - other for one, other in zip(view.shape, value.shape, strict=False)]
        if len(view.axes) != len(value.axes) or not recorder.proves(*gaps, *[-gap for gap in gaps]):
            raise InputError(f"The shapes of {view.name} and {value.name} may differ here.")
    elif view.axes:
        value = recorder.keep("value", value)
    letters = "ijk" if len(view.axes) <= 3 else "i" * len(view.axes)
    pairs = zip(letters, view.shape, strict=False)
    loops = [recorder.new_loop(letter, constant(0), extent) for letter, extent in pairs]
    keys = [variable(loop.name) for loop in loops]
    with recorder.inside(*loops):
        target = subscript(recorder, view, keys).element
        term = subscript(recorder, value, keys).read if isinstance(value, ArrayRef) else value
        if operator:
            term = apply(operator, target, term)
            if view.axes and not (WIDEN.get() or np.can_cast(term.type, target.type, "same_kind")):
                raise InputError(f"NumPy does not write a result of {term.type} into {view.name}.")
        recorder.store(target, term)


def _from_start(recorder: Recorder, index: Index, extent: Index) -> Index:
    is_negative = index.const < 0 if not index.terms else not recorder.proves(index)
    return index + extent if is_negative and recorder.proves(-index - 1) else index


def _checked(recorder: Recorder, view: ArrayRef, key: Term, extent: Index) -> Term:
    """The index of an element, for a key from data."""
    if not view.element.tensor.is_declared:
        raise InputError(
            f"{view.name} is made inside a loop, and read at an index from data. "
            "Make it before the loop, with a row for each iteration."
        )
    key = recorder.keep("index", key)
    recorder.require_zero(outside(key, position(extent)))
    return from_start(key, position(extent))


def _within(recorder: Recorder, view: ArrayRef, key: Index, extent: Index) -> Index:
    """The index of an element. A negative one counts from the end."""
    index = _from_start(recorder, key, extent)
    if recorder.proves(index, extent - 1 - index):
        recorder.subscripts.append((extent, index, recorder.context.loops))
        return index
    if recorder.proves(key + extent, extent - 1 - key):
        return key % recorder.constant(extent)
    shape = ", ".join(str(recorder.sizes.concrete(each)) for each in view.shape)
    raise InputError(
        f"An index may fall outside {view.name}, whose shape is ({shape}). "
        "Check the shapes and the loops' ends. A test of indices guards an access, "
        "but a test of data does not."
    )

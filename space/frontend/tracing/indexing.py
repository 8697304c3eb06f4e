"""Reading and writing through subscripts."""

from typing import Any

import numpy as np

from space.frontend.terms.arithmetic import coefficients, simplify
from space.frontend.terms.nodes import (
    Term,
    substitute,
    symbol,
    variables,
)
from space.frontend.terms.operations import build, operation
from space.frontend.terms.promotion import WIDEN
from space.frontend.tracing.array import Array, ArrayScalar
from space.frontend.tracing.dispatch import implements
from space.frontend.tracing.extents import ONE, ZERO, Size, product
from space.frontend.tracing.gathering import gathered
from space.frontend.tracing.graph import Refusal, View, active, axes, axis_names
from space.frontend.tracing.operands import as_array, as_view, cast, chosen, combine, stored
from space.frontend.tracing.scalar import as_size, look


@implements("[]")
def read(array: Array, key: Any) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    if any(map(_is_array, items)):
        return _read_at_arrays(array, items)
    indices: list[Term] = []
    shape: list[Size] = []
    for item in _one_for_each_axis(items, array):
        if item is None:
            shape.append(ONE)
        elif isinstance(item, slice):
            start, step, length = slice_range(item, array.sizes[len(indices)])
            indices.append(build("a + n * i", a=start.term, n=step, i=axes(len(shape) + 1)[-1]))
            shape.append(length)
        else:
            indices.append(_position(as_size(item), array.sizes[len(indices)]).term)
    result = array.viewed(indices, tuple(shape))
    return result if shape or any(item is Ellipsis for item in items) else Array.of(result.value)


def _read_at_arrays(array: Array, items: tuple[Any, ...]) -> Array:
    """The arrays' axes stand where they do if they and the integers are adjacent, else first."""
    keys, basic, axis, place = {}, [], 0, None
    for item in _one_for_each_axis(items, array):
        if place is None and not _is_range(item):
            place = axis
        if _is_array(item):
            keys[axis], item = item, slice(None)
        basic.append(item)
        axis += _is_range(item)
    picks = [n for n, item in enumerate(items) if not _is_range(item)]
    is_adjacent = picks[-1] - picks[0] < len(picks)
    result = gathered(read(array, tuple(basic)), keys, place if place and is_adjacent else 0)
    if all(isinstance(key, ArrayScalar) for key in keys.values()) and (
        result.ndim or any(item is Ellipsis for item in items)
    ):
        return array.twin(result.value)  # an integer scalar gives a view
    return result


def _is_array(item: Any) -> bool:
    return isinstance(item, Array | np.ndarray | list)


def _is_range(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


@implements("[]=")
def write(array: Array, key: Any, value: Any) -> None:
    dtype = array.dtype
    if isinstance(key, np.ndarray | Array) and key.dtype == bool and not as_array(value).ndim:
        mask = as_array(key)
        for own, other in zip(mask.sizes, array.sizes, strict=False):
            if own.value != other.value:
                raise Refusal(f"A mask of {own.value} does not match an axis of {other.value}.")
            active().equate(own, other)
        mask = mask[(..., *[None] * (array.ndim - mask.ndim))]
        views = [as_view(value, dtype), array.value, mask.value]
        assign(array, combine("where", dtype.name, "a if c else b", views))
        return
    items = key if isinstance(key, tuple) else (key,)
    if any(map(_is_array, items)):
        raise Refusal(
            "Assigning through an array of indices cannot be traced. Choose values with np.where, "
            "or write a loop under @autotune.kernel."
        )
    target = read(array, items if any(item is Ellipsis for item in items) else (*items, ...))
    # `x[1:] += y` ends by assigning a view to itself.
    if isinstance(value, Array) and value.memory is target.memory and value.value == target.value:
        return
    source = Array.of(as_view(value, dtype))
    while source.ndim > target.ndim:
        source = source.squeeze(0)
    assign(target, source.value)


@implements("out=")
def write_result(out: Any, result: Array) -> Array:
    (target,) = out if isinstance(out, tuple) else (out,)
    if not isinstance(target, Array):
        raise Refusal(
            "A traced value is written into an array that is not traced. Write a = a + b in place "
            "of a += b, or make the array with np.zeros_like or np.empty_like."
        )
    narrows = WIDEN.get() and {result.dtype.kind, target.dtype.kind} <= {"i", "u"}
    if not (narrows or np.can_cast(result.dtype, target.dtype, "same_kind")):
        raise Refusal(
            f"A result of {result.dtype} cannot be written into an array of {target.dtype}. "
            "Write a = a + b in place of a += b, or cast with .astype."
        )
    assign(target, cast(result.value, target.dtype.name))
    return target


def assign(target: Array, value: View) -> None:
    """Give the memory new contents: `value` where the target lies, and elsewhere the old."""
    if target.is_scalar or not target.is_writable:
        raise Refusal(
            "A scalar, a broadcast, a diagonal, a .real or a captured array cannot be written. "
            "Write to a .copy(), or make a captured array a parameter."
        )
    graph, memory = active(), target.memory
    value = graph.broadcast_to(stored(value, target.type).as_type(memory.type), target.sizes)
    old = Array(memory, axes(len(memory.shape)), memory.shape).value
    if graph.is_empty(target.sizes):
        graph.pin(product(target.sizes))
        return
    own, tests = _locate(target)
    new = value.at([own.get(axis, ZERO.term) for axis in axes(target.ndim)], old.shape)
    if tests:
        new = chosen("assigned", tests, new, old)
    for twin in memory.twins:
        twin.contents = None
    memory.contents = new


def slice_range(item: slice, size: Size) -> tuple[Size, int, Size]:
    """The first index, the step and the length."""
    step = 1 if item.step is None else int(look(item.step))
    if not step:
        raise Refusal("The step of a slice cannot be 0.")
    ends = [None if end is None else as_size(end) for end in (item.start, item.stop)]
    defaults = (ZERO, size) if step > 0 else (size - 1, Size.of(-1))
    graph = active()
    start, stop = (
        default if end is None else end if graph.is_ordered(0, end) else size + end
        for end, default in zip(ends, defaults, strict=True)
    )
    length = ((stop - start if step > 0 else start - stop) + (abs(step) - 1)) // abs(step)
    least, greatest = defaults if step > 0 else defaults[::-1]
    ends_fit = all(graph.is_ordered(least, end, greatest) for end in (start, stop))
    if ends_fit and graph.is_ordered(0, length):
        return start, step, length
    first, last = (None if end is None else end.value for end in ends)
    taken = range(size.value)[first:last:step]
    graph.pin(size, start, stop)  # NumPy has moved an end inside the axis
    return Size.of(taken.start), step, Size.of(len(taken))


def _position(index: Size, size: Size) -> Size:
    position = index if active().is_ordered(0, index) else size + index
    if not active().is_ordered(0, position, size - 1):
        raise Refusal(f"The index {index.value} is outside an axis of length {size.value}.")
    return position


def _one_for_each_axis(items: tuple[Any, ...], array: Array) -> list[Any]:
    """The items with the ellipsis written out. Each None stays."""
    for item in items:
        is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
        if not (is_integer or _is_range(item) or _is_array(item)):
            raise Refusal(
                f"Indexing with a {item.__class__.__name__} cannot be traced. Index with integers, "
                "arrays of them, slices, None and ..., and choose values with np.where."
            )
    dots = [n for n, item in enumerate(items) if item is Ellipsis]
    spare = array.ndim - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(dots) > 1:
        raise Refusal(f"There are too many indices for an array of rank {array.ndim}.")
    place = dots[0] if dots else len(items)
    return [*items[:place], *[slice(None)] * spare, *items[place + 1 :]]


def _locate(target: Array) -> tuple[dict[Term, Term], list[Term]]:
    """A view's axes in terms of its memory's, and the tests of whether an element is in it."""
    sizes, shape = dict(zip(axes(target.ndim), target.sizes, strict=True)), target.memory.shape
    own, tests = dict[Term, Term](), list[Term]()
    for outer, index, whole in zip(axes(len(shape)), target.subscripts, shape, strict=True):
        names = variables(index).intersection(axis_names(target.ndim))
        if not names:
            tests.append(operation("eq", outer, index))
            continue
        (axis,) = map(symbol, names)
        step, start = coefficients(index)[axis], substitute(index, dict.fromkeys(names, ZERO.term))
        distance = simplify(build("s * (i - a)", s=step // abs(step), i=outer, a=start))
        own[axis] = build("d // n", d=distance, n=abs(step))
        if abs(step) > 1:
            tests.append(build("d % n == 0", d=distance, n=abs(step)))
        if abs(step) > 1 or sizes[axis] != whole:
            tests.append(build("0 <= d <= n", d=distance, n=((sizes[axis] - 1) * abs(step)).term))
    return own, tests

"""What a loop can run over. A tuple is unrolled, and `Items` stay a loop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce, wraps
from typing import Any, TypeVar

from space.errors import InputError
from space.frontend.loops.recorder import Recorder
from space.frontend.loops.stores import ForLoop
from space.frontend.loops.views import ArrayRef, subscript
from space.frontend.terms.nodes import Term, position, reads
from space.ir.index import Index, constant, minimum

T = TypeVar("T")
MOST_UNROLLED = 10_000


def static(items: Iterable[T]) -> Iterable[T]:
    """In a kernel, a loop over `static(range(n))` is unrolled before anything is compiled."""
    return items


@dataclass(frozen=True)
class Items:
    """`at(i)` for each i in `range(start, stop)`."""

    start: Index
    stop: Index
    at: Callable[[Index], Any]


class List(tuple[Any, ...]):
    """A list, which a kernel cannot change. It equals no tuple, and is no index of several axes."""


class Borrowed(List):
    """A list from outside the function. A result cannot be it, since a result is built anew."""


def like(container: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A list, a tuple or a named tuple, as the container is."""
    if isinstance(container, List):
        return (Borrowed if isinstance(container, Borrowed) else List)(items)
    return getattr(container, "_make", tuple)(items)


@dataclass
class OneShot:
    """What `zip`, `enumerate` and `reversed` give: an iterator, which one pass exhausts."""

    items: Items | tuple[Any, ...]
    loops: tuple[ForLoop, ...]  # in whose body it was made
    is_spent: bool = False


def consumed(recorder: Recorder, value: Any) -> Any:
    """What a pass over the value meets."""
    if not isinstance(value, OneShot):
        return value
    if value.is_spent or value.loops != recorder.context.loops:
        raise InputError(
            "An iterator is used a second time here, and Python would find it empty. "
            "Call zip, enumerate or reversed again."
        )
    value.is_spent = True
    return value.items


def _iterator(make: Callable[..., Any]) -> Callable[..., OneShot]:
    @wraps(make)
    def iterator(recorder: Recorder, *args: Any, **named: Any) -> OneShot:
        items = make(recorder, *[consumed(recorder, arg) for arg in args], **named)
        return OneShot(items, recorder.context.loops)

    return iterator


def items_of(recorder: Recorder, value: Any) -> Items:
    if isinstance(value, ArrayRef) and value.axes:
        return Items(constant(0), value.shape[0], lambda i: subscript(recorder, value, [i]).value)
    if not isinstance(value, Items):
        raise InputError("A loop runs over a range, an array or a tuple, or a zip of like ones.")
    return value


def _range(recorder: Recorder, *args: Term) -> Items:
    if not 1 <= len(args) <= 3:
        raise InputError("range takes one to three arguments.")
    ends = [recorder.index(arg) for arg in args]
    start, stop = ends[:2] if len(ends) > 1 else (constant(0), ends[0])
    step = recorder.constant(ends[2]) if len(ends) == 3 else 1
    if step == 1:
        return Items(start, stop, position)
    if step == 0:
        raise InputError("The step of a range cannot be 0.")
    length = stop - start if step > 0 else start - stop
    count = (length + (abs(step) - 1)) // abs(step)
    return Items(constant(0), count, lambda n: position(start + n * step))


@_iterator
def _reversed(recorder: Recorder, value: Any) -> Any:
    if isinstance(value, tuple):
        return value[::-1]
    items = items_of(recorder, value)
    return Items(constant(0), items.stop - items.start, lambda n: items.at(items.stop - 1 - n))


@_iterator
def _enumerate(recorder: Recorder, value: Any, start: Term | None = None) -> Any:
    first = constant(0) if start is None else recorder.index(start)
    if isinstance(value, tuple):
        return tuple((position(first + n), item) for n, item in enumerate(value))
    items = items_of(recorder, value)
    return Items(
        items.start, items.stop, lambda i: (position(i - items.start + first), items.at(i))
    )


@_iterator
def _zip(recorder: Recorder, *values: Any) -> Any:
    if all(isinstance(value, tuple) for value in values):
        return tuple(zip(*values, strict=False))
    every = [items_of(recorder, value) for value in values]
    count = reduce(minimum, [items.stop - items.start for items in every])
    return Items(constant(0), count, lambda n: tuple(each.at(each.start + n) for each in every))


def _static(recorder: Recorder, items: Any) -> Any:
    if isinstance(items, OneShot):
        return _iterator(_static)(recorder, items)
    if isinstance(items, tuple):
        return items
    items = items_of(recorder, items)
    count = recorder.constant(items.stop - items.start)
    if count > MOST_UNROLLED:
        raise InputError(f"static unrolls up to {MOST_UNROLLED} iterations, not {count}.")
    unrolled = tuple(items.at(items.start + n) for n in range(count))
    if _has_element(unrolled):  # it would be read now, and Python reads it as the loop gets there
        raise InputError("static unrolls a range or a tuple. Index the array inside the loop.")
    return unrolled


def _has_element(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_has_element, value))
    return isinstance(value, Term) and bool(reads(value))


SEQUENCES: dict[Any, Callable[..., Any]] = {
    range: _range,
    reversed: _reversed,
    enumerate: _enumerate,
    zip: _zip,
    static: _static,
}

"""A result or an exception, taken apart into numbers and arrays, and put together by Python."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import numpy as np

from space.errors import InputError
from space.frontend.loops.sequences import Borrowed, List, like
from space.frontend.programs.code import Body, Exit, If, View
from space.frontend.programs.complexes import Complex
from space.frontend.programs.expressions import usable
from space.frontend.programs.joins import Maybe
from space.frontend.programs.lists import Growing
from space.frontend.programs.values import Closure, Items, Text, settled
from space.frontend.programs.writer import Ended, Writer
from space.frontend.terms.nodes import Number, Term
from space.frontend.terms.promotion import PYTHON_TYPES
from space.ir.types import fits

Build = Callable[[Iterator[Any]], Any]  # takes as many objects as its value has parts


def leave(w: Writer, value: Any, error: type[BaseException] | None = None) -> NoReturn:
    """Return the value, or raise the error with it as its arguments."""
    value = settled(w, value, "result")
    if (maybe := _first_maybe(value)) is not None:
        bodies: tuple[Body, Body] = [], []
        w.emit(If(maybe.present, *bodies))
        for body, option in zip(bodies, (maybe.value, None), strict=True):
            with suppress(Ended), w.inside(body):
                leave(w, _replaced(value, maybe, option), error)
        raise Ended
    _require_new_lists(value)
    parts: list[Term | View] = []
    build = _builder(value, parts)
    # An array that has two names is one object.
    firsts = [parts.index(x) if isinstance(x, View) else n for n, x in enumerate(parts)]
    has_repeats = len({*firsts}) < len(firsts)

    def finish(*objects: Any) -> Any:
        if has_repeats:
            objects = tuple(objects[n] for n in firsts)
        if error:
            raise error(*build(iter(objects)))
        return build(iter(objects))

    # A short call would spend longer in `finish` than in its own code.
    direct = PYTHON_TYPES[value.type] if isinstance(value, Term) and value.weak and parts else None
    w.emit(Exit(tuple(parts), direct or finish, fails=error))
    raise Ended


def _require_new_lists(value: Any) -> None:
    """Each list in a result is built anew, so it can have no other name."""
    lists = list(_lists(value))
    origins = {each.origin for each in lists if hasattr(each, "origin")}
    if any(isinstance(each, Borrowed) for each in lists) or len(lists) > max(len(origins), 1):
        raise InputError("Compiled code cannot return a list that may have another name. Copy it.")


def _lists(value: Any) -> Iterator[Any]:
    if isinstance(value, List | Growing):
        yield value
    for item in value if isinstance(value, tuple) else ():
        yield from _lists(item)


def _first_maybe(value: Any) -> Maybe | None:
    if isinstance(value, tuple):
        return next(filter(None, map(_first_maybe, value)), None)
    return value if isinstance(value, Maybe) else None


def _replaced(value: Any, old: Maybe, new: Any) -> Any:
    if isinstance(value, tuple):
        return like(value, [_replaced(item, old, new) for item in value])
    return new if value is old else value


def _builder(value: Any, parts: list[Term | View]) -> Build:
    match value:
        case Number(constant, "int64", True) if not fits(constant, "int64"):
            return lambda _: constant
        case Complex(real, imag):
            parts += (real, imag)
            kind = complex if value.weak else np.dtype(value.type).type
            return lambda objects: kind(complex(next(objects), next(objects)))
        case tuple():
            make = list if isinstance(value, List) else getattr(value, "_make", tuple)
            items = [_builder(item, parts) for item in value]
            return lambda objects: make([item(objects) for item in items])
        case Text(form, values):
            inner = _builder(values, parts)
            return lambda objects: form.format(*inner(objects))
        case Growing(_, _, columns, has_tuples):
            parts += [view for view, _ in columns]

            def build(objects: Iterator[Any]) -> Any:
                found = [
                    next(objects).tolist() if weak else list(next(objects)) for _, weak in columns
                ]
                return list(zip(*found, strict=True)) if has_tuples else found[0]

            return build
    if isinstance(value, Term | View):
        parts.append(value)
        if isinstance(value, Term) and value.weak:
            python = PYTHON_TYPES[value.type]
            return lambda objects: python(next(objects))
        return next
    if isinstance(value, Items | Closure | Maybe | slice | partial):
        raise InputError("Compiled code returns numbers, arrays, constants, tuples and lists.")
    usable("The result", value)
    return lambda _: value

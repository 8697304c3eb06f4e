"""Where paths meet: a value that differs between them gets variables, which each path assigns."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from space.frontend.loops.expressions import Unusable
from space.frontend.loops.sequences import List, like
from space.frontend.programs import numbers
from space.frontend.programs.code import (
    LAYOUTS,
    ONE,
    Assign,
    Bind,
    Block,
    Body,
    Jump,
    Memory,
    View,
)
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.writer import Ended, Writer
from space.frontend.terms.nodes import FALSE, TRUE, Number, Position, Read, Term
from space.ir.index import Index, variable

UNBOUND = Unusable("it has no value yet")
REFUSED = Unusable("it comes from a statement that cannot be compiled")


@dataclass(frozen=True)
class Maybe:
    """`value` if `present`, and otherwise `absent`, which is None or UNBOUND."""

    present: Term
    value: Any
    absent: Any


class Misfit(Exception):
    """A value that the variables made for it cannot hold."""


class Join:
    """Each path that arrives has ended, so more can be added to its body."""

    def __init__(self, w: Writer) -> None:
        self.w, self.paths = w, list[tuple[Body, Mapping[str, Any]]]()
        self.label = w.fresh("end")

    def arrive(self, values: Mapping[str, Any]) -> None:
        self.paths.append((self.w.body, dict(values)))

    def finish(self, live: Container[str] | None = None) -> dict[str, Any]:
        if not self.paths:
            raise Ended
        merged = {}
        for name in dict.fromkeys(name for _, values in self.paths for name in values):
            if live is not None and name not in live:
                continue
            options = [values.get(name, UNBOUND) for _, values in self.paths]
            merged[name] = holder(self.w, name, options)
            for (body, _), value in zip(self.paths, options, strict=True):
                with self.w.inside(body):
                    move(self.w, merged[name], value)
        return merged

    def close(self, body: Body, live: Container[str] | None = None) -> dict[str, Any]:
        """Write `body`, in which the paths lie, so that each goes on after it."""
        try:
            return self.finish(live)
        finally:
            for path, _ in self.paths:
                path.append(Jump(self.label))
            self.w.emit(Block(self.label, body))


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, Scalar) and isinstance(other, Scalar):
        return one == other and one.weak == other.weak
    if isinstance(one, View | str) and type(one) is type(other):
        return bool(one == other)
    return one is other


def holder(w: Writer, name: str, values: Sequence[Any], loop: int | None = None) -> Any:
    """A value whose variables can hold any of these.

    At the head of a `loop`, which is a number below all that are made in it, even one value
    gets variables.
    """
    first = values[0]
    is_constant = not isinstance(first, Scalar | View | tuple | Maybe)
    if (loop is None or is_constant) and all(is_same(first, each) for each in values):
        return first
    for absent in (UNBOUND, None):
        unwrapped = [x.value if isinstance(x, Maybe) and x.absent is absent else x for x in values]
        if any(x is absent or x is not y for x, y in zip(unwrapped, values, strict=True)):
            rest = holder(w, name, [x for x in unwrapped if x is not absent], loop)
            present = w.cell("present", "bool", weak=True, is_final=loop is None)
            return rest if isinstance(rest, Unusable) else Maybe(present, rest, absent)
    if unusable := [each for each in values if isinstance(each, Unusable)]:
        return unusable[0]
    if all(isinstance(each, Scalar) for each in values):
        type, weak = numbers.common(*values)
        cells = [part for part in numbers.parts(first) if isinstance(part, Read)]
        is_cell = cells and not any(cell.tensor.is_final for cell in cells)
        if loop is not None and is_cell and (first.type, first.weak) == (type, weak):
            return first  # of an outer loop
        return numbers.placeholder(w, type, weak, loop is None, name)
    if all(isinstance(x, View) and (x.type, len(x.shape)) == _kind(first) for x in values):
        return _array_holder(w, name, values, loop)
    if isinstance(first, tuple) and all(_is_like(first, each) for each in values):
        items = [holder(w, name, column, loop) for column in zip(*values, strict=True)]
        return next((each for each in items if isinstance(each, Unusable)), like(first, items))
    return Unusable(f"its type depends on the path through line {w.place.line}")


def _kind(value: Any) -> tuple[str, int] | None:
    return (value.type, len(value.shape)) if isinstance(value, View) else None


def _is_like(one: tuple[Any, ...], other: Any) -> bool:
    are_lists = isinstance(one, List) and isinstance(other, List)
    return (are_lists or type(one) is type(other)) and len(one) == len(other)


def _array_holder(w: Writer, name: str, views: Sequence[View], loop: int | None) -> View:
    name, shape = w.fresh(name), list[Index]()
    for first, *others in zip(*[view.reals.shape for view in views], strict=True):
        # After a branch, it may be a variable that only one path has assigned.
        is_everywhere = loop is not None or first.variables() <= w.bounds.values.keys()
        if not all(first == x or (is_everywhere and w.bounds.equal(first, x)) for x in others):
            w.bounds.declare(extent := f"{name}.{len(shape)}", Index(), None)
            first = variable(extent)
        shape.append(first)
    memory = Memory(
        name,
        views[0].memory.type,
        tuple(map(Position, shape or [ONE])),
        layout=max([view.layout for view in views], key=LAYOUTS.index),
        roots=frozenset(root for view in views for root in _roots(view, loop)),
    )
    return View.of(memory, views[0].is_complex, len(views[0].shape))


def _roots(view: View, loop: int | None) -> set[int]:
    """What earlier iterations allocated counts as one root, apart from this iteration's."""
    return {root if loop is None else min(root, loop) for root in view.memory.roots}


def move(w: Writer, target: Any, value: Any, loop: int | None = None) -> None:
    """Assign a value to its holder."""
    if isinstance(target, Unusable) and target is not UNBOUND:
        return
    if is_same(target, value):
        return
    if isinstance(target, Maybe):
        is_maybe = isinstance(value, Maybe) and value.absent is target.absent
        present = value.present if is_maybe else FALSE if value is target.absent else TRUE
        move(w, target.present, present)
        if value is not target.absent:
            move(w, target.value, value.value if is_maybe else value, loop)
    elif isinstance(target, Scalar) and isinstance(value, Scalar):
        if loop is not None and numbers.common(target, value) != (target.type, target.weak):
            raise Misfit
        converted = numbers.parts(numbers.convert(value, target.type))
        for cell, part in zip(numbers.parts(target), converted, strict=True):
            assert isinstance(cell, Read)
            w.emit(Assign(cell.tensor.name, part))
    elif isinstance(target, View) and _kind(target) == _kind(value):
        _move_array(w, target, value, loop)
    elif isinstance(target, tuple) and _is_like(target, value):
        for pair in zip(target, value, strict=True):
            move(w, *pair, loop)
    else:
        raise Misfit


def _move_array(w: Writer, target: View, value: View, loop: int | None) -> None:
    memory = target.memory
    is_looser = LAYOUTS.index(value.layout) > LAYOUTS.index(memory.layout)
    if loop is not None and (is_looser or not _roots(value, loop) <= memory.roots):
        raise Misfit
    for n, (own, given) in enumerate(zip(target.shape, value.shape, strict=True)):
        if own.name and own.name == f"{memory.name}.{n}":
            w.emit(Assign(own.name, Position(given)))
        elif not w.bounds.equal(own, given):
            raise Misfit
    w.emit(Bind(memory, value.reals))


def snapshot(w: Writer, value: Any) -> Any:
    """A copy that shares no variable with the value, for moves that happen all at once."""
    if isinstance(value, tuple):
        return like(value, [snapshot(w, item) for item in value])
    if isinstance(value, Maybe):
        return Maybe(snapshot(w, value.present), snapshot(w, value.value), value.absent)
    if isinstance(value, View):
        shape = tuple(Position(_copied(w, extent)) for extent in value.reals.shape or (ONE,))
        memory = replace(value.memory, name=w.fresh("next"), shape=shape, layout=value.layout)
        w.emit(Bind(memory, value.reals))
        return View.of(memory, value.is_complex, len(value.shape))
    if isinstance(value, Scalar) and not isinstance(value, Number):
        copy = numbers.placeholder(w, value.type, value.weak, name="next")
        move(w, copy, value)
        return copy
    return value


def _copied(w: Writer, extent: Index) -> Index:
    if extent.variables() <= w.bounds.values.keys():
        return extent
    w.emit(Assign(name := w.fresh("n"), Position(extent)))
    w.bounds.declare(name, extent, extent)
    return variable(name)


def memories(value: Any) -> list[Memory]:
    if isinstance(value, tuple):
        return [memory for item in value for memory in memories(item)]
    if isinstance(value, Maybe):
        return memories(value.value)
    return [value.memory] if isinstance(value, View) else []

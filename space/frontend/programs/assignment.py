"""`target[...] = value`, as NumPy does it: as if the value were computed before any is written."""

from dataclasses import replace

from space.frontend.programs.arrays import (
    Array,
    allocate,
    copied,
    filling,
    repeated,
    scalar,
    store,
    stretched,
)
from space.frontend.programs.code import (
    Body,
    For,
    If,
    Memory,
    Overlap,
    Store,
    View,
    accesses,
)
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.joins import Join
from space.frontend.programs.numbers import stored
from space.frontend.programs.writer import Writer
from space.frontend.terms.nodes import Read
from space.ir.index import Index, variable


def assign(w: Writer, target: View, value: Array | Scalar) -> None:
    if not isinstance(value, Array) or not value.shape:
        if not target.shape:
            return store(w, target, (), scalar(w, value))
        value = repeated(w, stored(w, scalar(w, value), target.type), target.shape)
    source = stretched(w, value, target.shape)
    w.stretched = []
    loops = filling(w, target, source)
    hazards = _hazards(w, target, loops)
    # What is broadcast is smaller than the result, so it costs less to copy.
    if small := [view for view in w.stretched if view.memory in hazards]:
        w.copies = {view: copied(w, view, "old") for view in dict.fromkeys(small)}
        try:
            loops = filling(w, target, source)
        finally:
            w.copies = {}
        hazards = _hazards(w, target, loops)
    if not hazards:
        return w.emit(*free(loops))
    if target.memory in hazards:
        return w.emit(*free(filling(w, target, copied(w, source, "new"))))
    return _assign_if_apart(w, target, source, hazards)


def free(loops: Body) -> Body:
    match loops:
        case [For() as loop]:
            return [replace(loop, body=free(loop.body), kind="free")]
    return loops


def _assign_if_apart(w: Writer, target: View, source: Array, others: list[Memory]) -> None:
    """For arrays that a loop swaps, or the like. The same loops write either place."""
    flag = w.cell("overlaps", "bool")
    w.emit(Overlap(flag.tensor.name, tuple((target, View.of(each)) for each in others)))
    join, then, otherwise = Join(w), Body(), Body()
    with w.inside(then):
        join.arrive({"new": allocate(w, "new", target.type, target.shape)})
    with w.inside(otherwise):
        join.arrive({"new": target})
    written = join.finish()["new"]
    w.emit(If(flag, then, otherwise), *free(filling(w, written, source)))
    w.emit(If(flag, free(filling(w, target, written)), []))


def _hazards(w: Writer, target: View, loops: Body) -> list[Memory]:
    """The memories in which the loops may read what another iteration writes."""
    roots, shape = target.memory.roots, target.reals.shape
    names = [w.fresh("other") for _ in shape]
    for name, extent in zip(names, shape, strict=True):
        w.bounds.declare(name, Index(), extent - 1)
    anywhere = target.reals.read(list(map(variable, names))).indices
    touched = accesses(loops)
    own = _own(loops)[: len(target.subscripts)]

    def is_safe(read: Read) -> bool:
        if read.tensor is not target.memory:
            return False
        if read.indices[: len(own)] == own:
            return True
        gaps = [one - other for one, other in zip(anywhere, read.indices, strict=True)]
        return any(w.bounds.holds(gap - 1) or w.bounds.holds(-gap - 1) for gap in gaps)

    shared = [
        (read, read.tensor)
        for read in touched
        if isinstance(read.tensor, Memory) and read.tensor.roots & roots
    ]
    return list(dict.fromkeys(memory for read, memory in shared if not is_safe(read)))


def _own(loops: Body) -> tuple[Index, ...]:
    """The subscripts of the element that an iteration writes."""
    last = loops[-1]
    if isinstance(last, For):
        return _own(last.body)
    assert isinstance(last, Store)
    return last.target.indices

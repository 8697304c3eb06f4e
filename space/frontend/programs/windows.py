"""A region's operands: the part of each array that it touches, wherever outer loops put that.

In `for t in ...: for i in range(n): y[t, i] = x[t + i]`, the inner loop gets the row `y[t]` and the
window `x[t : t + n]`, so that one kernel serves every t.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from space.frontend.programs.code import ONE, For, Memory, Shape, View, axis
from space.frontend.terms.nodes import Position, Read
from space.ir.index import Index, Piece, atom_variables, maximum, minimum, piece, variable

Loops = Sequence[For]


@dataclass(frozen=True)
class OperandWindow:
    memory: Memory  # as the region knows it
    view: View
    origin: tuple[Index | None, ...]  # in the whole array, and None for an axis that is dropped
    conditions: Shape  # under which it lies inside that

    def read(self, whole: Read) -> Read:
        pairs = zip(whole.indices, self.origin, strict=True)
        indices = [index - start for index, start in pairs if start is not None]
        return Read(self.memory, tuple(map(Position, indices or [Index()])), whole.weak)


def extreme(index: Index, loops: Loops, is_upper: bool) -> Index:
    """A bound of the index over these loops."""
    for loop in reversed(loops):
        for atom, c in index.terms:
            if loop.name not in atom_variables(atom):
                continue
            is_high = (c > 0) == is_upper
            if not isinstance(atom, Piece):
                end = loop.stop - 1 if is_high else loop.start
            elif atom.op == "%":
                end = atom.right - 1 if is_high else Index()
            else:  # the others never fall as an operand rises
                left, right = (extreme(side, [loop], is_high) for side in (atom.left, atom.right))
                end = piece(atom.op, left, right)
            index += (end - Index(((atom, 1),))) * c
    return index


def windows(
    placed: Sequence[tuple[Read, Loops]], moving: set[str], inner: set[str]
) -> dict[Read, OperandWindow] | None:
    """For each access. Those to one array that outer loops move alike share a window."""
    groups: dict[tuple[object, Shape], list[tuple[Read, Loops]]] = {}
    for read, loops in placed:
        offsets = tuple(
            Index(tuple(term for term in index.terms if atom_variables(term[0]) & moving))
            for index in read.indices
        )
        if any(offset.variables() & inner for offset in offsets):
            return None
        groups.setdefault((read.tensor, offsets), []).append((read, loops))
    found: dict[Read, OperandWindow] = {}
    for (_, offsets), group in groups.items():
        if (window := _window(group, offsets, moving, inner)) is None:
            return None
        found |= {read: window for read, _ in group}
    return found


def _window(
    group: Sequence[tuple[Read, Loops]], offsets: Shape, moving: set[str], inner: set[str]
) -> OperandWindow | None:
    whole = group[0][0].tensor
    assert isinstance(whole, Memory)
    origin, subscripts, shape = list[Index | None](), list[Index](), list[Index]()
    conditions: list[Index] = []
    for n, (offset, extent) in enumerate(zip(offsets, whole.extents, strict=True)):
        indices = {read.indices[n] for read, _ in group}
        if len(indices) == 1 and not (only := indices.pop()).variables() & inner:
            conditions += [only, extent - 1 - only]
            origin.append(None)
            subscripts.append(only)
            continue
        start = Index()
        if offset.terms:
            low, high = (
                reduce(
                    pick, {extreme(x.indices[n] - offset, loops, upper): 0 for x, loops in group}
                )
                for pick, upper in ((minimum, False), (maximum, True))
            )
            if (low.variables() | high.variables()) & (inner | moving):
                return None
            start = offset + low
            conditions += [start, extent - 1 - offset - high, high - low]
            extent = high - low + 1
        origin.append(start)
        subscripts.append(start + variable(axis(len(shape))))
        shape.append(extent)
    view = View(whole, tuple(subscripts), tuple(shape or [ONE]))
    memory = replace(whole, shape=tuple(map(Position, view.shape)))
    return OperandWindow(
        memory, view, tuple(origin), tuple(c for c in conditions if c.terms or c.const < 0)
    )

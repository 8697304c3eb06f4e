"""Recognises a program that is one sum of products of whole arrays, however it was written."""

from dataclasses import dataclass
from string import ascii_letters

import numpy as np

from space.ir.expr import Const, Expr, Load, Op
from space.ir.index import Index, variable
from space.ir.program import Program, Stage

MOST_FACTORS = 8


@dataclass(frozen=True)
class LabelledTensor:
    """An argument with a letter for each axis, as in `einsum`. Axes of one element have none."""

    tensor: str
    letters: str


@dataclass(frozen=True)
class Product:
    """The result is the product of the factors, summed over the letters that it lacks."""

    factors: tuple[LabelledTensor, ...]
    result: LabelledTensor

    @property
    def summed(self) -> set[str]:
        return {a for factor in self.factors for a in factor.letters} - set(self.result.letters)


def find_product(program: Program) -> Product | None:
    if program.time or len(program.outputs) != 1:
        return None
    reductions = [stage for stage in program.stages if stage.reduction]
    if [stage.reduction for stage in reductions] != ["add"]:
        return None
    (total,), output = reductions, program.outputs[0]
    axes = _axes_in_output(program, total)
    factors = _factors(program, total.body)
    long = {name: extent for name, extent in total.extents.items() if extent != 1}
    if axes is None or not factors or len(long) > len(ascii_letters):
        return None
    if any(factor.tensor not in program.inputs or factor.tensor == output for factor in factors):
        return None

    letters = dict(zip(long, ascii_letters, strict=False))
    terms = []
    for tensor, indices in [*[(f.tensor, f.indices) for f in factors], (output, axes)]:
        names = _whole_axes(indices, program.tensors[tensor].shape, long)
        if names is None:
            return None
        terms.append(LabelledTensor(tensor, "".join(letters[name] for name in names)))
    *read, result = terms
    moved = {letter for term in read for letter in term.letters}
    return Product(tuple(read), result) if moved == set(letters.values()) else None


def _axes_in_output(program: Program, total: Stage) -> tuple[Index, ...] | None:
    """The reduction's axis at each of the output's, if the output is it or a transpose of it."""
    last = next(stage for stage in program.stages if stage.tensor == program.outputs[0])
    if last is total:
        return total.element
    match _factors(program, last.body):
        case [Load(total.tensor, indices, last.body.type)]:
            long = {axis.name: axis.extent for axis in last.axes if axis.extent != 1}
            names = _whole_axes(indices, program.tensors[total.tensor].shape, long)
            if names is not None and sorted(names) == sorted(long):
                own = [variable(axis.name) for axis in total.axes if axis.extent != 1]
                renamed = dict(zip(names, own, strict=True))
                return tuple(renamed.get(axis.name, Index()) for axis in last.axes)
    return None


def _factors(program: Program, body: Expr) -> list[Load] | None:
    """The reads whose product this is, seen through the stages that have no reduction."""
    between = {
        stage.tensor: stage
        for stage in program.stages
        if not stage.reduction and stage.tensor not in program.arguments
    }
    found: list[Load] = []
    pending = [body]
    while pending and len(found) <= MOST_FACTORS:
        match node := pending.pop():
            case Load(tensor, indices, _, None) if tensor in between:
                pending.append(between[tensor].body_at(indices))
            case Load(border=None):
                found.append(node)
            case Op("cast", (Load(tensor, _, source, None) as load,), type) if (
                tensor in program.inputs and np.can_cast(source, type)
            ):
                found.append(load)
            case Op("mul", (Const(1), value) | (value, Const(1))):
                pending.append(value)
            case Op("add", (Const(0), value) | (value, Const(0))):
                pending.append(value)
            case Op("mul", (left, right)):
                pending += (right, left)
            case _:
                return None
    return None if pending else found


def _whole_axes(
    indices: tuple[Index, ...], shape: tuple[int, ...], extents: dict[str, int]
) -> list[str] | None:
    """The variable that runs over each axis of more than one element, if one does over each."""
    long = [(index.name or "", n) for index, n in zip(indices, shape, strict=True) if n != 1]
    return [name for name, _ in long] if all(extents.get(a) == n for a, n in long) else None

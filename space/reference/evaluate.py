"""Run a program with NumPy, stage by stage and a block at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from space.errors import BoundsError
from space.ir.expr import MATH, Const, Expr, IndexValue, Load, Op, Where, identity
from space.ir.program import Program, Stage
from space.ir.types import is_float
from space.reference.grid import (
    Array,
    Grid,
    blocks,
    gather,
    holds,
    index_values,
    shape_of,
    with_data,
)
from space.reference.pairs import declared, stored

SCALAR_ONLY = ("erf", "erfc")  # NumPy lacks them, so each element is a Python call
REDUCERS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **REDUCERS,
    **{
        name: getattr(np, name) for name in ("abs", "mod", "sqrt", "floor", "ceil", "trunc", "rint")
    },
    **{name: getattr(np, name) for name in MATH if name not in SCALAR_ONLY},
    **{name: np.frompyfunc(getattr(math, name), 1, 1) for name in SCALAR_ONLY},
    **{"sub": np.subtract, "neg": np.negative, "div": np.divide, "floordiv": np.floor_divide},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
    **{"shl": np.left_shift, "shr": np.right_shift},
    **{"select": np.where, "copysign": np.copysign},
    **dict.fromkeys(("cast", "round"), np.asarray),
}


def evaluate(program: Program, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs, in their own types. Floats are summed and multiplied up in float64."""
    tensors = {name: stored(inputs[name], program.tensors[name]) for name in program.inputs}
    with np.errstate(all="ignore"):
        for stage in program.unrolled():
            tensors[stage.tensor] = _run(stage, tensors)
            if stage.role == "check" and tensors[stage.tensor]:
                raise BoundsError(line=stage.line)
    return {name: declared(tensors[name], program.tensors[name]) for name in program.outputs}


def operate(name: str, type: str, args: Sequence[Array]) -> Array:
    """The value of an `Op` on arrays that broadcast."""
    if name == "bitcast":
        return np.asarray(args[0]).view(type)
    if name == "pow" and not is_float(type):
        # NumPy refuses a negative exponent. The true power, rounded to zero, is 0 or ±1.
        base, exponent = args
        power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
        return np.where((exponent < 0) & (np.abs(base) != 1), 0, power).astype(type)
    if name in MATH:
        args = [arg.astype(np.float64) for arg in args]
    return np.asarray(FUNCTIONS[name](*args)).astype(type, copy=False)


def _run(stage: Stage, tensors: Mapping[str, Array]) -> Array:
    type, rank = stage.body.type, len(stage.axes)
    shape = tuple(axis.extent for axis in stage.axes)
    if stage.reduction:
        wide = "float64" if is_float(type) else type
        result = np.full(shape, identity(stage.reduction, type).value, wide)
    else:
        result = np.empty(shape, type)
    for slices, grid in blocks({name: range(extent) for name, extent in stage.extents.items()}):
        values = np.broadcast_to(_value(stage.body, grid, tensors), shape_of(grid))
        if stage.reduction:
            reducer = REDUCERS[stage.reduction]
            part = reducer.reduce(values, tuple(range(rank, len(grid))), result.dtype)
            values = reducer(result[slices[:rank]], part)
        result[slices[:rank]] = values
    return result.astype(type, copy=False)


def _value(expr: Expr, grid: Grid, tensors: Mapping[str, Array]) -> Array:
    match expr:
        case Const(value, type):
            return np.asarray(value, type)
        case IndexValue(index, type):
            return np.asarray(index_values(index, grid)).astype(type)
        case Load(tensor):
            return gather(expr, grid, tensors[tensor], tensors[tensor].shape)
        case Where(conditions, then, otherwise):
            branches = _value(then, grid, tensors), _value(otherwise, grid, tensors)
            return np.where(holds(conditions, grid), *branches)
        case Op("gather", (Load() as load, *data)):
            indices = [_value(index, grid, tensors) for index in data]
            return _value(load, with_data(grid, load, indices), tensors)
        case Op(name, args, type):
            return operate(name, type, [_value(arg, grid, tensors) for arg in args])

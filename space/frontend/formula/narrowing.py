"""Type narrowing: 64-bit sums and indices that fit become int32, which has twice the lanes."""

import operator
from collections.abc import Collection
from dataclasses import replace
from itertools import product
from math import prod

from space.analysis.ranges import Interval, Ranges
from space.ir.expr import Const, Expr, IndexValue, Load, Op, Where, cast, identity, rewrite
from space.ir.program import Program, Stage
from space.ir.types import fits, is_float, limits

_NO_WINNER = identity("min", "int64")


def narrow_accumulators(program: Program, declared: Collection[str]) -> Program:
    """Narrow the sums and positions that have no declared type. Readers widen them again."""
    stages, tensors = [], dict(program.tensors)

    def widen(node: Expr) -> Expr:
        match node:
            case Load(tensor, _, type) if tensors[tensor].type != type:
                return cast(replace(node, type="int32"), type)
            case Op("cast", (Op("cast", (Load(tensor, _, "int32") as load,), wide),), type) if (
                program.tensors[tensor].type == wide
            ):
                return cast(load, type)
        return node

    for stage in program.stages:
        body = _narrow_indices(rewrite(stage.body, widen), Ranges.of(stage.domain))
        stage = replace(stage, body=body)
        if stage.tensor not in declared and _fits_int32(stage):
            stage = replace(stage, body=_narrow(stage.body))
            tensors[stage.tensor] = replace(tensors[stage.tensor], type="int32")
        stages.append(stage)
    return replace(program, tensors=tensors, stages=tuple(stages))


def _narrow_indices(body: Expr, ranges: Ranges) -> Expr:
    """Only AVX-512 turns vectors of int64 into floats."""

    def rule(node: Expr) -> Expr:
        match node:
            case Op("cast", (IndexValue(index, "int64"),), type) if is_float(type):
                if all(fits(end, "int32") for end in ranges.bounds(index)):
                    return cast(IndexValue(index, "int32"), type)
        return node

    return rewrite(body, rule)


def _fits_int32(stage: Stage) -> bool:
    if stage.body.type not in ("int64", "uint64"):
        return False
    ranges = Ranges.of(stage.domain)
    match stage.reduction, stage.body:
        case "add", body:
            count = prod(axis.extent for axis in stage.reduced)
            return all(fits(end * max(1, count), "int32") for end in value_range(body, ranges))
        case "min", Op("select", (_, IndexValue(position), loser)) if loser == _NO_WINNER:
            is_search = stage.is_search and stage.role == "lifted"
            return is_search and all(fits(end, "int32") for end in ranges.bounds(position))
    return False


def _narrow(expr: Expr) -> Expr:
    match expr:
        case Const(value):
            return identity("min", "int32") if expr == _NO_WINNER else Const(value, "int32")
        case IndexValue(index):
            return IndexValue(index, "int32")
        case Where(conditions, then, otherwise):
            return Where(conditions, _narrow(then), _narrow(otherwise))
        case Op("select", (condition, then, otherwise)):
            return Op("select", (condition, _narrow(then), _narrow(otherwise)), "int32")
        case Op("cast", (inner,)) if not is_float(inner.type):
            return cast(inner, "int32")
    return cast(expr, "int32")


def value_range(expr: Expr, ranges: Ranges) -> Interval:
    """The least and the greatest value of an integer or a bool."""
    least, greatest = map(int, limits(expr.type))
    ends = [least, greatest]
    match expr:
        case Const(value):
            ends = [int(value)]
        case IndexValue(index):
            ends = list(ranges.bounds(index))
        case Where(_, left, right) | Op("select", (_, left, right)):
            ends = [*value_range(left, ranges), *value_range(right, ranges)]
        case Op("cast", (inner,)) if not is_float(inner.type):
            ends = list(value_range(inner, ranges))
        case Op("min" | "max" as name, (left, right)):
            sides = value_range(left, ranges), value_range(right, ranges)
            ends = list(map(min if name == "min" else max, *sides))
        case Op("mod", (_, Const(int(divisor)))) if divisor > 0:
            ends = [0, divisor - 1]
        case Op("and", (_, Const(int(mask))) | (Const(int(mask)), _)) if mask >= 0:
            ends = [0, mask]
        case Op("shr", (inner, Const(int(bits)))) if 0 <= bits < 64:
            ends = [end >> bits for end in value_range(inner, ranges)]
        case Op("abs", (inner,)):
            ends = [0, *map(abs, value_range(inner, ranges))]
        case Op("add" | "sub" | "mul" as name, (left, right)):
            pairs = product(value_range(left, ranges), value_range(right, ranges))
            ends = [getattr(operator, name)(*pair) for pair in pairs]
    wraps = min(ends) < least or max(ends) > greatest
    return (least, greatest) if wraps else (min(ends), max(ends))

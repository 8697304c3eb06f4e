"""Finds the sums of narrow integer products that one instruction can do inside each lane."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from space.cpu import Cpu
from space.ir.expr import Const, Expr, Load, Op, cast, substitute
from space.ir.index import constant
from space.ir.loops import Buffer, For, Function, Stmt, Store, rewrite_statements
from space.ir.types import holds_all, size_of


def dot_products(function: Function, cpu: Cpu) -> Function:
    """Turn four byte products, or two 16-bit ones, into a dot product of two 32-bit words."""
    buffers = function.buffers

    def rule(stmt: Stmt) -> Stmt:
        match stmt:
            case For(
                name, start, stop, "dot", (Store(value=Op("add", (total, product))) as store,)
            ):
                count = stop.const - start.const
                if factors := _factors(product, count, cpu):
                    words = [_word(factor, name, start.const, buffers) for factor in factors]
                    op = "_".join(["dot", *[factor.type for factor in factors]])
                    return replace(store, value=Op(op, (total, *words), total.type))
        return stmt

    return replace(function, body=rewrite_statements(function.body, rule))


def _factors(product: Expr, count: int, cpu: Cpu) -> list[Expr] | None:
    """A product's two sides in the types that this CPU's instruction for `count` of them takes."""
    match product:
        case Op("mul", sides, "int32" | "uint32"):
            factors = [_narrowest(side) for side in sides]
        case _:
            return None
    if count == 4 and cpu.byte_dot and all(f.type in ("int8", "uint8") for f in factors):
        return factors
    if count == 2 and cpu.x86 and all(holds_all("int16", f.type) for f in factors):
        return [cast(factor, "int16") for factor in factors]
    return None


def _narrowest(value: Expr) -> Expr:
    """The value before the casts that only widen it."""
    match value:
        case Op("narrow", (stored,)):
            return stored
        case Op("cast", (narrow,), type) if holds_all(type, narrow.type):
            return _narrowest(narrow)
    return value


def _word(factor: Expr, loop: str, start: int, buffers: Mapping[str, Buffer]) -> Expr:
    """The factor's values in all iterations of the loop, side by side in an int32."""
    size = size_of(factor.type)
    values = [substitute(factor, {loop: constant(start + n)}) for n in range(4 // size)]
    match factor, values[0]:
        case Load(tensor, indices), Load() as first if (
            buffers[tensor].address(indices).stride(loop) == size
        ):
            return replace(first, type="int32")
    fields = [
        Op(
            "shl",
            (cast(cast(v, f"uint{8 * size}"), "int32"), Const(8 * size * n, "int32")),
            "int32",
        )
        for n, v in enumerate(values)
    ]
    return reduce(lambda low, high: Op("or", (low, high), "int32"), fields)

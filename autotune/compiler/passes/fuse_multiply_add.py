"""Fuses multiplies with adds, before any pass makes two copies of a line look different."""

from dataclasses import replace

from space.cpu import Cpu
from space.ir.expr import Expr, Op, rewrite
from space.ir.loops import Function, Stmt, Store, rewrite_statements
from space.ir.types import is_float


def fuse_multiply_add(function: Function, cpu: Cpu) -> Function:
    """Turn a * b + c into one rounding, within a line of the formula and never across two."""

    def rule(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Store):
            return stmt
        value = rewrite(stmt.value, _fused) if cpu.fma else stmt.value
        return replace(stmt, value=rewrite(value, _unwrapped))

    return replace(function, body=rewrite_statements(function.body, rule))


def _fused(expr: Expr) -> Expr:
    if not is_float(expr.type):
        return expr
    match expr:
        case Op("add", (c, Op("mul", (a, b)))) | Op("add", (Op("mul", (a, b)), c)):
            return Op("fma", (a, b, c), expr.type)
        case Op("sub", (c, Op("mul", (a, b)))):
            return Op("fma", (Op("neg", (a,), expr.type), b, c), expr.type)
        case Op("sub", (Op("mul", (a, b)), c)):
            return Op("fma", (a, b, Op("neg", (c,), expr.type)), expr.type)
    return expr


def _unwrapped(expr: Expr) -> Expr:
    return expr.args[0] if isinstance(expr, Op) and expr.name == "round" else expr

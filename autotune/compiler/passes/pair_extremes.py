"""Halves the cost of passing NaN on in an unrolled `min` or `max` reduction.

On x86 each step of one takes a comparison and an `or` beside the instruction itself. One
comparison can test two terms, so two steps on one accumulator become one with three operands.
"""

from dataclasses import replace

from space.cpu import Cpu
from space.ir.expr import Expr, Load, Op, is_float
from space.ir.loops import Alloc, Body, For, Function, Stmt, Store, rewrite_statements


def pair_extremes(function: Function, cpu: Cpu) -> Function:
    """Take the terms of a float min or max two at a time, with one test for NaN between them."""

    def rule(stmt: Stmt) -> Stmt:
        return replace(stmt, body=_paired(stmt.body)) if isinstance(stmt, For | Alloc) else stmt

    return replace(function, body=rewrite_statements(function.body, rule)) if cpu.x86 else function


def _paired(body: Body) -> Body:
    done: list[Stmt] = []
    waiting: dict[tuple[object, ...], tuple[int, Expr]] = {}  # among an unbroken run of updates
    for stmt in body:
        match stmt:
            case For(
                kind="vector",
                body=(Store(value=Op("min" | "max", (Load() as total, term)) as op) as store,),
            ) if (
                is_float(op.type)
                and (total.tensor, total.indices) == (store.tensor, store.indices)
                and any(index.stride(stmt.name) for index in total.indices)
                and not (waiting and next(iter(waiting))[0] != stmt.name)
            ):
                key = (stmt.name, stmt.stop, op.name, total)
                if key in waiting:
                    place, first = waiting.pop(key)
                    both = replace(store, value=replace(op, args=(total, first, term)))
                    done[place] = replace(stmt, body=(both,))
                    continue
                waiting[key] = (len(done), term)
            case _:
                waiting.clear()
        done.append(stmt)
    return tuple(done)

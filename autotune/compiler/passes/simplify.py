"""Removes what the loops' ranges already settle, and unrolls loops on request."""

from dataclasses import replace

from space.analysis.ranges import Ranges
from space.cpu import Cpu
from space.ir.expr import Const, Expr, IndexValue, Load, Op, Where
from space.ir.index import Index, constant, variable
from space.ir.loops import (
    BOUND_KINDS,
    Alloc,
    Barrier,
    Body,
    Check,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
)


def simplify(function: Function, cpu: Cpu) -> Function:
    """Drop loops of one iteration, tests that always go one way, and needless divisions."""
    return replace(function, body=simplified(function.body, Ranges()))


def unroll(function: Function, cpu: Cpu) -> Function:
    """Write out unrolled loops, which turns an edge's last guards into short vectors."""
    return replace(function, body=simplified(function.body, Ranges(), unrolling=True))


def simplified(body: Body, ranges: Ranges, unrolling: bool = False) -> Body:
    return tuple([new for stmt in body for new in _statement(stmt, ranges, unrolling)])


def _statement(stmt: Stmt, ranges: Ranges, unrolling: bool) -> Body:
    match stmt:
        case Store(tensor, indices, value, stream):
            indices = tuple(map(ranges.simplify, indices))
            return (Store(tensor, indices, _expression(value, ranges), stream),)
        case Prefetch(tensor, indices, is_far):
            return (Prefetch(tensor, tuple(map(ranges.simplify, indices)), is_far),)
        case Barrier() | Check():
            return (stmt,)
        case Alloc(buffer, body):
            body = simplified(body, ranges, unrolling)
            return (Alloc(buffer, body),) if body else ()
        case For():
            return _loop(stmt, ranges, unrolling)
        case Let(name, value, body):
            return (Let(name, _expression(value, ranges), simplified(body, ranges, unrolling)),)
        case If(conditions, then, otherwise):
            tests = _open_tests(conditions, ranges)
            if not tests:
                return simplified(otherwise if tests is None else then, ranges, unrolling)
            then = simplified(then, ranges.assume(tests), unrolling)
            otherwise = simplified(otherwise, ranges.deny(tests), unrolling) if otherwise else ()
            return (If(tests, then, otherwise),) if then or otherwise else ()


def _loop(loop: For, ranges: Ranges, unrolling: bool) -> Body:
    start, stop = ranges.simplify(loop.start), ranges.simplify(loop.stop)
    low, high = ranges.bounds(start)[0], ranges.bounds(stop)[1]
    match loop.body:
        case (If(conditions, _, ()),) if not (start.terms or stop.terms):
            low, high = _live(loop.name, low, high, conditions, ranges)
            low = start.const if loop.kind == "vector" else low  # lane 0 stays lane 0
            start, stop = constant(low), constant(high)
    if low >= high or ((start.terms or stop.terms) and ranges.decide(start - stop)):
        return ()
    once = high - low == 1 and loop.kind not in BOUND_KINDS  # such a loop picks one thread of many
    if once or (unrolling and loop.kind in ("unrolled", "dot")):
        turns = [ranges.fixed(loop.name, n) for n in range(low, high)]
        body = loop.body
        if start.terms or stop.terms:
            body = (If((variable(loop.name) - start, stop - variable(loop.name) - 1), body),)
        match body:
            case (If(tests, then, ()),) if all(_ends_at_run_time(t, loop.name) for t in tests):
                return _nested(tests, then, turns, unrolling)
        return tuple([stmt for turn in turns for stmt in simplified(body, turn, unrolling)])
    body = simplified(loop.body, ranges.within(loop.name, start, stop), unrolling)
    return (For(loop.name, start, stop, loop.kind, body),) if body else ()


def _ends_at_run_time(test: Index, name: str) -> bool:
    return bool(test.sizes()) and (test.stride(name) or 0) < 0


def _nested(guards: tuple[Index, ...], body: Body, turns: list[Ranges], unrolling: bool) -> Body:
    """Each turn inside the guard of the one before, so that one branch leaves all the rest out."""
    rest: Body = ()
    for turn in reversed(turns):
        if (tests := _open_tests(guards, turn)) is not None:
            rest = simplified(body, turn.assume(tests), unrolling) + rest
            rest = (If(tests, rest),) if tests and rest else rest
    return rest


def _live(
    name: str, low: int, high: int, guards: tuple[Index, ...], ranges: Ranges
) -> tuple[int, int]:
    """The part of `range(low, high)` in which the guards can hold."""
    for guard in map(ranges.simplify, guards):
        if step := guard.stride(name):
            most = ranges.bounds(guard - variable(name) * step)[1]
            if step > 0:
                low = max(low, -(most // step))
            else:
                high = min(high, most // -step + 1)
    return low, high


def _open_tests(conditions: tuple[Index, ...], ranges: Ranges) -> tuple[Index, ...] | None:
    """The conditions that may go either way, or None if one never holds."""
    tests = []
    for condition in map(ranges.simplify, conditions):
        holds = ranges.decide(condition)
        if holds is False:
            return None
        if holds is None:
            tests.append(condition)
    return tuple(tests)


def _expression(expr: Expr, ranges: Ranges) -> Expr:
    match expr:
        case Load(tensor, indices, type):
            return Load(tensor, tuple(map(ranges.simplify, indices)), type)
        case Op(name, args, type):
            return Op(name, tuple([_expression(arg, ranges) for arg in args]), type)
        case IndexValue(index, type):
            return IndexValue(ranges.simplify(index), type)
        case Where(conditions, then, otherwise):
            tests = _open_tests(conditions, ranges)
            if not tests:
                return _expression(otherwise if tests is None else then, ranges)
            return Where(tests, _expression(then, ranges), _expression(otherwise, ranges))
        case Const():
            return expr

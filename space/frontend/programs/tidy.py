"""Drops the jumps and the assignments that serial code does not need."""

from space.frontend.programs.code import (
    Assign,
    Block,
    Body,
    If,
    Jump,
    all_operands,
    map_bodies,
    names_in,
    statements,
)
from space.frontend.terms.nodes import Number


def tidy(body: Body) -> Body:
    body = _without_jumps(body)
    needs: dict[str, set[str]] = {}
    pending: set[str] = set()
    for each in statements(body):
        names = names_in(*all_operands(each))
        (needs.setdefault(each.name, set()) if isinstance(each, Assign) else pending).update(names)
    live: set[str] = set()
    while pending:
        live |= pending
        pending = {name for each in pending for name in needs.get(each, ())} - live
    return _only(body, live)


def _only(body: Body, live: set[str]) -> Body:
    kept = [each for each in body if not isinstance(each, Assign) or each.name in live]
    kept = [map_bodies(each, lambda inner: _only(inner, live)) for each in kept]
    return [each for each in kept if not isinstance(each, If) or each.body or each.otherwise]


def _without_jumps(body: Body) -> Body:
    result: Body = []
    for each in body:
        match each := map_bodies(each, _without_jumps):
            case Block(label, inner):
                inner = _fall_through(inner, Jump(label))
                result += [Block(label, inner)] if Jump(label) in statements(inner) else inner
            case If(Number(value), then, otherwise):
                result += then if value else otherwise
            case _:
                result.append(each)
    return result


def _fall_through(body: Body, jump: Jump) -> Body:
    """Drop a jump that comes last. What follows an `if` that jumps moves into its other branch."""
    body = body[:-1] if body[-1:] == [jump] else body
    for n, each in enumerate(body):
        if isinstance(each, If):
            then, otherwise, rest = each.body, each.otherwise, body[n + 1 :]
            if then[-1:] == [jump] or not rest:
                otherwise = otherwise + rest
            elif otherwise[-1:] == [jump]:
                then = then + rest
            else:
                continue
            branches = _fall_through(then, jump), _fall_through(otherwise, jump)
            return [*body[:n], If(each.test, *branches)]
    return body

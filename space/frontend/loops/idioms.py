"""Shapes of Python statements that mean something simpler than they say."""

import ast
import operator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from space.frontend.loops.recorder import Recorder
from space.frontend.loops.scalars import apply, cast
from space.frontend.loops.stores import ForLoop
from space.frontend.terms.nodes import Position, Term
from space.ir.index import variable

_MIRRORED: dict[type[ast.cmpop], ast.cmpop] = {
    ast.Lt: ast.Gt(),
    ast.LtE: ast.GtE(),
    ast.Gt: ast.Lt(),
    ast.GtE: ast.LtE(),
}


@lru_cache(256)  # a function is read several times
def assigned(node: ast.AST) -> list[str]:
    return list(dict.fromkeys(_names(node, ast.Store)))


def is_only_updated(name: str, node: ast.AST) -> bool:
    """By `+=` and the like, which change an array and leave the variable alone."""
    updates = [each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign)]
    return _names(node, ast.Store).count(name) == list(map(ast.unparse, updates)).count(name)


def exits(node: ast.stmt) -> bool:
    """Whether the statement can leave the block that it is in."""
    if isinstance(node, ast.If):
        return any(map(exits, node.body + node.orelse))
    return isinstance(node, ast.Return | ast.Continue)


def one_by_one(node: ast.Assign) -> list[ast.stmt] | None:
    """`a, b = a + x, b + y` as two statements, which then read as accumulations."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            if len(names) == len(targets) and not any(
                {*names[:n]} & {*_names(value, ast.Load)} for n, value in enumerate(values)
            ):
                pairs = zip(targets, values, strict=True)
                return [ast.copy_location(ast.Assign([t], value), node) for t, value in pairs]
    return None


def as_choice(node: ast.If) -> ast.stmt | None:
    """`if x > best: best = x` as `best = x if x > best else best`, which is a running maximum."""
    match node:
        case ast.If(test, [ast.Assign([target], value)], []) if _beats(test, value, target):
            return ast.copy_location(ast.Assign([target], ast.IfExp(test, value, target)), node)
        case ast.If(ast.BoolOp(ast.And(), [*guards, last]), body, []):  # `if valid and x > best`
            if inner := as_choice(ast.copy_location(ast.If(last, body, []), node)):
                return ast.copy_location(ast.If(ast.BoolOp(ast.And(), guards), [inner], []), node)
    return None


def as_guarded(node: ast.Assign) -> ast.If | None:
    """`total = total + x if test else total` as an `if`, under which it is an accumulation."""
    match node:
        case ast.Assign([target], ast.IfExp(test, ast.BinOp(left) as value, otherwise)):
            if ast.unparse(target) == ast.unparse(left) == ast.unparse(otherwise):
                update = ast.copy_location(ast.Assign([target], value), node)
                return ast.copy_location(ast.If(test, [update], []), node)
    return None


@dataclass(frozen=True)
class Search:
    """A loop over k that ends in `if term < best: best = term; position = k`."""

    term: ast.expr
    beats: ast.cmpop
    best: str
    position: str

    @property
    def is_strict(self) -> bool:
        return isinstance(self.beats, ast.Lt | ast.Gt)


def search_in(loop: ast.For) -> Search | None:
    last = loop.body[-1]
    if not isinstance(last, ast.If) or last.orelse or any(map(exits, loop.body)):
        return None
    stored, loaded = _names(loop, ast.Store), _names(loop, ast.Load)
    steps = one_by_one(last.body[0]) if isinstance(last.body[0], ast.Assign) else None
    steps = [*(steps or last.body[:1]), *last.body[1:]]
    for order in (steps, steps[::-1]):
        match order, loop.target:
            case [
                ast.Assign([ast.Name(best) as target], term),
                ast.Assign([ast.Name(position)], ast.Name(index)),
            ], ast.Name(counter) if index == counter and position not in loaded:
                beats = _beats(last.test, term, target)
                if beats and all(stored.count(name) == 1 for name in (best, position, counter)):
                    return Search(term, beats, best, position)
    return None


def winner(
    recorder: Recorder, loop: ForLoop, tests: tuple[Term, ...], first: bool
) -> tuple[Term, Term]:
    """In a second pass over the loop: whether an iteration passes, and the first or last to."""
    nowhere = cast(Position(loop.stop if first else loop.start - 1), "int64")
    found = recorder.local("position", "int64")
    recorder.store(found, nowhere)
    with recorder.inside(replace(loop), tests=tests):
        here = Position(variable(loop.name))
        recorder.store(found, apply(np.minimum if first else np.maximum, found, here))
    return apply(operator.ne, found, nowhere), replace(found, weak=True)


def _beats(test: ast.expr, challenger: ast.expr, holder: ast.expr) -> ast.cmpop | None:
    """The comparison, if the test is `challenger < holder` or the like, either way round."""
    match test:
        case ast.Compare(left, [op], [right]) if type(op) in _MIRRORED:
            sides = ast.unparse(left), ast.unparse(right)
            wanted = ast.unparse(challenger), ast.unparse(holder)
            return op if sides == wanted else _MIRRORED[type(op)] if sides == wanted[::-1] else None
    return None


def _names(node: ast.AST, use: type[ast.expr_context]) -> list[str]:
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)]

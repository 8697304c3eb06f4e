"""Which variables may still be read, after each statement and at the head of each loop."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

Names = frozenset[str]
SCOPES = ast.FunctionDef | ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_CAPTURES = ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping


def loaded(*nodes: ast.AST | None) -> list[str]:
    """Once for each use."""
    every = [each for node in nodes if node for each in ast.walk(node)]
    return [x.id for x in every if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)]


def stored(node: ast.AST, updates: bool = True) -> Iterator[str]:
    """The variables that it binds. Without `updates`, `x += 1` binds none."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
            yield name
        case ast.alias(name, other):
            yield other or name.partition(".")[0]
        case ast.AugAssign() if not updates:
            pass
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from [x.target.id for x in ast.walk(node) if isinstance(x, ast.NamedExpr)]
        case _ if not isinstance(node, SCOPES):
            if isinstance(node, _CAPTURES):
                yield from filter(None, [getattr(node, "name", None), getattr(node, "rest", None)])
            for child in ast.iter_child_nodes(node):
                yield from stored(child, updates)


def body_of(node: ast.FunctionDef | ast.Lambda) -> Sequence[ast.stmt]:
    return liveness(node).body


def parameters_of(node: ast.FunctionDef | ast.Lambda) -> list[str]:
    args = node.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each.arg for each in every if each]


class Liveness:
    def __init__(self, node: ast.FunctionDef | ast.Lambda) -> None:
        body = node.body
        self.body = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        self.locals = {*parameters_of(node), *[name for each in self.body for name in stored(each)]}
        self.after: dict[ast.stmt, Names] = {}
        self.head: dict[ast.stmt, Names] = {}
        inner = [x for each in self.body for x in ast.walk(each)]
        # An inner function may be called at any time.
        self._always = frozenset(
            loaded(*[each for each in inner if isinstance(each, ast.FunctionDef | ast.Lambda)])
        )
        self._block(self.body, self._always, self._always, self._always)
        # For each expression, the one around it.
        self.users = {child: each for each in inner for child in ast.iter_child_nodes(each)}

    def _block(self, body: Sequence[ast.stmt], live: Names, broken: Names, again: Names) -> Names:
        for node in reversed(body):
            self.after[node] = live
            live = self._before(node, live, broken, again) | self._always
        return live

    def _before(self, node: ast.stmt, live: Names, broken: Names, again: Names) -> Names:
        match node:
            case ast.Break() | ast.Continue():
                return broken if isinstance(node, ast.Break) else again
            case ast.Return() | ast.Raise():
                return frozenset(loaded(node))
            case ast.If(test, body, otherwise):
                branches = [self._block(each, live, broken, again) for each in (body, otherwise)]
                return branches[0].union(branches[1], loaded(test))
            case ast.For() | ast.While():
                is_for = isinstance(node, ast.For)
                first = node.target if isinstance(node, ast.For) else node.test
                head = self._block(node.orelse, live, broken, again).union(loaded(first))
                for _ in range(2):  # the second pass sees all that the first has found
                    head |= self._block(node.body, head, live, head).difference(
                        stored(first) if is_for else ()
                    )
                self.head[node] = head
                return head.union(loaded(getattr(node, "iter", None)))
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                maybe = [x.target.id for x in ast.walk(node) if isinstance(x, ast.NamedExpr)]
                return live.difference({*stored(node)} - {*maybe}).union(loaded(node))
        inner = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)]
        self._block(inner, live, broken, again)
        jumps = any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(node))
        return live.union(loaded(node), stored(node), broken | again if jumps else ())


liveness = lru_cache(512)(Liveness)

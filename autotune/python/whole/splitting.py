"""Splits a function into statements that stay in Python and parts that are outlined."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from itertools import groupby
from typing import Any

from autotune.python.whole.outlining import RUNTIME, Outlined, call_of, definition, outline
from space.frontend.programs.liveness import body_of, liveness, loaded, parameters_of, stored

FEWEST_OPERATIONS = 2  # in a part with no loop. NumPy does one as well as we would
_BLOCKS = ("body", "orelse")
_PLAIN = ast.Assign | ast.AugAssign | ast.Expr | ast.Return | ast.Pass | ast.Break | ast.Continue
_COMPILED = _PLAIN | ast.AnnAssign | ast.Raise | ast.Assert | ast.If | ast.For | ast.While
_INNER = ast.FunctionDef | ast.Lambda | ast.GeneratorExp | ast.ClassDef
_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "set", "dict", "sorted"}
_ARITHMETIC = (ValueError, ZeroDivisionError, OverflowError, FloatingPointError, RuntimeWarning)


class SplitFunction:
    """`causes` are the reasons why some lines cannot be compiled.

    With `apart`, no part has more than one of the function's top-level statements.
    """

    def __init__(
        self,
        node: ast.FunctionDef | ast.Lambda,
        name: str,
        causes: Mapping[int, str],
        is_helper: Callable[[str], bool],
        namespace: Mapping[str, Any],
        apart: bool = False,
    ) -> None:
        self.parts: list[Outlined] = []
        self.python: dict[ast.stmt, str] = {}  # the statements that stay, with the reasons
        self._name, self._causes, self._is_helper = name, causes, is_helper
        self._body, self._liveness, self._namespace = body_of(node), liveness(node), namespace
        every = [each for statement in self._body for each in ast.walk(statement)]
        declared = [x for x in statements(self._body) if isinstance(x, ast.Global | ast.Nonlocal)]
        outer = {name for each in declared for name in each.names}
        self._variables = self._liveness.locals - outer
        # An inner function or a generator reads the variables of this one while it runs.
        inner = [x for x in every if isinstance(x, _INNER)]
        self._always_live = set(loaded(*inner))
        makers = [x for x in every if isinstance(x, ast.Assign) and isinstance(x.value, _INNER)]
        self._closures = {n for x in (*inner, *makers) for n in stored(x)}
        # A part has its own copies of variables, so it cannot share one that changes as it runs.
        self._unwritable = outer | _read_later(every)
        self._unreadable = {n for x in every if isinstance(x, ast.Nonlocal) for n in x.names}
        groups = [[each] for each in self._body] if apart else [self._body]
        body = [new for group in groups for new in self._block(group, (), is_guarded=False)]
        self.function = definition(name, parameters_of(node), body)

    def _reason(self, node: ast.stmt) -> str | None:
        """Why the statement itself stays in Python, whatever is in its blocks."""
        own = [x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.stmt)]
        last = max([node.lineno, *[getattr(x, "end_lineno", None) or 0 for x in own]])
        if isinstance(node, _COMPILED):
            for line in range(node.lineno, last + 1):
                if line in self._causes:
                    return self._causes[line]
        else:
            return self._causes.get(node.lineno, "A statement of this kind is not compiled.")
        assigned = {name for each in own for name in stored(each)}
        if assigned & self._unwritable or self._unreadable.intersection(loaded(*own)):
            return "It uses a variable that is shared with another function."
        if self._closures.intersection([*loaded(*own), *assigned]):
            return "It uses an inner function, and the function around it is not compiled whole."
        return None

    def _stays(self, node: ast.stmt) -> str | None:
        inner = (each for each in statements([node]) if self._reason(each))
        first = next(inner, None)
        if first is None or first is node:
            return self._reason(node)
        return f"Line {first.lineno} is in it. {self._reason(first)}"

    def _block(
        self, nodes: Sequence[ast.stmt], loops: tuple[ast.stmt, ...], is_guarded: bool
    ) -> list[ast.stmt]:
        """`is_guarded` is whether a handler around it might go on after an error."""
        made: list[ast.stmt] = []
        for stays, group in groupby(nodes, lambda node: bool(self._stays(node))):
            run = list(group)
            if stays:
                made += [self._in_python(node, loops, is_guarded) for node in run]
                continue
            # What only names values stays outside, so that fewer kinds of value pass through.
            worked = [n for n, node in enumerate(run) if _work(node)]
            first, last = (worked[0], worked[-1] + 1) if worked else (0, 0)
            made += self._as_written(run[:first])
            made += self._part(run[first:last], loops, is_guarded)
            made += self._as_written(run[last:])
        return made

    def _part(
        self, run: list[ast.stmt], loops: tuple[ast.stmt, ...], is_guarded: bool
    ) -> list[ast.stmt]:
        if sum(map(_work, run)) < FEWEST_OPERATIONS:
            return self._as_written(run)
        live = self._always_live.union(self._liveness.after.get(run[-1], ()))
        if loops and any(isinstance(x, ast.Break | ast.Continue) for x in statements(run)):
            live |= self._liveness.after[loops[-1]] | self._liveness.head[loops[-1]]
        if is_guarded:  # an error in the part would lose what it had assigned
            inside = {id(each) for node in run for each in ast.walk(node)}
            every = (each for node in self._body for each in ast.walk(node))
            live |= {x.id for x in every if isinstance(x, ast.Name) and id(x) not in inside}
        part = outline(self._name, run, self._variables, live)
        if is_guarded and part.outputs:
            return self._as_written(run, "An error in it could be caught, after it has assigned.")
        self.parts.append(part)
        return call_of(len(self.parts) - 1, part, list(map(self._with_helpers, run)))

    def _in_python(self, node: ast.stmt, loops: tuple[ast.stmt, ...], is_guarded: bool) -> ast.stmt:
        self.python[node] = self._stays(node) or ""
        if self._watches_arithmetic(node):
            reason = "It handles errors of arithmetic, which compiled code does not raise."
            self.python |= dict.fromkeys(statements([node]), reason)
            return node
        if not isinstance(node, ast.If | ast.For | ast.While | ast.With | ast.Try):
            return self._with_helpers(node)
        is_guarded |= isinstance(node, ast.With | ast.Try)
        new = copy(node)
        for block in _BLOCKS[: 1 + hasattr(node, "orelse")]:
            is_loop = block == "body" and isinstance(node, ast.For | ast.While)
            around = (*loops, node) if is_loop else loops
            setattr(new, block, self._block(getattr(node, block), around, is_guarded))
        return new

    def _watches_arithmetic(self, node: ast.stmt) -> bool:
        """Whether it may notice an error that Python raises on data, such as `math.sqrt(-1)`."""
        if isinstance(node, ast.Try):
            return any(self._may_catch(each.type) for each in node.handlers)
        if not isinstance(node, ast.With):
            return False
        for call in [x for item in node.items for x in ast.walk(item) if isinstance(x, ast.Call)]:
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
            words = [getattr(x.value, "value", "raise") for x in call.keywords]
            is_plain = all(word in ("ignore", "warn") for word in words)
            if (name == "errstate" and not is_plain) or {"raise", "error"} & {*_texts(call)}:
                return True
            if name in ("suppress", "raises") and any(map(self._may_catch, call.args)):
                return True
        return False

    def _may_catch(self, kinds: ast.expr | None) -> bool:
        if kinds is None or self._variables.intersection(loaded(kinds)):
            return True
        if any(isinstance(each, ast.Call) for each in ast.walk(kinds)):
            return True
        try:
            caught = eval(ast.unparse(kinds), {}, self._namespace)
            return any(issubclass(each, caught) for each in _ARITHMETIC)
        except Exception:  # it is no global
            return True

    def _as_written(
        self, run: Sequence[ast.stmt], reason: str = "It has too little work to gain."
    ) -> list[ast.stmt]:
        self.python |= dict.fromkeys(statements(run), reason)
        return list(map(self._with_helpers, run))

    def _with_helpers(self, node: ast.stmt) -> ast.stmt:
        """`f(x)` becomes `runtime.helper(f)(x)`, so that the user's own functions are split too."""
        node = deepcopy(node)
        for call in [each for each in ast.walk(node) if isinstance(each, ast.Call)]:
            name = getattr(call.func, "id", None)
            if name and name not in self._variables and self._is_helper(name):
                runtime = ast.Attribute(ast.Name(RUNTIME, ast.Load()), "helper", ast.Load())
                call.func = ast.copy_location(ast.Call(runtime, [call.func], []), call.func)
        return ast.fix_missing_locations(node)


def statements(nodes: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """These and all in their blocks, in order, but not those of inner functions."""
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, ast.expr | _INNER):
            yield from statements(list(ast.iter_child_nodes(node)))


def _read_later(every: Sequence[ast.AST]) -> set[str]:
    """The variables of inner functions and generators that outlive their statements."""
    calls = [x for x in every if isinstance(x, ast.Call) and ast.unparse(x.func) in _CONSUMERS]
    keys = [each.value for call in calls for each in call.keywords]
    spent = [*keys, *[x for call in calls for x in call.args if isinstance(x, ast.GeneratorExp)]]
    found = set[str]()
    for scope in [each for each in every if isinstance(each, _INNER) and each not in spent]:
        inside = list(ast.walk(scope))
        if isinstance(scope, ast.GeneratorExp):
            own = {name for each in scope.generators for name in stored(each.target)}
        else:
            own = set() if isinstance(scope, ast.ClassDef) else liveness(scope).locals
        found |= {x.id for x in inside if isinstance(x, ast.Name)} - own
    return found


def _texts(node: ast.AST) -> list[Any]:
    return [each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]


def has_loop(node: ast.AST) -> bool:
    return any(isinstance(each, ast.For | ast.While) for each in ast.walk(node))


def is_over_elements(loop: ast.stmt, vectors: Collection[str]) -> bool:
    """Whether it is an innermost loop that runs over one of the `vectors`, or steps an index."""
    if not isinstance(loop, ast.For | ast.While) or any(map(has_loop, loop.body)):
        return False
    if isinstance(loop, ast.For) and getattr(loop.iter, "id", None) in vectors:
        return True
    stepped = set(stored(loop.target if isinstance(loop, ast.For) else loop))
    subscripts = [each.slice for each in ast.walk(loop) if isinstance(each, ast.Subscript)]
    return not stepped.isdisjoint(loaded(*subscripts))


def _work(node: Any) -> int:
    if has_loop(node):
        return FEWEST_OPERATIONS
    kinds = ast.BinOp | ast.AugAssign | ast.Compare | ast.Call
    return sum(isinstance(each, kinds) for each in ast.walk(node))

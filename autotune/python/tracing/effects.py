"""Finds the lines that change something outside a function each time that they run.

A trace stops before such a line, so that the function can still be run once in the trace's place.
"""

import ast
import inspect
import re
import textwrap
from contextlib import suppress
from functools import lru_cache
from types import CodeType

_GROWING = {"append", "appendleft", "extend", "insert", "pop", "popleft", "remove", "write"}
# By its name. The guards notice any other generator, but only once it has been drawn from.
_GENERATOR = re.compile(r"(random(_state)?|rng|generator)$", re.IGNORECASE)
_SEEDING = re.compile(r"default_rng|seed|[A-Z]")


@lru_cache(512)
def effect_lines(code: CodeType) -> frozenset[int]:
    with suppress(OSError, SyntaxError, TypeError):  # with no source, the guards see it afterwards
        lines, first = inspect.getsourcelines(code)
        tree = ast.parse(textwrap.dedent("".join(lines)))
        own = {*code.co_varnames, *code.co_cellvars} - {*inspect.getargs(code).args}
        nodes = [each for each in ast.walk(tree) if isinstance(each, ast.stmt)]
        return frozenset(first - 1 + node.lineno for node in nodes if _has_effect(node, own, code))
    return frozenset()


def _has_effect(node: ast.stmt, own: set[str], code: CodeType) -> bool:
    """`own` are the local variables, apart from the parameters."""
    match node:
        case ast.AugAssign(target) | ast.Assign([target]) if _is_outside(target, own, code):
            is_read = ast.unparse(target) in map(ast.unparse, ast.walk(node.value))
            if isinstance(node, ast.AugAssign) or is_read:
                return True
    parts = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
    for each in (each for part in parts for each in ast.walk(part)):
        match each:
            case ast.Call(ast.Attribute(owner, name)) if (root := _root(owner)) and root not in own:
                text = ast.unparse(owner)
                draws = _GENERATOR.search(text) and not _SEEDING.match(name)
                if draws or (name in _GROWING and text not in ("np", "numpy")):
                    return True
            case ast.Call(ast.Name("next"), [iterator, *_]) if _root(iterator) not in (*own, None):
                return True
    return False


def _is_outside(target: ast.expr, own: set[str], code: CodeType) -> bool:
    """An item of a parameter is not: it may be an array's, whose writes are traced."""
    root = _root(target)
    is_parameter = root in code.co_varnames
    return (
        root is not None
        and root not in own
        and (not is_parameter or isinstance(target, ast.Attribute))
    )


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None

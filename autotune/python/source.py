"""Finds a function's syntax, and makes sure that it is what Python is running."""

import ast
import inspect
import linecache
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from time import time
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

from space.errors import InputError

if TYPE_CHECKING:
    from space.frontend.loops.statements import Source

_STARTED = time()


class Sources:
    """A file is read when its kernel is defined, since it may be edited before the first call."""

    def __init__(self, kernel: FunctionType) -> None:
        file = kernel.__code__.co_filename
        self._files = {file: _lines(kernel)}
        self._trusted = {file} if _modified(file) < _STARTED else set()

    def __getstate__(self) -> dict[str, object]:
        """Another process has no copy of a notebook's cells, in which helpers may be."""
        cached = [(name, entry) for name, entry in linecache.cache.items() if len(entry) == 4]
        cells = {name: entry[2] for name, entry in cached if entry[1] is None}
        return {**vars(self), "_files": cells | self._files}

    def find(self, function: FunctionType) -> "Source":
        from space.frontend.loops.statements import Source  # which tracing does without

        code, file = function.__code__, function.__code__.co_filename
        lines = self._files.get(file) or _lines(function)
        if lines and code not in _compiled("".join(lines)):  # a reload may have replaced the code
            current = _lines(function)
            lines = current if code in _compiled("".join(current)) else lines
        if not lines:  # pickling by value can drop the file's name
            known = (each for each in self._files.items() if code in _compiled("".join(each[1])))
            file, lines = next(known, (file, lines))
        text = "".join(lines)
        nodes = _functions(text).get((code.co_name, code.co_firstlineno), [])
        if not lines or len(nodes) > 1:
            raise InputError(
                f"The source of {function.__name__} cannot be found. Define it with def, in a file "
                "or a notebook."
            )
        may_differ = file not in self._trusted and _modified(file)
        if not nodes or (may_differ and code not in _compiled(text)):
            raise InputError(f"{file} has changed since it was imported. Reload it.")
        return Source(file, lines, nodes[0])


def text_of(function: FunctionType) -> str:
    """Empty if it was typed at the prompt, or made by exec.

    `inspect.getsource` would first resolve the path of every module that is loaded.
    """
    lines = list(_lines(function)[function.__code__.co_firstlineno - 1 :])
    with suppress(SyntaxError, TokenError):  # the file has been edited
        return "".join(inspect.getblock(lines))
    return ""


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of all the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def _lines(function: FunctionType) -> Sequence[str]:
    """A notebook keeps its cells in `linecache`, as if they were files."""
    linecache.checkcache(function.__code__.co_filename)
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


def _modified(file: str) -> float:
    """0 for a notebook's cell."""
    return os.path.getmtime(file) if os.path.isfile(file) else 0


@lru_cache(32)
def _functions(text: str) -> dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]]:
    """By name and first line, as code objects have them."""
    found: dict[tuple[str, int], list[ast.FunctionDef | ast.Lambda]] = {}
    nodes: Iterable[ast.AST] = ()
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
        nodes = ast.walk(ast.parse(text))
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found[node.name, first] = [node]
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


@lru_cache(32)
def _compiled(text: str) -> list[CodeType]:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
        return list(code_objects(compile(text, "", "exec", dont_inherit=True)))
    return []

"""Outlining: a run of statements becomes a function, and a call of it takes their place.

for i in range(n):                 def part(n, s, x):
    s += x[i]              ->          for i in range(n):
    if s > 9: return i                     s += x[i]
                                           if s > 9: return ("return", i)
                                       return ("end", s)
"""

import ast
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

from space.frontend.programs.liveness import Liveness, stored

RUNTIME, OUTCOME = "_autotune_runtime", "_autotune_outcome"  # variables of the calling function
UNSET = "autotune: this variable was not assigned"
MOST_OPTIONAL = 3  # results that may stay unassigned. Each doubles the part's return statements


@dataclass(frozen=True)
class Outlined:
    function: ast.FunctionDef
    inputs: Sequence[str]
    outputs: Sequence[str]
    optional: Collection[str]  # those of the outputs that may be `UNSET`
    exits: Collection[str]  # of "return", "break" and "continue"


def outline(
    name: str, run: Sequence[ast.stmt], variables: Collection[str], live: Collection[str]
) -> Outlined:
    """`live` are the variables that may be read after the run, wherever it goes on."""
    inputs = sorted(_read_first(run).intersection(variables))
    outputs = sorted({each for node in run for each in stored(node)}.intersection(live))
    exits = _Exits(outputs, [])
    exits.block(run)
    # `break` and `continue` may come before any assignment.
    certain = set() if exits.found - {"return"} else _certainly_assigned(run)
    optional = [each for each in outputs if each not in inputs and each not in certain]
    inputs, optional = inputs + optional[MOST_OPTIONAL:], optional[:MOST_OPTIONAL]
    exits = _Exits(outputs, optional)
    flags = parsed("\n".join(f"{_flag(each)} = False" for each in optional), run[0])
    body = [*flags, *exits.block(run), *exits.leave("end", run[-1])]
    return Outlined(definition(name, inputs, body), inputs, outputs, optional, exits.found)


def call_of(number: int, part: Outlined, otherwise: list[ast.stmt]) -> list[ast.stmt]:
    """If an input is unbound, or the part gives None, `otherwise` runs."""
    lines = [
        f"try: {OUTCOME} = ({''.join(f'{each}, ' for each in part.inputs)})",
        f"except NameError: {OUTCOME} = None",
        f"else: {OUTCOME} = {RUNTIME}.parts[{number}].attempt(*{OUTCOME})",
        f"if {OUTCOME} is None: pass",
        f"elif {OUTCOME}[0] == 'return': return {OUTCOME}[1]",
        "else:",
    ]
    for n, name in enumerate(part.outputs, 1):
        test = f"if {RUNTIME}.is_set({OUTCOME}[{n}]): " if name in part.optional else ""
        lines.append(f" {test}{name} = {OUTCOME}[{n}]")
    jumps = [word for word in ("break", "continue") if word in part.exits]
    lines += [f" if {OUTCOME}[0] == {word!r}: {word}" for word in jumps]
    call, choice = parsed("\n".join([*lines, f" {OUTCOME} = None"]), otherwise[0])
    assert isinstance(choice, ast.If)
    choice.body = otherwise
    return [call, choice]


def definition(name: str, parameters: Sequence[str], body: Sequence[ast.stmt]) -> ast.FunctionDef:
    (function,) = parsed(f"def f({', '.join(parameters)}): pass", body[0])
    assert isinstance(function, ast.FunctionDef)
    function.name, function.body = name, list(body)
    function.end_lineno = max(node.end_lineno or node.lineno for node in body)
    return function


def parsed(text: str, place: ast.stmt) -> list[ast.stmt]:
    """Statements that count as being on the first line of `place`."""
    module = ast.parse(text)
    node: Any
    for node in ast.walk(module):
        node.lineno = node.end_lineno = place.lineno
        node.col_offset = node.end_col_offset = 0
    return module.body


class _Exits:
    """Turns each way out of the run into a `return`, and flags the optional results as assigned."""

    def __init__(self, outputs: Sequence[str], optional: Sequence[str]) -> None:
        self.outputs, self.optional, self.found = outputs, optional, set[str]()

    def block(self, nodes: Sequence[ast.stmt], in_loop: bool = False) -> list[ast.stmt]:
        return [new for node in nodes for new in self._statement(node, in_loop)]

    def leave(self, how: str, place: ast.stmt) -> list[ast.stmt]:
        def lines(open: Sequence[str], unset: set[str]) -> list[str]:
            if not open:
                values = [repr(UNSET) if each in unset else each for each in self.outputs]
                return [f"return ({how!r}, {', '.join(values)})"]
            assigned = [f" {line}" for line in lines(open[1:], unset)]
            return [f"if {_flag(open[0])}:", *assigned, *lines(open[1:], unset | {open[0]})]

        return parsed("\n".join(lines(self.optional, set())), place)

    def _statement(self, node: ast.stmt, in_loop: bool) -> list[ast.stmt]:
        match node:
            case ast.Return(value):
                self.found.add("return")
                new: Any = parsed("return ('return', None)", node)[0]
                new.value.elts[1], new.end_lineno = value or new.value.elts[1], node.end_lineno
                return [new]
            case ast.Break() | ast.Continue() if not in_loop:
                self.found.add(word := type(node).__name__.lower())
                return self.leave(word, node)
            case ast.If() | ast.For() | ast.While():
                new = copy(node)
                new.body = self.block(node.body, in_loop or not isinstance(node, ast.If))
                new.orelse = self.block(node.orelse, in_loop)
                if isinstance(node, ast.For):
                    new.body = self._flags(node.target, node) + new.body
                return [new]
        return [node, *self._flags(node, node)]

    def _flags(self, node: ast.AST, place: ast.stmt) -> list[ast.stmt]:
        names = [each for each in stored(node) if each in self.optional]
        return parsed("\n".join(f"{_flag(each)} = True" for each in names), place)


def _flag(name: str) -> str:
    return f"_autotune_has_{name}"


def _read_first(run: Sequence[ast.stmt]) -> frozenset[str]:
    """The variables that may be read before the run has assigned them."""
    (start,) = parsed("pass", run[0])
    return Liveness(definition("run", [], [start, *run])).after[start]


def _certainly_assigned(run: Sequence[ast.stmt]) -> set[str]:
    found = set[str]()
    for node in run:
        if isinstance(node, ast.If):
            found |= _certainly_assigned(node.body) & _certainly_assigned(node.orelse)
        elif isinstance(node, ast.Assign):
            found.update(stored(node))
    return found

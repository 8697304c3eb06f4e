"""A formula's text, cut into lines and parsed. Nothing is executed."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, dropwhile, takewhile
from math import inf
from textwrap import shorten

from space.errors import InputError
from space.parsing import parse_statements

MAX_DEPTH = 150
MAX_CHARACTERS = 1_000_000
MAX_LINES = 5000

_ASSIGNMENT = re.compile(r"[^\s\[\]()=<>!+*/-]+ ?(\[[^=]*\])? ?(//|\*\*|<<|>>|[-+*/%&|^])?=(?!=)")
_ASSERTION = re.compile(r"assert\b")
_HEADER = re.compile(r"\s*for\s[^:]*:")


class SizeError(InputError):
    """A fault that other sizes might not have."""


@dataclass(frozen=True)
class TimeLoop:
    """`for index in range(*ends):`, which repeats the lines that are indented under it."""

    number: int
    text: str
    index: str
    ends: tuple[ast.expr, ...]

    def __str__(self) -> str:
        return f"for {self.index} in range({', '.join(map(ast.unparse, self.ends))}):"


@dataclass(frozen=True)
class Line:
    """`target[indices] = value`, which may have been wrapped over several lines of text."""

    number: int
    text: str
    target: str
    indices: tuple[str, ...]
    value: ast.expr
    loop: TimeLoop | None = None
    is_check: bool = False  # an `assert`, whose value is 1 if it fails

    def __str__(self) -> str:
        text = f"{self.target}[{', '.join(self.indices)}] = {ast.unparse(self.value)}"
        return f"{self.loop} {text}" if self.loop else text


@dataclass(frozen=True)
class _Statement:
    number: int
    indent: float
    text: str

    @property
    def opens_loop(self) -> bool:
        return bool(_HEADER.fullmatch(self.text))


@contextmanager
def located(number: int, text: str) -> Iterator[None]:
    """Give any error that is raised inside the number and the text of a line of the formula."""
    try:
        yield
    except InputError as error:
        kind = SizeError if isinstance(error, SizeError) else InputError
        raise kind(f"formula line {number}: {shorten(text, 240)}\n{error}", number) from None


def parse_lines(compute: str) -> list[Line]:
    return list(_parsed(compute))


@lru_cache(16)  # a formula is read again for each of its sizes
def _parsed(compute: str) -> list[Line]:
    refuse_over(MAX_CHARACTERS, len(compute), "characters")
    statements = _statements(compute)
    if not statements:
        raise InputError("The formula is empty. Write a line such as Y[i] = 2 * X[i].")
    refuse_over(MAX_LINES, len(statements), "lines")
    before = list(takewhile(lambda statement: not statement.opens_loop, statements))
    if len(before) == len(statements):
        return _numbered(_lines(before))
    header, *rest = statements[len(before) :]
    block = list(takewhile(lambda statement: statement.indent > header.indent, rest))
    with located(header.number, header.text):
        loop = _time_loop(header, block)
    return _numbered(_lines(before) + _lines(block, loop) + _lines(rest[len(block) :]))


def refuse_over(limit: int, found: int, things: str) -> None:
    if found > limit:
        raise InputError(
            f"The formula has {found:,} {things}, and the limit is {limit:,}. "
            "Cut it into several kernels."
        )


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _statements(compute: str) -> list[_Statement]:
    """Text that does not begin with an assignment or a loop continues the statement before it."""
    statements: list[_Statement] = []
    rows = dropwhile(lambda row: not row.strip(), compute.lstrip("\ufeff").splitlines())
    for number, row in enumerate(rows, 1):
        code = row.partition("#")[0].rstrip().removesuffix("\\").expandtabs()
        indent: float = len(code) - len(code.lstrip())
        if header := _HEADER.match(code):
            statements.append(_Statement(number, indent, " ".join(header[0].split())))
            code, indent = code[header.end() :], inf
        for part in code.split(";"):
            text = " ".join(part.split())
            is_open = bool(statements) and not statements[-1].opens_loop
            if text and is_open and not (_ASSIGNMENT.match(text) or _ASSERTION.match(text)):
                statements[-1] = replace(statements[-1], text=f"{statements[-1].text} {text}")
            elif text:
                statements.append(_Statement(number, indent, text))
    return statements


def _time_loop(header: _Statement, block: list[_Statement]) -> TimeLoop:
    if not block:
        raise InputError("No line is indented under this loop. Indent those that it repeats.")
    if stray := [each for each in block if each.indent < block[0].indent]:
        raise InputError(
            f"Line {stray[0].number} is indented more than this loop and less than its first "
            "line, so it could be inside or outside. Align it with one of the two."
        )
    match parse_statements(f"{header.text} pass", MAX_DEPTH):
        case [ast.For(ast.Name(index), ast.Call(ast.Name("range"), ends, []))] if (
            1 <= len(ends) <= 3
        ):
            return TimeLoop(header.number, header.text, index, tuple(ends))
    raise InputError("A time loop runs one index over a range, as in `for t in range(T):`.")


def _lines(statements: list[_Statement], loop: TimeLoop | None = None) -> list[Line]:
    lines = []
    for statement in statements:
        with located(statement.number, statement.text):
            if statement.opens_loop:
                raise InputError(
                    "A formula has one time loop. A line already runs over all its elements, as "
                    "Y[i] = 2 * X[i] does, so loops over those are not written."
                )
            lines.append(replace(_line(statement.number, statement.text), loop=loop))
    return lines


def _numbered(lines: list[Line]) -> list[Line]:
    """Give each `assert` a target that no other line can name."""
    names = (f"index.assert{n}" for n in count(1))
    return [replace(line, target=next(names)) if line.is_check else line for line in lines]


def _line(number: int, text: str) -> Line:
    match parse_statements(text, MAX_DEPTH):
        case [ast.Assign([left], value)]:
            pass
        case [ast.AugAssign(left, op, right)]:
            value = ast.BinOp(left, op, right)
        case [ast.Assert(test, None)]:
            failed = ast.Call(ast.Name("int64"), [ast.UnaryOp(ast.Not(), test)], [])
            return Line(number, text, "", (), failed, is_check=True)
        case _:
            raise InputError("A line defines one tensor, as in Y[i] = 2 * X[i].")
    match left:
        case ast.Name(target):
            return Line(number, text, target, (), value)
        case ast.Subscript(ast.Name(target)):
            names = [index.id for index in subscripts(left) if isinstance(index, ast.Name)]
            if len(set(names)) == len(subscripts(left)):
                return Line(number, text, target, tuple(names), value)
    raise InputError(
        "The left side is a name with a different index for each dimension, as in Y[i, j]. "
        "Move offsets to the right side, and choose between cases with `a if i == j else b`."
    )

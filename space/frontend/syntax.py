"""A formula's text, cut into lines and parsed. Nothing is executed."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import shorten

from space.errors import InputError

# Every later walk over an expression is recursive, and must fit Python's stack.
MAX_DEPTH = 150
MAX_CHARACTERS = 100_000
MAX_LINES = 500

_ASSIGNMENT = re.compile(r"[^\s\[\]()=<>!+*/-]+ ?(\[[^=]*\])? ?(//|[-+*/%&|^])?=(?!=)")
_TOO_DEEP = f"It nests more than {MAX_DEPTH} operations. Name a part on a line of its own."


class SizeError(InputError):
    """A fault that other sizes might not have."""


@dataclass(frozen=True)
class Line:
    """`target[indices] = value`, which may have been wrapped over several lines of text."""

    number: int
    text: str
    target: str
    indices: tuple[str, ...]
    value: ast.expr

    def __str__(self) -> str:
        return f"{self.target}[{', '.join(self.indices)}] = {ast.unparse(self.value)}"


@contextmanager
def located(number: int, text: str) -> Iterator[None]:
    """Put a line of the formula before the message of any error raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"formula line {number}: {shorten(text, 240)}\n{error}") from None


def parse_lines(compute: str) -> list[Line]:
    if not isinstance(compute, str):
        raise InputError('compute must be text, such as "Y[i] = 2 * X[i]".')
    statements = _statements(compute)
    if not statements:
        raise InputError("The formula is empty. Write a line such as Y[i] = 2 * X[i].")
    if len(statements) > MAX_LINES or len(compute) > MAX_CHARACTERS:
        raise InputError(
            f"The formula is over {MAX_LINES} lines or {MAX_CHARACTERS} characters. "
            "Cut it into several kernels."
        )
    lines = []
    for number, text in statements:
        with located(number, text):
            lines.append(_line(number, text))
    return lines


def parse_python(text: str, mode: str) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode=mode)
    except (SyntaxError, ValueError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"This is not Python syntax: {reason}.") from None
    except (RecursionError, MemoryError):
        raise InputError(_TOO_DEEP) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        if any(isinstance(node, ast.Constant) and _is_huge(node.value) for node in level):
            raise InputError("An integer here is too large for any type. Use a smaller one.")
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise InputError(_TOO_DEEP)


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _is_huge(value: object) -> bool:
    return isinstance(value, int) and value.bit_length() > 1000


def _statements(compute: str) -> list[tuple[int, str]]:
    """Text that does not begin with an assignment continues the statement before it."""
    statements: list[tuple[int, str]] = []
    for number, row in enumerate(compute.lstrip("\ufeff").strip().splitlines(), 1):
        for part in row.partition("#")[0].rstrip().removesuffix("\\").split(";"):
            text = " ".join(part.split())
            if text and statements and not _ASSIGNMENT.match(text):
                statements[-1] = (statements[-1][0], f"{statements[-1][1]} {text}")
            elif text:
                statements.append((number, text))
    return statements


def _line(number: int, text: str) -> Line:
    match parse_python(text, "exec"):
        case ast.Module([ast.Assign([left], value)]):
            pass
        case ast.Module([ast.AugAssign(left, op, right)]):
            value = ast.BinOp(left, op, right)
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

"""Python syntax, as formulas, shapes and schedules use it. It is parsed and never executed."""

import ast
import operator
from collections.abc import Callable

from space.errors import InputError

MAX_BITS = 1000  # of an integer; a float64 still holds it
# What shapes and schedules may do with sizes, besides `min` and `max`.
ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def parse_statements(text: str, depth: int) -> list[ast.stmt]:
    """An error has its `line`, and the caller adds the place to its message.

    Every later walk over the trees is recursive, so `depth` has to fit Python's stack.
    """
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise InputError(f"This is not Python syntax: {error.msg}.", error.lineno or 1) from None
    except ValueError as error:
        raise InputError(f"This is not Python syntax: {error}.", 1) from None
    except (RecursionError, MemoryError):
        rows = text.split("\n")
        raise _too_deep(depth, 1 + rows.index(max(rows, key=len))) from None
    for statement in statements:
        # A search parses thousands of short lines, which can be neither deep nor huge.
        if statement.end_lineno != statement.lineno or (statement.end_col_offset or 0) > depth:
            _check_size(statement, depth)
    return statements


def _check_size(statement: ast.stmt, depth: int) -> None:
    level: list[ast.AST] = [statement]
    for _ in range(depth):
        numbers = [node.value for node in level if isinstance(node, ast.Constant)]
        if any(isinstance(number, int) and number.bit_length() > MAX_BITS for number in numbers):
            reason = "An integer here is too large for any type. Use a smaller one."
            raise InputError(reason, statement.lineno)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return
    raise _too_deep(depth, statement.lineno)


def _too_deep(depth: int, line: int) -> InputError:
    reason = f"It nests more than {depth} operations. Name a part on a line of its own."
    return InputError(reason, line)

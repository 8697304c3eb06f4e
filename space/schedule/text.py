"""A schedule's text: one step a line, in Python syntax that is parsed and never executed."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from space.errors import ScheduleError, suggest
from space.parsing import ARITHMETIC, TextError, parse_statements

Statement = ast.Assign | ast.Expr

LONGEST_TEXT = 200_000
MOST_LINES = 5000
MAX_DEPTH = 50
LARGEST_NUMBER = 1 << 62
_NOT_A_STEP = "This is not a step. Write one like `vectorize(ni)` or `mo, mi = split(m, 4)`."


@dataclass(frozen=True)
class Line:
    """`names = step(args)`."""

    number: int
    names: tuple[str, ...]
    step: str
    call: ast.Call

    def __str__(self) -> str:
        return (f"{', '.join(self.names)} = " if self.names else "") + ast.unparse(self.call)


def canonical(text: str) -> str:
    """The schedule as it is printed and stored."""
    return "\n".join(map(str, parse(text)))


def parse(text: str) -> list[Line]:
    return [_line(statement) for statement in read_statements(text)]


def read_statements(text: str) -> list[Statement]:
    """The lines of a schedule or a space: each a call, or a value that is given names."""
    if not isinstance(text, str):
        raise ScheduleError(f"A schedule is text with one step a line, not {type(text).__name__}.")
    if len(text) > LONGEST_TEXT:
        raise ScheduleError(f"A schedule or a space has at most {LONGEST_TEXT:,} characters.")
    rows = [" ".join(row.split()) for row in text.removeprefix("\ufeff").splitlines()]
    try:
        statements = parse_statements("\n".join(rows), MAX_DEPTH)
    except TextError as error:
        number = min(error.line, len(rows))
        raise refusal(number, rows[number - 1], error) from None
    if len(statements) > MOST_LINES:
        raise ScheduleError(f"A schedule or a space has at most {MOST_LINES:,} lines.")
    return [_statement(statement, rows[statement.lineno - 1]) for statement in statements]


def refusal(number: int, line: str, reason: object) -> ScheduleError:
    return ScheduleError(
        f"line {number}: {line if len(line) < 240 else line[:240] + '...'}\n{reason}"
    )


def _statement(statement: ast.stmt, row: str) -> Statement:
    match statement:
        case ast.Expr(ast.Call()) | ast.Assign([ast.Name()]):
            return statement
        case ast.Assign([ast.Tuple(names)]) if names and all(
            isinstance(name, ast.Name) for name in names
        ):
            return statement
    raise refusal(statement.lineno, row, _NOT_A_STEP)


def _line(statement: Statement) -> Line:
    match statement.value:
        case ast.Call(ast.Name(step)) as call:
            targets = ast.walk(statement.targets[0]) if isinstance(statement, ast.Assign) else ()
            names = tuple([target.id for target in targets if isinstance(target, ast.Name)])
            return Line(statement.lineno, names, step, call)
    raise refusal(statement.lineno, ast.unparse(statement), _NOT_A_STEP)


def read_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(owner, name):
            return f"{read_name(owner)}.{name}"
    raise ScheduleError(f"Expected a name, not {ast.unparse(node)}.")


def read_flag(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant) and isinstance(node.value, bool):
        return node.value
    raise ScheduleError(f"Expected True or False, not {ast.unparse(node)}.")


def read_integer(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(int(value)) if not isinstance(value, bool):
            pass
        case ast.Name(name) if name in sizes:
            value = sizes[name]
        case ast.Name(name):
            raise ScheduleError(f"There is no size {name}. {suggest(name, sizes)}")
        case ast.UnaryOp(ast.USub(), operand):
            value = -read_integer(operand, sizes)
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            try:
                value = ARITHMETIC[type(op)](read_integer(left, sizes), read_integer(right, sizes))
            except ZeroDivisionError:
                raise ScheduleError(f"{ast.unparse(node)} divides by zero.") from None
        case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as args, []):
            value = (min if name == "min" else max)(read_integer(arg, sizes) for arg in args)
        case ast.Call(ast.Name("choice")):
            raise ScheduleError("A schedule has no holes. Put this text under [spaces].")
        case _:
            raise ScheduleError(
                f"Expected an integer, not {ast.unparse(node)}. "
                "Use numbers, sizes and `threads` with + - * // % min max."
            )
    if abs(value) > LARGEST_NUMBER:
        raise ScheduleError("A number in this step is too large.")
    return value

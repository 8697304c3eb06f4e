"""A schedule's text: one step a line, in Python syntax that is parsed and never executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from space.errors import ScheduleError, suggest

LONGEST_TEXT = 200_000
LARGEST_NUMBER = 1 << 62
ARITHMETIC: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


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
    if len(text) > LONGEST_TEXT:
        raise ScheduleError(f"A schedule may have up to {LONGEST_TEXT:,} characters.")
    rows = [row.strip() for row in text.removeprefix("\ufeff").splitlines()]
    try:
        return [_line(statement, rows) for statement in ast.parse("\n".join(rows)).body]
    except SyntaxError as error:
        number = min(error.lineno or 1, len(rows))
        raise ScheduleError(
            f"line {number}: {rows[number - 1]}\nThis cannot be read: {error.msg}."
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ScheduleError(f"This schedule cannot be read: {error}.") from None


def _line(statement: ast.stmt, rows: list[str]) -> Line:
    match statement:
        case ast.Expr(ast.Call(ast.Name(step)) as call):
            return Line(statement.lineno, (), step, call)
        case ast.Assign([target], ast.Call(ast.Name(step)) as call):
            targets = target.elts if isinstance(target, ast.Tuple) else [target]
            names = tuple([each.id for each in targets if isinstance(each, ast.Name)])
            if len(names) == len(targets):
                return Line(statement.lineno, names, step, call)
    raise ScheduleError(
        f"line {statement.lineno}: {rows[statement.lineno - 1]}\n"
        "This is not a step. Write one like `vectorize(ni)` or `mo, mi = split(m, 4)`."
    )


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

"""A schedule's text: one step a line, in Python syntax that is parsed and never executed."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from space.errors import InputError, ScheduleError, suggest
from space.parsing import ARITHMETIC, parse_statements

LONGEST_TEXT = 2_000_000
MOST_LINES = 60_000
MAX_DEPTH = 50
LARGEST_NUMBER = 1 << 62
_NOT_A_STEP = "This is not a step. Write one like `vectorize(ni)` or `mo, mi = split(m, 4)`."


@dataclass(frozen=True)
class Directive:
    """One line: `names = step(arguments)`. In a space, the value may be a hole or a number too."""

    number: int
    target: ast.expr | None
    value: ast.expr

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(names_in(self.target)) if self.target else ()

    @property
    def call(self) -> ast.Call:
        assert isinstance(self.value, ast.Call)
        return self.value

    @property
    def step(self) -> str:
        return callee(self.value)

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        """The text of each, as `mi` or `at=ko`."""
        return tuple(map(ast.unparse, [*self.call.args, *self.call.keywords]))

    @cached_property
    def tokens(self) -> tuple[object, ...]:
        """Its names and its constants, in the order in which they are written."""
        return (*self.names, *_tokens(self.value))

    @cached_property
    def value_text(self) -> str:
        return ast.unparse(self.value)

    def __str__(self) -> str:
        return f"{', '.join(self.names)} = {self.value_text}" if self.names else self.value_text

    def error(self, reason: object) -> ScheduleError:
        return _refusal(self.number, str(self), reason)


def canonical(text: str) -> str:
    """The schedule as it is printed and stored."""
    return "\n".join(map(str, parse(text)))


def parse(text: str) -> list[Directive]:
    """The steps of a schedule."""
    directives = parse_space(text)
    for directive in directives:
        if not directive.step:
            raise directive.error(_NOT_A_STEP)
    return directives


def parse_canonical(text: str) -> list[Directive]:
    """The steps of canonical text. A search reads thousands of schedules that share their lines."""
    return [directive for row in text.splitlines() for directive in _parse_row(row)]


_parse_row = lru_cache(4096)(parse)


def parse_space(text: str) -> list[Directive]:
    """The lines of a space: each a call, or a value that is given names."""
    if not isinstance(text, str):
        raise ScheduleError(f"A schedule is text with one step a line, not {type(text).__name__}.")
    if len(text) > LONGEST_TEXT:
        raise ScheduleError(f"A schedule or a space has at most {LONGEST_TEXT:,} characters.")
    rows = [" ".join(row.split()) for row in text.removeprefix("\ufeff").splitlines()]
    if sum([bool(row) + row.count(";") for row in rows]) > MOST_LINES:
        raise ScheduleError(f"A schedule or a space has at most {MOST_LINES:,} lines.")
    try:
        statements = parse_statements("\n".join(rows), MAX_DEPTH)
    except InputError as error:
        number = min(error.line or 1, len(rows))
        raise _refusal(number, rows[number - 1], error) from None
    return [_directive(statement, rows[statement.lineno - 1]) for statement in statements]


def _directive(statement: ast.stmt, row: str) -> Directive:
    match statement:
        case ast.Expr(ast.Call() as call):
            return Directive(statement.lineno, None, call)
        case ast.Assign([target], value):
            names = target.elts if isinstance(target, ast.Tuple) else [target]
            if names and all(isinstance(name, ast.Name) for name in names):
                return Directive(statement.lineno, target, value)
    raise _refusal(statement.lineno, row, _NOT_A_STEP)


def _refusal(number: int, row: str, reason: object) -> ScheduleError:
    row = row if len(row) < 240 else row[:240] + "..."
    return ScheduleError(f"line {number}: {row}\n{reason}", number)


def callee(node: ast.expr) -> str:
    """The name of the step or hole that this calls, or "" if it is no such call."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def calls_in(node: ast.AST) -> Iterator[ast.Call]:
    """In the order in which they are written."""
    if isinstance(node, ast.Call):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from calls_in(child)


def _tokens(node: ast.AST) -> list[object]:
    match node:
        case ast.Name(token) | ast.Constant(token):
            return [token]
        case ast.Attribute(owner, name):
            return [*_tokens(owner), name]
        case ast.keyword(name, value):
            return [name, *_tokens(value)]
    return [token for child in ast.iter_child_nodes(node) for token in _tokens(child)]


def names_in(node: ast.expr) -> list[str]:
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]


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

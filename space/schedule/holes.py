"""Spaces: schedules with holes. They are read with `ast` and never executed.

rows = choice(4, 6)                               mo, mi = split(m, 6)
mo, mi = split(m, rows)             (1, 1, 1)     reorder(n, mo, k, mi)
reorder(any_order(mo, n), k, mi)       ->
maybe(unroll(mi))
"""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import prod

from space.errors import suggest
from space.parsing import ARITHMETIC
from space.schedule.text import LARGEST_NUMBER, Directive, callee, calls_in, names_in, parse_space

Point = tuple[int, ...]  # the option taken at each hole

LARGEST_VALUE = 200  # nodes of a named value; naming one twice in the next doubles it
_NOTHING = ast.Constant(None)


@dataclass(frozen=True)
class Hole:
    """One decision. An `any_order` of n loops is n - 1 of them: which of the rest comes next."""

    options: int
    line: Directive = field(repr=False, compare=False)


@dataclass(frozen=True)
class Space:
    text: str
    holes: tuple[Hole, ...]
    directives: tuple[Directive, ...] = field(repr=False, compare=False)
    _first_hole: Mapping[ast.Call, int] = field(repr=False, compare=False)

    @staticmethod
    def parse(text: str) -> "Space":
        lines = parse_space(text)
        holes: list[Hole] = []
        first_hole: dict[ast.Call, int] = {}
        for line in lines:
            for call in calls_in(line.value):
                first_hole[call] = len(holes)
                holes += [Hole(count, line) for count in _option_counts(call, line)]
        return Space(text, tuple(holes), tuple(lines), first_hole)

    @property
    def size(self) -> int:
        """The number of points. Several of them may give one schedule."""
        return prod(hole.options for hole in self.holes)

    @property
    def guess(self) -> str:
        """The schedule that takes every hole's first option."""
        return self.fill((0,) * len(self.holes))

    @property
    def called(self) -> set[str]:
        """The steps and holes that any of its points may take."""
        return {ast.unparse(call.func) for line in self.directives for call in calls_in(line.value)}

    def refuse_unknown(self, steps: Iterable[str]) -> None:
        """A misspelt step is a fault of the text, even where only some points take it."""
        known = [*steps, "part", "choice", "maybe", "any_order", "min", "max"]
        for line in self.directives:
            for name in (ast.unparse(call.func) for call in calls_in(line.value)):
                if name not in known:
                    raise line.error(f"There is no step or hole {name}. {suggest(name, known)}")

    def fill(self, point: Sequence[int]) -> str:
        """The schedule that takes option `point[i]` at hole i."""
        if len(point) != len(self.holes):
            raise ValueError(f"a point of this space has {len(self.holes)} choices")
        filling = _Filling(point, self._first_hole)
        steps = [filling.step(line) for line in self.directives]
        return "\n".join(step for step in steps if step)


@dataclass
class _Filling:
    """The state of one pass over a space's lines."""

    point: Sequence[int]
    first_hole: Mapping[ast.Call, int]
    values: dict[str, ast.expr] = field(default_factory=dict)  # of the named holes
    dropped: set[str] = field(default_factory=set)  # names that a dropped step would have bound
    shared: dict[str, ast.expr] | None = None  # the values that were named above the first part

    def step(self, line: Directive) -> str | None:
        """The line's text in the schedule, if it has any."""
        if line.step == "part":  # what the part before it has named ends here
            self.shared = dict(self.values) if self.shared is None else self.shared
            self.values, self.dropped = dict(self.shared), set()
        value = self.fill(line.value)
        if line.target and not _holds_step(line.value):
            self.bind(line.target, value, line)
            return None
        step = self.surviving(value, line)
        if step is None:
            self.dropped.update(line.names)
            return None
        self.dropped.difference_update(line.names)
        return str(Directive(line.number, line.target, step))

    def bind(self, target: ast.expr, value: ast.expr, line: Directive) -> None:
        if next(islice(ast.walk(value), LARGEST_VALUE, None), None):
            raise line.error("This value is too large. Build it from fewer named values.")
        match target, value:
            case ast.Name(name), _:
                self.values[name] = value
            case ast.Tuple(targets), ast.Tuple(parts) if len(targets) == len(parts):
                for inner, part in zip(targets, parts, strict=True):
                    self.bind(inner, part, line)
            case _:
                raise line.error(f"{ast.unparse(value)} does not have one value for each name.")

    def surviving(self, step: ast.expr, line: Directive) -> ast.Call | None:
        """What is left of a step once the dropped steps' names are gone."""
        if _is_nothing(step):
            return None
        if not isinstance(step, ast.Call):
            raise line.error(f"{ast.unparse(step)} is not a step, such as unroll(mi).")
        arguments = list(_flattened(step.args))
        keywords = [keyword for keyword in step.keywords if not _is_nothing(keyword.value)]
        if callee(step) == "reorder":
            kept = [loop for loop in arguments if not self.mentions_dropped(loop)]
            if len(kept) < min(2, len(arguments)):
                return None
            arguments = kept
        step = ast.Call(step.func, arguments, keywords)
        return None if self.mentions_dropped(step) else step

    def mentions_dropped(self, node: ast.expr) -> bool:
        return bool(self.dropped) and not self.dropped.isdisjoint(names_in(node))

    def fill(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(name):
                return self.values.get(name, node)
            case ast.Attribute(stage, loop):
                return ast.Attribute(self.fill(stage), loop)
            case ast.Starred(inner):
                return self.fill(inner)
            case ast.Tuple(parts) | ast.List(parts):
                return ast.Tuple([self.fill(part) for part in parts])
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, self.fill(operand))
            case ast.BinOp(left, op, right):
                return _folded(self.fill(left), op, self.fill(right))
            case ast.Call():
                return self.fill_call(node)
        return node

    def fill_call(self, call: ast.Call) -> ast.expr:
        hole = self.first_hole[call]
        match callee(call):
            case "choice":
                return self.fill(call.args[self.point[hole]])
            case "maybe":
                taken = self.point[hole] == (0 if _is_likely(call) else 1)
                return self.fill(call.args[0]) if taken else _NOTHING
            case "any_order":
                rest = [self.fill(loop) for loop in call.args]
                picks = self.point[hole : hole + len(rest) - 1]
                return ast.Tuple([rest.pop(pick) for pick in picks] + rest)
        arguments = [self.fill(argument) for argument in call.args]
        keywords = [ast.keyword(word.arg, self.fill(word.value)) for word in call.keywords]
        numbers = [number for number in map(_integer, arguments) if number is not None]
        if callee(call) in ("min", "max") and arguments and len(numbers) == len(arguments):
            return ast.Constant(min(numbers) if callee(call) == "min" else max(numbers))
        return ast.Call(call.func, arguments, keywords)


def _option_counts(call: ast.Call, line: Directive) -> Sequence[int]:
    name = callee(call)
    if name in ("choice", "any_order") and (call.keywords or not call.args):
        raise line.error(f"{name} takes one or more options, as in {name}(a, b).")
    match name, call.args, call.keywords:
        case "choice", [ast.List() | ast.Call(ast.Name("range"))], _:
            raise line.error("Write the options out, with no brackets: choice(2, 4, 8).")
        case "choice", options, _:
            return [len(options)]
        case "any_order", loops, _:
            return range(len(loops), 1, -1)
        case "maybe", [_], [] | [ast.keyword("likely", ast.Constant(bool()))]:
            return [2]
        case "maybe", _, _:
            raise line.error("Write maybe(step), Bp = maybe(step) or maybe(step, likely=False).")
    return []


def _holds_step(node: ast.expr) -> bool:
    if not isinstance(node, ast.Call) or callee(node) in ("any_order", "min", "max"):
        return False
    return callee(node) not in ("choice", "maybe") or any(map(_holds_step, node.args))


def _folded(left: ast.expr, op: ast.operator, right: ast.expr) -> ast.expr:
    a, b = _integer(left), _integer(right)
    by_zero = b == 0 and isinstance(op, ast.FloorDiv | ast.Mod)
    if a is None or b is None or by_zero or type(op) not in ARITHMETIC:
        return ast.BinOp(left, op, right)
    number = ARITHMETIC[type(op)](a, b)
    return ast.Constant(number) if abs(number) <= LARGEST_NUMBER else ast.BinOp(left, op, right)


def _flattened(arguments: Sequence[ast.expr]) -> Iterator[ast.expr]:
    for argument in arguments:
        if isinstance(argument, ast.Tuple):
            yield from _flattened(argument.elts)
        elif not _is_nothing(argument):
            yield argument


def _integer(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


def _is_nothing(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _is_likely(maybe: ast.Call) -> bool:
    return all(ast.literal_eval(keyword.value) for keyword in maybe.keywords)

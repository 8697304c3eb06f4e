"""The right side of a line: Python syntax to a typed expression."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import inf, nan, pi

from space.errors import InputError, suggest
from space.frontend.formula.declarations import MAX_ELEMENTS, known_type, unknown_type
from space.frontend.formula.functions import BINARY, UNARY, make_complex
from space.frontend.formula.gathers import Subscript, gather
from space.frontend.formula.generators import Range, unit_range
from space.frontend.formula.lifting import REDUCTIONS, SEARCHES, Lifter, index_tests
from space.frontend.formula.node_count import NodeCount
from space.frontend.formula.operators import apply, compare, connect, negate, select
from space.frontend.formula.syntax import SizeError, subscripts
from space.frontend.formula.values import (
    FALSE,
    TRUE,
    Value,
    choose,
    convert,
    from_index,
    from_number,
    is_derived,
    truth,
    widened,
)
from space.ir.expr import Const, Expr, Load, Where, loads
from space.ir.index import Index, constant
from space.ir.types import PARTS, TYPES, is_complex, is_integer

MAX_LOOPS = 32
CONSTANTS = {"inf": inf, "pi": pi, "nan": nan}

_CASTS = (*TYPES, *PARTS)
_FUNCTIONS = (*UNARY, *BINARY, *REDUCTIONS, *SEARCHES, *_CASTS, "pad", "edge")
_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.LShift: "shl", ast.RShift: "shr"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.Invert: "not"},
}
_COMPARISONS: dict[type[ast.AST], str] = {
    **{ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Gt: "lt", ast.GtE: "le"},  # with the operands swapped
}


@dataclass(frozen=True)
class Binding:
    """The tensor that a name refers to on one line."""

    tensor: str
    type: str
    rank: int
    shape: tuple[Index, ...] | None  # if declared
    weak: bool = False  # an undeclared tensor of Python numbers


@dataclass(frozen=True)
class Scope:
    """What names mean at one place in a line, and the tests that have been passed on the way."""

    sources: Mapping[str, Binding]
    numbers: Mapping[str, Value]  # sizes, and scalars that are constants
    targets: frozenset[str]  # every tensor that some line defines
    lifter: Lifter
    nodes: NodeCount
    indices: Mapping[str, Index]
    enclosing: tuple[str, ...]
    guards: tuple[Expr, ...] = ()  # what `tests` says of indices alone
    tests: tuple[Expr, ...] = ()

    def value(self, node: ast.expr) -> Value:
        value = self._value(node)
        self.nodes.check(value.expr)
        return value

    def read_range(self, name: str, args: Sequence[ast.expr]) -> Range:
        ends = [self._index(arg, self.value(arg)) for arg in args]
        start, stop = ends[:2] if len(ends) > 1 else (constant(0), ends[0])
        step = ends[2] if len(ends) == 3 else constant(1)
        if step.sizes():
            raise SizeError("It is the step of a range.")
        if step.terms or not step.const:
            raise SizeError("The step of a range is a size or an integer other than 0.")
        return unit_range(name, start, stop, step.const)

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(int(number) | float(number)):
                return from_number(number)
            case ast.Constant(complex(imag=imaginary)):
                return make_complex(from_number(0.0), from_number(imaginary))
            case ast.Name(name):
                return self._name(name)
            case ast.Subscript():
                return self._read(node)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.value(operand))
            case ast.UnaryOp(op, operand):
                return apply(_OPERATORS[type(op)], self.value(operand))
            case ast.BoolOp(op, operands):
                return self._connect("and" if isinstance(op, ast.And) else "or", _few(operands))
            case ast.Compare(first, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                return self._compare(ops, _few([first, *rest]))
            case ast.IfExp():
                return self._select(node)
            case ast.Call(ast.Name(name), [ast.GeneratorExp() | ast.ListComp() as over], []) if (
                name in REDUCTIONS or name in SEARCHES
            ):
                return self._reduce(name, over)
            case ast.Call(ast.Name(name), args, []):
                return self._call(name, args)
            case ast.Call(ast.Attribute(_, name)) | ast.Attribute(_, name):
                known = suggest(name, (*_FUNCTIONS, *CONSTANTS))
                raise InputError(f"A formula has no modules or attributes, so no .{name}. {known}")
        raise InputError(
            f"`{ast.unparse(node)[:80]}` is not part of the formula language. Write one element "
            "from numbers, reads such as X[i], operators, functions and reductions such as "
            "sum(X[k] for k in range(K))."
        )

    def _name(self, name: str) -> Value:
        if name in self.indices:
            return from_index(self.indices[name])
        if name in self.numbers:
            return self.numbers[name]
        if name in CONSTANTS and name not in self.sources and name not in self.targets:
            return from_number(CONSTANTS[name])
        source = self._source(name, 0)
        return Value(Load(source.tensor, (), source.type), source.weak)

    def _source(self, name: str, rank: int) -> Binding:
        if name not in self.sources and name in self.targets:
            raise InputError(
                f"{name} is read before it is defined, and no element may depend on another of "
                "the same line. Define it on an earlier line, or list it under inputs too to "
                "update it in place."
            )
        if name not in self.sources:
            raise InputError(f"There is no tensor {name}. {suggest(name, self.sources)}")
        source = self.sources[name]
        if source.rank != rank:
            fix = "Give one index for each." if source.rank else f"Write {name} alone."
            raise InputError(
                f"{name} has {source.rank} dimension(s), and is read with {rank} index(es). {fix}"
            )
        return source

    def _read(self, node: ast.Subscript) -> Value:
        match node.value:
            case ast.Name(name):
                border = None
            case ast.Call(ast.Name("edge" as border), [ast.Name(name)], []):
                pass
            case ast.Call(ast.Name("pad" as border), [ast.Name(name), outside], []):
                pass
            case _:
                raise InputError(
                    f"`{ast.unparse(node)[:80]}` is not a read. "
                    "Write X[i, j], pad(X, 0)[i, j] or edge(X)[i, j]."
                )
        source = self._source(name, len(subscripts(node)))
        given = list(map(self._subscript, subscripts(node)))
        load = Load(source.tensor, tuple(i for i in given if isinstance(i, Index)), source.type)
        is_gather = len(load.indices) < len(given)
        if border is None and not is_gather:
            return Value(load, source.weak)
        if source.shape is None:
            shape = ", ".join(["N"] * source.rank)
            raise InputError(
                f"{border or 'An index from data'} needs to know where {name} ends. Declare it "
                f'under intermediates, as in {name} = "{source.type}[{shape}]".'
            )
        beyond = _padding(self.value(outside), source.type) if border == "pad" else border
        if is_gather:
            return Value(
                gather(source.tensor, source.type, source.shape, given, beyond, self.tests)
            )
        if isinstance(beyond, Expr):
            return Value(_padded(load, source.shape, beyond))
        return Value(replace(load, border="edge"))

    def _subscript(self, node: ast.expr) -> Subscript:
        value = self.value(node)
        if not loads(value.expr) and (value.weak or not is_integer(value.type)):
            return self._index(node, value)
        if not is_integer(value.type):
            raise InputError(
                f"`{ast.unparse(node)[:80]}` is {value.type}, and an index is an integer. "
                "Cast it with int32(x)."
            )
        return convert(value, value.type)

    def _index(self, node: ast.expr, value: Value) -> Index:
        if value.index is not None and abs(value.index.const) <= MAX_ELEMENTS:
            return value.index
        text = ast.unparse(node)[:80]
        if value.index is not None:
            raise SizeError(f"`{text}` is beyond any tensor. Use a smaller index.")
        if loads(value.expr):
            raise InputError(
                f"`{text}` depends on data, which the ends of a range cannot. Loop over the "
                "longest range with an `if` clause, or pass a whole number as a size."
            )
        if is_derived(value.expr):
            raise SizeError(f"`{text}` is an index only once the size is known.")
        # A divisor may be 0, or a factor huge, at these sizes only.
        is_sized = any(getattr(part, "id", "") in self.numbers for part in ast.walk(node))
        raise (SizeError if is_sized else InputError)(
            f"`{text}` is not an index. Add indices times sizes or integers, and use "
            "// or % (not /) by a size or an integer other than 0."
        )

    def _where(self, condition: Expr, outcome: bool = True) -> Scope:
        test = condition if outcome else choose(condition, FALSE, TRUE)
        guards = (*self.guards, index_tests(condition, outcome))
        return replace(self, guards=guards, tests=(*self.tests, test))

    def _select(self, node: ast.IfExp) -> Value:
        # Reductions are named in source order, in which the test comes second.
        lifter, before = self.lifter, len(self.lifter.functions)
        condition = self.value(node.test)
        in_test = list(lifter.functions)[before:]
        then = self._where(truth(condition)).value(node.body)
        for name in in_test:
            lifter.functions[name] = lifter.functions.pop(name)
        return select(condition, then, self._where(truth(condition), False).value(node.orelse))

    def _connect(self, word: str, operands: list[ast.expr]) -> Value:
        first = self.value(operands[0])
        if len(operands) == 1:
            return first
        rest = self._where(truth(first), word == "and").value(
            ast.BoolOp(ast.And() if word == "and" else ast.Or(), operands[1:])
        )
        return connect(word, first, rest)

    def _compare(self, ops: list[ast.cmpop], operands: list[ast.expr]) -> Value:
        scope, tests, left = self, [], self.value(operands[0])
        for op, operand in zip(ops, operands[1:], strict=True):
            right = scope.value(operand)
            sides = (right, left) if type(op) in (ast.Gt, ast.GtE) else (left, right)
            tests.append(compare(_COMPARISONS[type(op)], *sides))
            scope, left = replace(scope, tests=(*scope.tests, tests[-1].expr)), right
        return reduce(lambda rest, test: connect("and", test, rest), reversed(tests))

    def _call(self, name: str, args: list[ast.expr]) -> Value:
        if name in ("min", "max") and len(args) > 1:
            return reduce(lambda a, b: apply(name, a, b), map(self.value, _few(args)))
        if name in REDUCTIONS or name in SEARCHES:
            raise InputError(f"{name} takes a generator, as in {name}(X[k] for k in range(K)).")
        if name in ("pad", "edge"):
            raise InputError(f"{name} is read with indices: pad(X, 0)[i - 1] or edge(X)[i - 1].")
        if name in self.sources and name not in _FUNCTIONS:
            raise InputError(f"{name} is a tensor. Read it with square brackets: {name}[i].")
        if (
            name.startswith(("float", "bfloat", "int", "uint", "complex"))
            and name not in _FUNCTIONS
        ):
            raise InputError(unknown_type(name))
        if name not in _FUNCTIONS:
            raise InputError(f"There is no function {name}. {suggest(name, _FUNCTIONS)}")
        if name in BINARY:
            if len(args) != 2:
                raise InputError(f"{name} takes two arguments, and got {len(args)}.")
            return BINARY[name](*map(self.value, args))
        if len(args) != 1:
            raise InputError(f"{name} takes one argument, and got {len(args)}.")
        value = self.value(args[0])
        if name in _CASTS:
            return Value(self.lifter.cast(value, known_type(name)))
        return UNARY[name](value)

    def _reduce(self, function: str, over: ast.GeneratorExp | ast.ListComp) -> Value:
        name = self.lifter.reserve(function)
        inner, ranges = self, []
        keep: Expr = TRUE
        for clause in over.generators:
            inner, found = inner._enter(clause)
            ranges.append(found)
            if clause.ifs:
                test = truth(inner.value(ast.BoolOp(ast.And(), clause.ifs)))
                inner, keep = inner._where(test), choose(keep, test, FALSE)
        body = widened(inner.value(over.elt))
        if is_complex(body.type) and function != "sum":
            raise InputError(f"Complex numbers have a sum, but no {function} here.")
        typed = convert(body, body.type)
        return Value(self.lifter.lift(name, typed, ranges, keep, self.enclosing, self.guards))

    def _enter(self, clause: ast.comprehension) -> tuple[Scope, Range]:
        match clause:
            case ast.comprehension(
                ast.Name(name), ast.Call(ast.Name("range"), [_, *more] as args, []), _, 0
            ) if len(more) < 3:
                pass
            case _:
                raise InputError("A reduction loops over ranges, as in `for k in range(K)`.")
        if len(self.enclosing) >= MAX_LOOPS:
            raise InputError(f"A line has at most {MAX_LOOPS} nested indices. Merge some.")
        unique = name
        while unique in self.enclosing:
            unique += "'"
        found = self.read_range(unique, args)
        inner = replace(
            self, indices={**self.indices, name: found.value}, enclosing=(*self.enclosing, unique)
        )
        if found.conditions:
            inner = inner._where(Where(found.conditions, TRUE, FALSE))
        return inner, found


def _few(operands: list[ast.expr]) -> list[ast.expr]:
    if len(operands) > 32:
        raise InputError("Over 32 operands stand in a row. Use a reduction, or several lines.")
    return operands


def _padding(outside: Value, type: str) -> Expr:
    number = outside.number
    if isinstance(number, float) and is_integer(type) and not number.is_integer():
        raise InputError(f"{type} cannot hold the border {number}. Pad with an integer.")
    return convert(outside, type)


def _padded(load: Load, shape: tuple[Index, ...], border: Expr) -> Expr:
    if isinstance(border, Const):
        return replace(load, border=border)
    below = [extent - 1 - i for i, extent in zip(load.indices, shape, strict=True)]
    return Where((*load.indices, *below), load, border)

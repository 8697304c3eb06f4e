"""Evaluates a function's expressions, and writes the statements that they need."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.captures import Captured
from space.frontend.loops.expressions import FUNCTIONS, Unusable
from space.frontend.loops.logic import connect, negate
from space.frontend.loops.properties import arrays_read, getter_of
from space.frontend.loops.recorder import Restart
from space.frontend.loops.sequences import List
from space.frontend.programs import calls, numbers, sequences
from space.frontend.programs.arrays import Array, Selected
from space.frontend.programs.builtin import unrolled
from space.frontend.programs.code import Body, If
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.failures import Unbound, WrongType
from space.frontend.programs.joins import REFUSED, UNBOUND, Join, Maybe
from space.frontend.programs.lists import Growing, changed, new_list
from space.frontend.programs.values import Closure, Items, Text, settled
from space.frontend.programs.writer import Ended, Writer, facts_of
from space.frontend.terms.nodes import FALSE, Number, Term, index_of
from space.frontend.terms.promotion import number

OPERATORS = {**FUNCTIONS, ast.MatMult: operator.matmul}
_OWN = Scalar | Array | Selected | List | Growing
Thunk = Callable[[], Any]


class Poisoned(Exception):
    """A value is read that comes from a statement which cannot be compiled."""


class Expressions(ABC):
    """A value is a number, an array, a tuple of values, one of `values.py`, or Python's own."""

    def __init__(self, w: Writer, captured: Captured, function: FunctionType) -> None:
        self.w, self.captured, self.function = w, captured, function
        self.locals: set[str] = set()
        self.variables: dict[str, Any] = {}
        self.outer: Expressions | None = None  # in which this function is defined

    @abstractmethod
    def call(self, function: Any, /, *args: Any, **named: Any) -> Any: ...

    @abstractmethod
    def comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> Any: ...

    def value(self, node: ast.expr) -> Any:
        """It may be a `Maybe`."""
        w = self.w
        match node:
            case ast.Constant(constant):
                return self.captured.lift("", constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.Tuple(items):
                return tuple(self.values(items))
            case ast.List(items):
                return new_list(w, node, settled(w, tuple(self.values(items))))
            case ast.Slice(lower, upper, step):
                ends = [end or ast.Constant(None) for end in (lower, upper, step)]
                return slice(*self.values(ends))
            case ast.Attribute(owner, name):
                return self._attribute(self.operand(owner), name)
            case ast.Subscript(ast.Attribute(_, "flat") as owner, key):
                found = self.item(*self.operands([owner, key]))
                return found if isinstance(found, Scalar) else self.call(np.copy, found)
            case ast.Subscript(owner, key):
                return self.item(*self.operands([owner, key]))
            case ast.UnaryOp(ast.Not()):
                return numbers.convert(self.test(node), "bool", weak=True)
            case ast.UnaryOp(op, operand):
                return calls.operate(w, OPERATORS[type(op)], self.operand(operand))
            case ast.BinOp(left, op, right):
                return self.binary(node, op, *self.operands([left, right]))
            case ast.BoolOp(op, operands):
                return self._connect(op, [partial(self.value, each) for each in operands])
            case ast.Compare(first, ops, rest):
                return self._chain(self.value(first), ops, rest)
            case ast.IfExp(test, then, otherwise):
                arms = partial(self.value, then), partial(self.value, otherwise)
                return self._choice(self.test(test), *arms)
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp() | ast.GeneratorExp():
                return self.comprehension(node)
            case ast.JoinedStr(parts):
                return self._text(parts)
        raise InputError(f"`{ast.unparse(node)[:80]}` cannot be compiled.")

    def operand(self, node: ast.expr) -> Any:
        return calls.present(self.w, self.value(node))

    def operands(self, nodes: Sequence[ast.expr]) -> list[Any]:
        return [calls.present(self.w, each) for each in self.values(nodes)]

    def values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """From left to right. Before a call that may write, the earlier ones are settled."""
        found: list[Any] = []
        for node in nodes:
            if found and self.may_write(node):
                found = [settled(self.w, each) for each in found]
            if not isinstance(node, ast.Starred):
                found.append(self.value(node))
            elif (items := unrolled(self.operand(node.value))) is not None:
                found += items
            else:
                raise InputError("Only a tuple can be spread with *.")
        return found

    def may_write(self, node: ast.AST) -> bool:
        return any(
            isinstance(each, ast.Call) and not self._is_pure(each) for each in ast.walk(node)
        )

    def _is_pure(self, node: ast.Call) -> bool:
        if any(keyword.arg in ("out", None) for keyword in node.keywords):
            return False
        if (function := self.captured_function(node.func)) is not None:
            is_full = len(node.args) > getattr(function, "nin", len(node.args))
            is_at = getattr(function, "__name__", "") == "at"
            return calls.is_known(function) and not (is_full or is_at)
        name = getattr(node.func, "attr", None)
        return name in calls.METHODS and name != "fill" and node not in self.w.methods

    def captured_function(self, node: ast.expr) -> Any:
        """What a name such as `np.linalg.solve` stands for, if it starts at no local variable."""
        with suppress(InputError):
            match node:
                case ast.Name(name) if self._owner(name) is None:
                    return calls.resolved(self.captured.variable(self.function, name))
                case ast.Attribute(value, name):
                    owner = self.captured_function(value)
                    if not isinstance(owner, _OWN | tuple | None):
                        return calls.resolved(self.captured.attribute(owner, name))
        return None

    def _owner(self, name: str) -> "Expressions | None":
        return self if name in self.locals else self.outer and self.outer._owner(name)

    def variable(self, name: str) -> Any:
        if (owner := self._owner(name)) is None:
            return self.captured.variable(self.function, name)
        value = owner.variables.get(name, UNBOUND)
        if isinstance(value, Maybe) and value.absent is UNBOUND:
            self.w.check(value.present, Unbound, f"{name} has no value here.")
            value = value.value
        if value is UNBOUND:
            self.w.fail(Unbound, f"{name} has no value here.")
        return usable(name, value)

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        args = node.args
        positional = [each.arg for each in (*args.posonlyargs, *args.args)]
        given = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
        given |= {a.arg: x for a, x in zip(args.kwonlyargs, args.kw_defaults, strict=True) if x}
        return Closure(node, self, {k: settled(self.w, self.value(x)) for k, x in given.items()})

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        getter = (
            None if isinstance(owner, _OWN | Items | Text | Closure) else getter_of(owner, name)
        )
        is_computed = getter and (isinstance(owner, tuple) or arrays_read(owner, getter))
        if getter and is_computed and getter.__name__ != "__getattr__":
            kind = type(owner) if isinstance(owner, tuple) else self._attribute(owner, "__class__")
            self.captured.attribute(kind, name)  # for the guards
            return self.call(getter, owner)
        if isinstance(owner, _OWN | tuple | Items | Text | Closure):
            return calls.attribute(self.w, owner, name)
        return self.captured.attribute(owner, name)

    def item(self, owner: Any, key: Any) -> Any:
        if not isinstance(owner, dict):
            return calls.item(self.w, owner, key)
        return self.captured.item(owner, self._key(key))

    def _key(self, key: Any) -> Any:
        """Of a dict, as Python has it."""
        if isinstance(key, tuple) and not isinstance(key, List):
            return tuple(map(self._key, key))
        if isinstance(key, Number):
            return key.value
        if isinstance(key, Term) and index_of(key) is not None:
            return self.w.constant(key)
        if isinstance(key, _OWN | Maybe | Text | Items):
            raise InputError("The key of a dict is a constant in compiled code.")
        return key

    def binary(self, node: ast.AST, op: ast.operator, left: Any, right: Any) -> Any:
        if not (isinstance(op, ast.Mult) and isinstance(left, List) and isinstance(right, Term)):
            return calls.operate(self.w, OPERATORS[type(op)], left, right)
        made = changed(self.w, new_list(self.w, node, ()), *left)
        self.call(sequences.repeat, made, left, right)
        return made

    def truth(self, value: Any) -> Term:
        return calls.truth(self.w, value) or number(self.captured.truth(value))

    def test(self, node: ast.expr) -> Term:
        match node:
            case ast.BoolOp(op, operands):
                return self.truth(self._connect(op, [partial(self.test, x) for x in operands]))
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.test(operand))
        return self.truth(self.value(node))

    def _connect(self, op: ast.boolop, operands: Sequence[Thunk]) -> Any:
        first = operands[0]()
        if len(operands) == 1:
            return first
        is_bool = isinstance(first, Term) and first.type == "bool"
        if not is_bool:
            first = settled(self.w, first)
        word, rest = type(op).__name__.lower(), partial(self._connect, op, operands[1:])
        goes_on = self.truth(first) if word == "and" else negate(self.truth(first))
        known = numbers.convert(number(word == "or"), "bool", first.weak) if is_bool else first
        return self._choice(goes_on, rest, lambda: known, word if is_bool else None)

    def _choice(self, test: Term, then: Thunk, otherwise: Thunk, word: str | None = None) -> Any:
        """Only the chosen arm is evaluated. With a `word`, it is that of an `and` or an `or`."""
        w = self.w
        if isinstance(test, Number):
            return then() if test.value else otherwise()
        arms: list[tuple[Body, Any]] = []
        bodies: tuple[Body, Body] = [], []
        for body, arm, outcome in zip(bodies, (then, otherwise), (True, False), strict=True):
            with suppress(Ended), w.inside(body, *facts_of(test, outcome)):
                value = arm()
                arms.append((body, value if isinstance(value, Scalar) else settled(w, value)))
        values = [value for _, value in arms]
        if not any(bodies) and all(isinstance(each, Scalar) for each in values):
            if word and values[0].type == "bool":
                return connect(word, test if word == "and" else negate(test), values[0])
            return numbers.select(w, test, *values)
        w.emit(If(test, *bodies))
        join = Join(w)
        for body, value in arms:
            with w.inside(body):
                join.arrive({"chosen": settled(w, value)})
        return usable("This value", join.finish()["chosen"])

    def _chain(self, left: Any, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> Any:
        left = settled(self.w, left) if self.may_write(rest[0]) else left
        right = self.value(rest[0])
        if len(ops) == 1:
            return self._compare(ops[0], left, right)
        right = settled(self.w, right)
        steps = (
            partial(self._compare, ops[0], left, right),
            partial(self._chain, right, ops[1:], rest[1:]),
        )
        return self._connect(ast.And(), steps)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            same = _is_identical(left, right)
            return same if isinstance(op, ast.Is) else negate(same)
        if isinstance(left, Maybe) or isinstance(right, Maybe):
            if isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
                raise InputError("This may be None. Test it with `is` first.")
            left, right = calls.present(self.w, left), calls.present(self.w, right)
        if isinstance(op, ast.In | ast.NotIn):
            found = calls.contains(self.w, right, left)
            return found if isinstance(op, ast.In) else negate(found)
        return calls.operate(self.w, OPERATORS[type(op)], left, right)

    def _call(self, node: ast.Call) -> Any:
        names = [keyword.arg for keyword in node.keywords if keyword.arg]
        if len(names) < len(node.keywords):
            raise InputError("A call with ** cannot be compiled.")
        given = [*node.args, *[keyword.value for keyword in node.keywords]]
        if isinstance(node.func, ast.Attribute) and self.captured_function(node.func) is None:
            owner = self.operand(node.func.value)
            owner = settled(self.w, owner) if any(map(self.may_write, given)) else owner
            function = self._attribute(owner, node.func.attr)
            if self._is_pure(node) and not isinstance(function, calls.Method):
                self.w.methods.add(node)
                raise Restart
        else:
            function = calls.resolved(self.operand(node.func))
        self.require_known(function)
        values = self.values(given)
        count = len(values) - len(names)
        if function is list and count <= 1:
            return self._list(node, *values)

        def call(given: list[Any]) -> Any:
            named = dict(zip(names, given[count:], strict=True))
            return self.call(function, *given[:count], **named)

        outer, self.w.calls = self.w.calls, (*self.w.calls, node)
        try:
            return self._in_each_case(call, values, calls.first_optional(function, len(values)))
        finally:
            self.w.calls = outer

    def _in_each_case(self, use: Callable[[list[Any]], Any], values: list[Any], first: int) -> Any:
        """A branch on each value, from the `first` on, that may be None."""
        n = next((n for n, x in enumerate(values) if n >= first and isinstance(x, Maybe)), None)
        if n is None:
            return use(values)

        def given(value: Any) -> Any:
            try:
                return self._in_each_case(use, [*values[:n], value, *values[n + 1 :]], n + 1)
            except InputError:
                if value is not None:
                    raise
            self.w.fail(WrongType, "A value is None here.")

        maybe = values[n]
        return self._choice(maybe.present, partial(given, maybe.value), partial(given, None))

    @abstractmethod
    def require_known(self, function: Any) -> None: ...

    def _list(self, node: ast.Call, iterable: Any = ()) -> Any:
        if (items := unrolled(iterable)) is not None:
            return new_list(self.w, node, settled(self.w, items))
        self.call(sequences.extend, made := new_list(self.w, node, ()), iterable)
        return made

    def _text(self, parts: Sequence[ast.expr]) -> Text:
        form, values = "", []
        for part in parts:
            match part:
                case ast.Constant(str(text)):
                    form += text.replace("{", "{{").replace("}", "}}")
                case ast.FormattedValue(value, conversion, spec):
                    form += "{" + (f"!{chr(conversion)}" if conversion > 0 else "") + ":{}}"
                    values += [self.value(value), self.value(spec) if spec else ""]
        return Text(form, settled(self.w, tuple(values)))


def usable(name: str, value: Any) -> Any:
    if value is REFUSED:
        raise Poisoned
    if isinstance(value, Unusable):
        raise InputError(f"{name} cannot be read here: {value.reason}.")
    return value


def _is_identical(left: Any, right: Any) -> Term:
    for one, other in ((left, right), (right, left)):
        if other is None:
            return negate(one.present) if isinstance(one, Maybe) else number(one is None)
        if isinstance(other, Number) and other.type == "bool" and isinstance(one, Term):
            is_alike = one.type == "bool" and one.weak == other.weak
            return (one if other.value else negate(one)) if is_alike else FALSE
    if any(isinstance(each, _OWN | tuple | Maybe | str) for each in (left, right)):
        raise InputError("In compiled code, `is` compares with None. Use == for numbers.")
    hashes = [type(each).__hash__ for each in (left, right) if not isinstance(each, Enum)]
    if any(isinstance(each, FunctionType) for each in hashes):  # the guards let an equal one pass
        raise InputError("In compiled code, `is` cannot tell equal records apart. Use ==.")
    return number(left is right)

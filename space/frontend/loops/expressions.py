"""Evaluates a function's expressions, with terms in place of the numbers that are not known yet."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.syntax import subscripts
from space.frontend.loops.calls import array_attribute, call, operate, scalar
from space.frontend.loops.captures import Captures
from space.frontend.loops.logic import all_of, connect, negate
from space.frontend.loops.recorder import Restart
from space.frontend.loops.scalars import Function, choose, number
from space.frontend.loops.sequences import static
from space.frontend.loops.terms import Number, Op, Read, Term, reads
from space.frontend.loops.views import View, subscript

OPERATORS: dict[type[ast.AST], Function] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.Invert: operator.invert},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}


@dataclass(frozen=True)
class Unusable:
    """A variable that is an error only if it is read."""

    reason: str


@dataclass(frozen=True)
class Stale:
    """A variable that a loop assigns. If it is read as this, the loop has to carry it."""

    key: tuple[str, str]  # the loop and the variable


@dataclass(frozen=True)
class Carried:
    """A variable that lives in a tensor while a loop runs."""

    key: tuple[str, str]
    cell: Read
    first: Term


class Expressions(ABC):
    """A value is a `Term`, a `View`, a tuple of values, or a Python object such as a function."""

    def __init__(self, function: FunctionType, captures: Captures) -> None:
        self.function, self.captures, self.recorder = function, captures, captures.recorder
        self.variables: dict[str, Any] = {}

    @abstractmethod
    def inline(self, helper: FunctionType, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Read a call of another Python function in its place."""

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return self.captures.lift("", constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.Tuple(items) | ast.List(items):
                return tuple(self.value(item) for item in items)
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript():
                return self._item(self.value(node.value), node)
            case ast.UnaryOp(ast.Not(), operand):
                return replace(negate(self.truth(self.value(operand))), weak=True)
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.value(operand))
            case ast.BinOp(left, op, right):
                return self.operate(op, self.value(left), self.value(right))
            case ast.BoolOp(op, operands):
                return self._connect(op, operands, self.value)
            case ast.Compare(first, ops, rest):
                values = [self.value(operand) for operand in (first, *rest)]
                return all_of(map(self._compare, ops, values, values[1:]))
            case ast.IfExp(test, then, otherwise):
                branches = partial(self.value, then), partial(self.value, otherwise)
                return self._select(self.truth(self.value(test)), *branches)
            case ast.Call():
                return self._pure_call(node)
        raise InputError(
            f"`{ast.unparse(node)[:80]}` cannot be part of a kernel. Write it with loops, "
            "elements such as X[i], operators and scalar functions."
        )

    def variable(self, name: str) -> Any:
        code = self.function.__code__
        if name not in code.co_varnames + code.co_cellvars:
            return self.captures.variable(self.function, name)
        return self.resolve(name, self.variables.get(name, Unusable("it has no value yet")))

    def resolve(self, name: str, value: Any) -> Any:
        match value:
            case Unusable(reason):
                raise InputError(f"{name} cannot be read here: {reason}.")
            case Stale(key):
                self.recorder.learnt.carried[key] = []
                raise Restart
            case Carried(_, cell):
                return cell
        return value

    def operate(self, op: ast.AST, *args: Any) -> Term:
        if type(op) not in OPERATORS:
            raise InputError("@ and `in` cannot be part of a kernel. Write them out as loops.")
        return operate(self.recorder, OPERATORS[type(op)], *args)

    def truth(self, value: Any) -> Term:
        if not isinstance(value, Term | View):
            return number(bool(value))
        term = scalar(value)
        return term if term.type == "bool" else self.operate(ast.NotEq(), term, number(0))

    def test(self, node: ast.expr) -> Term:
        """An `if`'s condition as it is now. Its tests of indices stay visible, to guard reads."""
        match node:
            case ast.BoolOp(op, operands):
                return self._connect(op, operands, self.test)  # type: ignore[no-any-return]
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.test(operand))
        term = self.truth(self.value(node))
        return self.recorder.keep("test", term) if reads(term) else term

    def view(self, owner: View, node: ast.Subscript) -> View:
        return subscript(self.recorder, owner, list(map(self._key, self._keys(owner, node))))

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, View):
            return array_attribute(owner, name)
        if isinstance(owner, Term):
            raise InputError(f"A number has no .{name} in a kernel.")
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        return self.captures.attribute(owner, name)

    def _item(self, owner: Any, node: ast.Subscript) -> Any:
        if isinstance(owner, View):
            return self._element(owner, self._keys(owner, node))
        if not isinstance(owner, tuple | dict):
            raise InputError(f"{ast.unparse(node.value)} is not an array or a tuple.")
        key = (
            self._slice(node.slice) if isinstance(node.slice, ast.Slice) else self.value(node.slice)
        )
        if isinstance(key, Term):
            key = self.recorder.constant(self.recorder.index(key))
        if isinstance(owner, dict):
            return self.captures.item(owner, key)
        if isinstance(key, slice):
            ends = [None if end is None else self.recorder.constant(end) for end in self._key(key)]
            return owner[ends[0] : ends[1]]
        if not (isinstance(key, int) and -len(owner) <= key < len(owner)):
            raise InputError(
                f"{ast.unparse(node.value)} has {len(owner)} items, and no item {key}."
            )
        return owner[key]

    def _keys(self, owner: View, node: ast.Subscript) -> list[Any]:
        keys: list[Any] = []
        for part in subscripts(node):
            key = self._slice(part) if isinstance(part, ast.Slice) else self.value(part)
            if key is Ellipsis:
                key = (slice(None),) * (len(owner.axes) - len(subscripts(node)) + 1)
            elif isinstance(key, tuple) and isinstance(node.slice, ast.Tuple | ast.List):
                raise InputError("A list of indices cannot be part of a kernel. Loop over it.")
            keys += key if isinstance(key, tuple) else [key]
        return keys

    def _slice(self, node: ast.Slice) -> slice:
        if node.step:
            raise InputError("A slice has no step in a kernel. Loop over a range that has one.")
        return slice(*[end and self.value(end) for end in (node.lower, node.upper)])

    def _key(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self.recorder.index(scalar(key))
        return tuple(None if end is None else self._key(end) for end in (key.start, key.stop))

    def _element(self, owner: View, keys: list[Any]) -> Any:
        """An index that is chosen, as in `X[i - 1 if i > 0 else 0]`, gives a choice of reads."""
        for n, key in enumerate(keys):
            if isinstance(key, Op) and key.name == "select":
                test, *options = key.args
                cases = [[*keys[:n], option, *keys[n + 1 :]] for option in options]
                return self._select(test, *[partial(self._element, owner, case) for case in cases])
        return subscript(self.recorder, owner, list(map(self._key, keys))).value

    def _select(self, test: Term, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if isinstance(test, Number):
            return then() if test.value else otherwise()
        with self.recorder.inside(tests=(test,)):
            first = scalar(then())
        with self.recorder.inside(tests=(negate(test),)):
            return choose(test, first, scalar(otherwise()))

    def _connect(
        self, op: ast.boolop, operands: Sequence[ast.expr], evaluate: Callable[[ast.expr], Any]
    ) -> Any:
        first = evaluate(operands[0])
        if len(operands) == 1:
            return first
        word = "and" if isinstance(op, ast.And) else "or"
        goes_on = self.truth(first) if word == "and" else negate(self.truth(first))
        if isinstance(goes_on, Number):
            return self._connect(op, operands[1:], evaluate) if goes_on.value else first
        with self.recorder.inside(tests=(goes_on,)):
            first, rest = scalar(first), scalar(self._connect(op, operands[1:], evaluate))
        both_bool = first.type == rest.type == "bool"
        return connect(word, first, rest) if both_bool else choose(goes_on, rest, first)

    def _compare(self, op: ast.cmpop, left: Any, right: Any) -> Term:
        if isinstance(op, ast.NotEq | ast.IsNot) and not isinstance(left, Term | View):
            opposite = ast.Eq() if isinstance(op, ast.NotEq) else ast.Is()
            return negate(self._compare(opposite, left, right))
        if isinstance(op, ast.Is | ast.IsNot):
            if left is not None and right is not None:
                raise InputError("In a kernel, `is` compares with None. Use == for numbers.")
            return number((left is right) == isinstance(op, ast.Is))
        if isinstance(op, ast.Eq) and isinstance(left, tuple) and isinstance(right, tuple):
            same_length = number(len(left) == len(right))
            return all_of([same_length, *map(partial(self._compare, op), left, right)])
        if isinstance(op, ast.Eq) and isinstance(left, str | np.dtype):
            return number(bool(left == right))
        return self.operate(op, left, right)

    def _pure_call(self, node: ast.Call) -> Any:
        """The terms that are already evaluated would miss what a helper wrote."""
        stores, before = self.recorder.stores, len(self.recorder.stores)
        result = self.call(node, "array")
        written = {store.target.tensor for store in stores[before:]}
        older = {store.target.tensor for store in stores[:before]} if written else set()
        if any(tensor.is_input or tensor in older for tensor in written):
            raise InputError(f"{ast.unparse(node.func)} writes an array. Call it on its own line.")
        return result

    def call(self, node: ast.Call, label: str) -> Any:
        """`label` names the array, if the call makes one."""
        args = [self.value(arg) for arg in node.args]
        named = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        match node.func:
            case ast.Attribute(owner, "copy") if isinstance(array := self.value(owner), View):
                return call(self.recorder, np.copy, [array, *args], named, label)
        function = undecorated(self.value(node.func))
        if not callable(function):
            raise InputError(f"{ast.unparse(node.func)} is not a function.")
        is_helper = isinstance(function, FunctionType) and function is not static
        if is_helper and str(function.__module__).partition(".")[0] != "numpy":
            return self.inline(function, args, named)
        return call(self.recorder, function, args, named, label)


def undecorated(function: Any) -> Any:
    """Numba's decorators keep the plain function as `py_func`, and so does `autotune.kernel`."""
    return getattr(function, "py_func", function)

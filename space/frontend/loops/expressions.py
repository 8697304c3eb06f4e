"""Evaluates a function's expressions, with terms in place of the numbers that are not known yet."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.formula.syntax import subscripts
from space.frontend.loops.calls import array_attribute, call, operate, scalar
from space.frontend.loops.captures import Captures
from space.frontend.loops.complexes import apply_complex, conjugate
from space.frontend.loops.logic import all_of, connect, negate
from space.frontend.loops.recorder import Restart
from space.frontend.loops.scalars import Function, choose
from space.frontend.loops.sequences import Items, List, static
from space.frontend.loops.views import ArrayRef, subscript
from space.frontend.terms.nodes import Number, Op, Read, Term, position, reads
from space.frontend.terms.operations import OPERATORS
from space.frontend.terms.promotion import number, type_name
from space.frontend.terms.views import reinterpreted

FUNCTIONS: dict[type[ast.AST], Function] = {
    **{each.syntax: each.function for each in OPERATORS.values() if each.syntax and each.function},
    ast.UAdd: operator.pos,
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
    """A value is a `Term`, an `ArrayRef`, a tuple of values, or any other Python object."""

    def __init__(self, function: FunctionType, captures: Captures) -> None:
        self.function, self.captures, self.recorder = function, captures, captures.recorder
        self.variables: dict[str, Any] = {}

    @abstractmethod
    def inline(self, decorated: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Read a call of another Python function in its place."""

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(constant):
                return self.captures.lift("", constant)
            case ast.Name(name):
                return self.variable(name)
            case ast.Tuple(items):
                return tuple(map(self.value, items))
            case ast.List(items):
                return List(map(self.value, items))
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
                values = [self.value(first), self.value(rest[0]), *map(self._skippable, rest[1:])]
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
        if type(op) not in FUNCTIONS:
            raise InputError("@ and `in` cannot be part of a kernel. Write them out as loops.")
        return operate(self.recorder, FUNCTIONS[type(op)], *args)

    def truth(self, value: Any) -> Term:
        if isinstance(value, Items):
            return self.operate(ast.Lt(), position(value.start), position(value.stop))
        if not isinstance(value, Term | ArrayRef):
            return number(self.captures.truth(value))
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

    def view(self, owner: ArrayRef, node: ast.Subscript) -> ArrayRef:
        return self._subscript(owner, self._keys(owner, node)[0])

    def _skippable(self, node: ast.expr) -> Any:
        """An operand at the end of a chain of comparisons, which Python may never reach."""
        checks, value = len(self.recorder.assertions), self.value(node)
        if len(self.recorder.assertions) > checks:
            raise InputError("This chain has an index from data. Join its comparisons with `and`.")
        return value

    def _subscript(self, owner: ArrayRef, keys: Sequence[Any]) -> ArrayRef:
        def prepared(key: Any) -> Any:
            is_data = not isinstance(key, slice) and self.recorder.is_data(scalar(key))
            return scalar(key) if is_data else self._key(key)

        return subscript(self.recorder, owner, list(map(prepared, keys)))

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ArrayRef):
            return array_attribute(owner, name)
        if isinstance(owner, Term) and name in ("real", "imag"):
            return apply_complex(getattr(np, name), owner)
        if isinstance(owner, Term):
            raise InputError(f"A number has no .{name} in a kernel.")
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        if isinstance(owner, tuple):  # its own code cannot run on terms
            owner = type(owner)
            if hasattr(getattr(owner, name, None), "__get__"):
                raise InputError(f"A kernel has a tuple's fields, but not its .{name}.")
        return self.captures.attribute(owner, name)

    def _item(self, owner: Any, node: ast.Subscript) -> Any:
        if isinstance(owner, ArrayRef):
            keys, has_ellipsis = self._keys(owner, node)
            is_view = len(keys) < len(owner.axes) or any(isinstance(k, slice) for k in keys)
            if (is_view or has_ellipsis) and any(isinstance(key, ArrayRef) for key in keys):
                raise InputError("An array as an index gives a copy. Index with an integer.")
            return self._subscript(owner, keys) if has_ellipsis else self._element(owner, keys)
        if not isinstance(owner, tuple | dict):
            raise InputError(f"{ast.unparse(node.value)} is not an array or a tuple.")
        key = (
            self._slice(node.slice) if isinstance(node.slice, ast.Slice) else self.value(node.slice)
        )
        key = self._known(key)
        if isinstance(owner, dict):
            return self.captures.item(owner, key)
        if isinstance(key, slice):
            ends = [None if end is None else self.recorder.constant(end) for end in self._key(key)]
            part = owner[ends[0] : ends[1]]
            return List(part) if isinstance(owner, List) else part
        if not (isinstance(key, int) and -len(owner) <= key < len(owner)):
            raise InputError(
                f"{ast.unparse(node.value)} has {len(owner)} items, and no item {key}."
            )
        return owner[key]

    def _known(self, key: Any) -> Any:
        """The key of a dict or the index of a tuple, as Python has it."""
        if isinstance(key, tuple):
            return tuple(map(self._known, key))
        is_number = isinstance(key, Term | ArrayRef)
        return self.recorder.constant(self.recorder.index(scalar(key))) if is_number else key

    def _keys(self, owner: ArrayRef, node: ast.Subscript) -> tuple[list[Any], bool]:
        """One for each axis, and whether there was an ellipsis, with which the result is a view."""
        keys: list[Any] = [
            self._slice(p) if isinstance(p, ast.Slice) else self.value(p) for p in subscripts(node)
        ]
        if isinstance(keys[0] if keys else None, tuple) and not isinstance(node.slice, ast.Tuple):
            keys = keys if isinstance(keys[0], List) else list(keys[0])
        if any(isinstance(key, tuple) for key in keys):
            raise InputError("A list of indices cannot be part of a kernel. Loop over it.")
        dots = [n for n, key in enumerate(keys) if key is Ellipsis]
        if dots:
            keys[dots[0] : dots[0] + 1] = [slice(None)] * (len(owner.axes) - len(keys) + 1)
        return keys, bool(dots)

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*[end and self.value(end) for end in (node.lower, node.upper, node.step)])

    def _key(self, key: Any) -> Any:
        if not isinstance(key, slice):
            return self.recorder.index(scalar(key))
        if key.step is not None:
            raise InputError("A slice has no step in a kernel. Loop over a range that has one.")
        return tuple(None if end is None else self._key(end) for end in (key.start, key.stop))

    def _element(self, owner: ArrayRef, keys: list[Any]) -> Any:
        """An index that is chosen, as in `X[i - 1 if i > 0 else 0]`, gives a choice of reads."""
        for n, key in enumerate(keys):
            if isinstance(key, Op) and key.name == "select":
                test, *options = key.args
                cases = [[*keys[:n], option, *keys[n + 1 :]] for option in options]
                return self._select(test, *[partial(self._element, owner, case) for case in cases])
        return self._subscript(owner, keys).value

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
        if isinstance(op, ast.NotEq | ast.IsNot) and not isinstance(left, Term | ArrayRef):
            opposite = ast.Eq() if isinstance(op, ast.NotEq) else ast.Is()
            return negate(self._compare(opposite, left, right))
        if isinstance(op, ast.Is | ast.IsNot):
            if left is not None and right is not None:
                raise InputError("In a kernel, `is` compares with None. Use == for numbers.")
            return number((left is right) == isinstance(op, ast.Is))
        if isinstance(op, ast.Eq) and isinstance(left, tuple) and isinstance(right, tuple):
            if len(left) != len(right) or isinstance(left, List) != isinstance(right, List):
                return number(False)
            return all_of(map(partial(self._compare, op), left, right))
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
            case ast.Attribute(owner, "copy") if isinstance(array := self.value(owner), ArrayRef):
                return call(self.recorder, np.copy, [array, *args], named, label)
            case ast.Attribute(owner, "conjugate" | "conj") if not (args or named):
                return apply_complex(conjugate, scalar(self.value(owner)))
            case ast.Attribute(owner, "view") if len(args) == 1 and not named:
                if isinstance(element := self.value(owner), Term):
                    return reinterpreted(element, type_name(args[0]))
        function = undecorated(decorated := self.value(node.func))
        if not (callable(function) and isinstance(function, Hashable)):
            raise InputError(f"{ast.unparse(node.func)} is not a function.")
        is_helper = isinstance(function, FunctionType) and function is not static
        if is_helper and str(function.__module__).partition(".")[0] != "numpy":
            return self.inline(decorated, args, named)
        return call(self.recorder, function, args, named, label)


def undecorated(function: Any) -> Any:
    """Numba's decorators keep the plain function as `py_func`, and so does `autotune.kernel`."""
    return getattr(function, "py_func", function)

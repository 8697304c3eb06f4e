"""Calls of functions that are written in Python. Each is read in the place of its call."""

import ast
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from space.errors import InputError
from space.frontend.loops.captures import Captured
from space.frontend.loops.expressions import Unusable, undecorated
from space.frontend.loops.numba_helpers import converted, declared_locals, under_its_rules
from space.frontend.loops.sequences import static
from space.frontend.loops.statements import FindSource, Source
from space.frontend.programs import calls, exits, numbers, ufuncs
from space.frontend.programs.arrays import scalar
from space.frontend.programs.builtin import unrolled
from space.frontend.programs.code import Body
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.expressions import usable
from space.frontend.programs.inputs import Inputs
from space.frontend.programs.joins import REFUSED, Join
from space.frontend.programs.library import LIBRARY
from space.frontend.programs.lists import new_list
from space.frontend.programs.liveness import liveness, loaded, stored
from space.frontend.programs.loops import Loops
from space.frontend.programs.values import Closure, settled
from space.frontend.programs.writer import Ended, Writer
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.promotion import widening

DEEPEST_CALL = 32
_GONE = Unusable("the function that it belongs to has returned")
_FOREIGN = {"numpy", "scipy", *sys.stdlib_module_names} - {"__main__"}
# The second and third lines go inside a comprehension's loops.
_READERS = {
    list: "_items_ = []\n _item_ = 0\n _items_.append(_item_)\n return _items_",
    any: "pass\n _item_ = 0\n if _item_: return True\n return False",
    all: "pass\n _item_ = 0\n if not _item_: return False\n return True",
}
Parameter = inspect.Parameter


class Frame(Loops):
    def __init__(
        self,
        w: Writer,
        captured: Captured,
        function: FunctionType,
        source: Source,
        find: FindSource,
        caller: "Frame | None" = None,
    ) -> None:
        super().__init__(w, captured, function)
        self.source, self.find, self.caller = source, find, caller
        self.live = liveness(source.node)
        self.locals, self.jumps, self.returns = self.live.locals, [], Join(w)
        self.is_library, self.declared = _is_library(function), {}
        self.called_at, self._top = w.place, Body()

    def place(self, node: ast.stmt) -> SourceLine:
        if self.is_library:
            return self.called_at
        return self.source.place(node.lineno, self.called_at.kernel_line if self.caller else None)

    def run(self, arguments: Mapping[str, Any]) -> Any:
        """What a helper returns. The outermost function leaves the program."""
        w, call = self.w, getattr(self.w, "call", self.call)
        self.variables = {
            name: settled(w, converted(value, self.declared.get(name)), name, self.is_library)
            for name, value in arguments.items()
        }
        w.call = self.call
        try:
            with suppress(Ended), w.inside(self._top):
                self.block(self.live.body)
                self.leave(None)
        finally:
            w.call, w.place = call, self.called_at
            self.variables = dict.fromkeys(self.locals, _GONE)
        return usable("The result", self.returns.close(self._top)["result"])

    def leave(self, value: Any) -> NoReturn:
        if self.caller is None and value is not REFUSED:
            exits.leave(self.w, value)
        is_lazy = self.is_library and self.w.body is self._top and not self.returns.paths
        self.returns.arrive({"result": settled(self.w, value, "result", is_lazy)})
        raise Ended

    def require_known(self, function: Any) -> None:
        is_own = isinstance(function, Closure | calls.Method)
        is_own |= bool(_elementwise(function))
        if not (is_own or calls.is_known(function) or _helper(function) or _is_record(function)):
            raise calls.unknown(function)

    def call(self, function: Any, /, *args: Any, **named: Any) -> Any:
        w = self.w
        self.require_known(function)
        if isinstance(function, Closure):
            outer = function.frame
            source = Source(outer.source.file, outer.source.lines, function.node)
            frame = self._frame(outer.function, source, outer.captured)
            frame.outer = outer
            return frame.run(_bound(function.node, function.defaults, args, named))
        if _is_record(function):
            return calls.checked(function.__name__, function, args, named)
        if isinstance(function, calls.Method):
            return calls.checked("This method", function, args, named)
        if _elementwise(function):
            return self._vectorized(function, args, named)
        if not calls.is_known(function):
            return self._inline(function, args, named)
        args = tuple(calls.present(w, arg) for arg in args)
        named = {name: calls.present(w, value) for name, value in named.items()}
        if isinstance(function, np.ufunc) and len(args) == function.nin + 1:
            args, named["out"] = args[:-1], args[-1]
        if (out := named.pop("out", None)) is not None:
            return ufuncs.write_out(w, out, self.call(function, *args, **named))
        if function in LIBRARY:
            return self._inline(LIBRARY[function], args, named, function.__name__)
        return calls.call(w, function, args, named)

    def _inline(
        self, decorated: Any, args: Sequence[Any], named: Mapping[str, Any], name: str = ""
    ) -> Any:
        if isinstance(decorated, MethodType):
            owner = self.captured.lift("self", decorated.__self__)
            decorated, args = decorated.__func__, (owner, *args)
        helper = _helper(decorated)
        assert helper is not None
        # Nothing that the library reads needs a guard.
        captured = Inputs(self.w, may_overlap=False) if _is_library(helper) else self.captured
        captured.lift(helper.__name__, helper)  # which records its code and its defaults
        source = self.find(helper)
        signature = inspect.signature(helper, follow_wrapped=False).parameters.values()
        defaults = {
            each.name: captured.lift(each.name, each.default)
            for each in signature
            if each.default is not each.empty
        }
        given = _bound(source.node, defaults, args, named, name or helper.__name__)
        frame = self._frame(helper, source, captured)
        frame.declared = declared_locals(decorated)
        return under_its_rules(decorated, frame.run, given)

    def _vectorized(self, function: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        if named or len(args) != function.nin or not all(isinstance(x, Scalar) for x in args):
            raise InputError(f"{function.__name__} is compiled for numbers. Call it in a loop.")
        with widening(True):
            result = self._inline(_elementwise(function), args, {})
        return numbers.convert(found := scalar(self.w, result), found.type)

    def _frame(self, function: FunctionType, source: Source, captured: Captured) -> "Frame":
        frame = Frame(self.w, captured, function, source, self.find, self)
        callers = self._stack()
        is_open = not frame.is_library and any(each.source.node is source.node for each in callers)
        if is_open or len(callers) > DEEPEST_CALL:
            name = getattr(source.node, "name", "This function")
            raise InputError(f"{name} calls itself, which cannot be compiled. Use a loop.")
        return frame

    def _stack(self) -> list["Frame"]:
        return [self, *(self.caller._stack() if self.caller else [])]

    def comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        """Over a tuple, it is unrolled. Otherwise it is a loop that appends to a list."""
        first, *others = node.generators
        reader = self._reader(node) if isinstance(node, ast.GeneratorExp) else list
        over = self.operand(first.iter)
        if reader in (any, all):  # they stop early, and the items after that are never computed
            return (self.call(Closure(_as_loop(node, reader), self, {}), over),)
        items = None if others or first.ifs else unrolled(over)
        if items is None:
            found = self.call(Closure(_as_loop(node, list), self, {}), over)
        else:
            inner = copy(self)
            inner.outer, inner.locals, inner.variables = self, {*stored(first.target)}, {}
            values = []
            for item in settled(self.w, items, "item", self.is_library):
                inner.assign(first.target, item)
                values.append(settled(self.w, inner.value(node.elt), "item", self.is_library))
            found = new_list(self.w, node, values)
        return found

    def _reader(self, node: ast.GeneratorExp) -> Any:
        """The function that takes a generator's items as soon as it is made."""
        match self.live.users[node]:
            case ast.Call(ast.Attribute(ast.Name(name), "extend")) if name not in loaded(node):
                return list
            case ast.Call(function, [first, *_]) if first is node:
                reader = self.captured_function(function)
                if any(reader is each for each in (sum, min, max, any, all, list, tuple)):
                    return reader
            case ast.Starred() | ast.Assign([ast.Tuple() | ast.List()]):
                return list
        raise InputError("A generator is compiled only as the argument of sum, any or the like.")


def _helper(function: Any) -> FunctionType | None:
    """The plain function, if this is one whose code is read. A library's are not."""
    function = function.__func__ if isinstance(function, MethodType) else function
    function = function.function if getattr(function, "is_traced", None) is True else function
    plain = undecorated(function)
    if not isinstance(plain, FunctionType) or plain is static:
        return None
    is_plain = not plain.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    return plain if is_plain and str(plain.__module__).partition(".")[0] not in _FOREIGN else None


def _elementwise(function: Any) -> FunctionType | None:
    """The function under `numba.vectorize`, unless that declares signatures."""
    is_lazy = type(function).__name__ == "DUFunc" and not function._frozen
    return function._dispatcher.py_func if is_lazy else None


def _is_library(function: FunctionType) -> bool:
    return str(function.__module__).startswith(f"{__package__}.")


def _is_record(function: Any) -> bool:
    """Whether it makes a named tuple, and does nothing else."""
    is_tuple = isinstance(function, type) and function.__bases__ == (tuple,)
    return is_tuple and hasattr(function, "_fields") and not function._field_defaults


def _bound(
    node: ast.FunctionDef | ast.Lambda,
    defaults: Mapping[str, Any],
    args: Sequence[Any],
    named: Mapping[str, Any],
    name: str = "This function",
) -> dict[str, Any]:
    own = node.args
    if own.kwarg:
        raise InputError(f"{name} takes **{own.kwarg.arg}. Name each parameter.")
    groups = {
        Parameter.POSITIONAL_ONLY: own.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: own.args,
        Parameter.VAR_POSITIONAL: [own.vararg] if own.vararg else [],
        Parameter.KEYWORD_ONLY: own.kwonlyargs,
    }
    parameters = [
        Parameter(each.arg, kind, default=defaults.get(each.arg, Parameter.empty))
        for kind, group in groups.items()
        for each in group
    ]
    try:
        bound = inspect.Signature(parameters).bind(*args, **named)
    except TypeError as error:
        raise InputError(f"{name} cannot be compiled with these arguments: {error}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


@lru_cache(256)
def _as_loop(node: ast.ListComp | ast.GeneratorExp, reader: Any) -> ast.FunctionDef:
    """A function of the first iterable, which gives what the reader makes of the items."""
    function: Any = ast.parse("def f(_iterable_):\n " + _READERS[reader]).body[0]
    for each in ast.walk(function):
        ast.copy_location(each, node)
    body = function.body[1:3]
    body[0].value = node.elt
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = [ast.copy_location(ast.If(test, body, []), node)]
        over = ast.Name("_iterable_", ast.Load()) if clause is node.generators[0] else clause.iter
        body = [ast.copy_location(ast.For(clause.target, over, body, []), node)]
    function.body[1:3] = body
    return function  # type: ignore[no-any-return]

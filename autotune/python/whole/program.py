"""Runs a function compiled whole if it can be, and otherwise split into Python and parts.

Each part is a `WholeProgram` again. It is compiled for the types that reach it, or split further.
"""

import ast
import inspect
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from types import CellType, FunctionType
from typing import Any

import numpy as np

from autotune.python.compiled import Compiled, Refused
from autotune.python.guards import Arguments
from autotune.python.origin import Origin, origin
from autotune.python.signature import types_of
from autotune.python.source import Sources, code_objects
from autotune.python.whole.outlining import RUNTIME, UNSET, definition
from autotune.python.whole.splitting import SplitFunction, has_loop, is_over_elements
from autotune.python.whole.tensor_writes import run_marking_writes
from autotune.runtime.settings import PathLike
from autotune.runtime.variant import compiling
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from space.errors import InputError
from space.frontend.loops.statements import Source
from space.frontend.programs.liveness import body_of, loaded, parameters_of

SMALL_ARRAY = 1024  # elements. On fewer, code with no loop gains less than its call costs
MOST_VERSIONS = 32  # a part that needs more is given new objects on every call
DEEPEST_HELPER = 32  # calls of itself. Each takes three frames of the stack, where Python takes one
_REFLECTION = {"locals", "vars", "eval", "exec", "dir", "super", "__class__"}

# If it is set, it is told of every program that is about to run compiled, with its arguments.
VISITOR: ContextVar[Callable[["WholeProgram", Arguments], None] | None] = ContextVar(
    "visitor", default=None
)


@dataclass(frozen=True)
class Settings:
    """What a decorated function shares with its parts and its helpers."""

    sources: Sources
    widen: bool
    strict: bool
    db: PathLike | None
    threads: int | None
    fastmath: bool = False
    helpers: dict[FunctionType, Callable[..., Any]] = field(default_factory=dict)


class WholeProgram:
    """Called with a value for each parameter, in order. `source` may be outlined syntax."""

    def __init__(self, function: FunctionType, source: Source, settings: Settings) -> None:
        self.function, self.source, self.settings = function, source, settings
        self.compiled = Compiled(
            function,
            settings.sources.find,
            source,
            settings.widen,
            settings.db,
            settings.threads,
            settings.fastmath,
        )
        self.drivers: dict[Hashable, Driver] = {}  # for the types that it was refused for
        self._has_loop = has_loop(source.node)

    def __call__(self, *arguments: Any) -> Any:
        if self.drivers and (driver := self.drivers.get(types_of(arguments))):
            return run_marking_writes(driver.run, arguments)
        try:
            if visit := VISITOR.get():
                visit(self, arguments)
            return self.compiled(*arguments)
        except Refused as refusal:
            if self.settings.strict:
                raise InputError(
                    f"With strict=True, no statement may stay in Python.\n\n{refusal}"
                ) from None
            with boundary, compiling:
                driver = self.drivers[types_of(arguments)] = Driver(self, refusal, arguments)
        return run_marking_writes(driver.run, arguments)

    def attempt(self, *arguments: Any) -> Any:
        """As a part. It gives None, and has done nothing, if Python had better run it."""
        if not self.is_worth_it(arguments):
            return None
        if len(self.compiled.versions) >= MOST_VERSIONS:
            warn_once(
                f"{self.source.place(self.source.node.lineno)}\nThis runs in Python from now on, "
                f"since it was compiled {MOST_VERSIONS} times, for other objects or constants."
            )
            return None
        return self(*arguments)

    def is_worth_it(self, arguments: Arguments) -> bool:
        return self._has_loop or any(
            isinstance(x, np.ndarray) and x.size >= SMALL_ARRAY for x in arguments
        )

    def with_helpers(self) -> list["WholeProgram"]:
        """It, the helpers that its Python statements have called, and all their parts."""
        helpers = [
            x.program for x in list(self.settings.helpers.values()) if isinstance(x, _Helper)
        ]
        return [part for each in (self, *helpers) for part in each.programs()]

    def programs(self) -> Iterator["WholeProgram"]:
        """This one and all its parts."""
        yield self
        for driver in list(self.drivers.values()):
            for part in driver.parts:
                yield from part.programs()


class Driver:
    """The function's own statements as Python runs them, with calls of the parts among them."""

    def __init__(self, program: WholeProgram, refusal: Refused, arguments: Arguments) -> None:
        function, source, self._settings = program.function, program.source, program.settings
        node, self._module = source.node, function.__globals__.get("__name__")
        lines = {n for x in body_of(node) for n in range(x.lineno, (x.end_lineno or 0) + 1)}
        causes = {x.place.kernel_line: x.reason for x in reversed(refusal.causes)}
        names = dict(zip(parameters_of(node), arguments, strict=True))
        # An argument is at fault, or the size. Its statements are then tried one by one.
        apart = any(x.place.kernel_line not in lines for x in refusal.causes) or not causes
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))

        def is_helper(name: str) -> bool:
            return name in cells or self._is_own(function.__globals__.get(name))

        self.split = SplitFunction(
            node, function.__name__, causes, is_helper, function.__globals__, apart
        )
        self.parts = [
            WholeProgram(function, replace(source, node=x.function), self._settings)
            for x in self.split.parts
        ]
        self.run = _function(
            self.split.function, source.file, function, cells | {RUNTIME: CellType(self)}
        )
        vectors = [name for name, x in names.items() if isinstance(x, np.ndarray) and x.ndim == 1]
        for loop, reason in self.split.python.items():
            if is_over_elements(loop, vectors):
                warn_once(
                    f"{source.place(loop.lineno)}\nThis loop stays in Python, and will be slow. "
                    + reason
                )

    @staticmethod
    def is_set(value: object) -> bool:
        return type(value) is not str or value != UNSET

    def helper(self, function: Any) -> Any:
        """What to call in the place of one of the user's own functions."""
        if type(function) is not FunctionType:
            return function
        helpers = self._settings.helpers
        if function not in helpers and self._is_own(function) and len(helpers) < MOST_VERSIONS**2:
            helpers[function] = _Helper.of(function, self._settings)
        return helpers.get(function, function)

    def _is_own(self, function: Any) -> bool:
        if type(function) is not FunctionType:
            return False
        return origin(function) is Origin.USER or function.__module__ == self._module


class _Helper:
    def __init__(self, program: WholeProgram) -> None:
        self.program, self._code = program, program.function.__code__
        self._depth = 0

    @staticmethod
    def of(function: FunctionType, settings: Settings) -> Callable[..., Any]:
        try:
            return _Helper(WholeProgram(function, splittable(function, settings.sources), settings))
        except InputError:
            return function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        program, function = self.program, self.program.function
        values = args
        if kwargs or not len(args) == self._code.co_argcount == len(
            parameters_of(program.source.node)
        ):
            try:
                bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
            except TypeError:
                return function(*args, **kwargs)
            bound.apply_defaults()
            values = tuple(bound.arguments.values())
        is_usable = (
            function.__code__ is self._code and len(program.compiled.versions) < MOST_VERSIONS
        )
        if not (is_usable and self._depth < DEEPEST_HELPER and program.is_worth_it(values)):
            return function(*args, **kwargs)
        self._depth += 1
        try:
            return program(*values)
        finally:
            self._depth -= 1


def splittable(function: FunctionType, sources: Sources) -> Source:
    """Its source, unless its statements would mean something else in another function."""
    code, source = function.__code__, sources.find(function)
    names = {name for each in code_objects(code) for name in (*each.co_names, *each.co_freevars)}
    words = {getattr(x, "attr", None) or getattr(x, "id", "") for x in ast.walk(source.node)}
    is_mangled = any(word.startswith("__") and not word.endswith("__") for word in words)
    is_coroutine = code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)
    if is_coroutine or is_mangled or names & _REFLECTION & {*loaded(source.node)}:
        raise InputError(f"{function.__name__} is a generator, or looks at its own scope.")
    return source


def _function(
    node: ast.FunctionDef, file: str, like: FunctionType, cells: dict[str, CellType]
) -> FunctionType:
    """It shares its globals and its closure with the function that it is made from."""
    inner = copy(node)
    inner.name = "_autotune_function"  # the function's own name may be a global that it calls
    outer = ast.Module([definition("outer", list(cells), [inner])], [])
    every = code_objects(compile(outer, file, "exec", dont_inherit=True))
    code = next(each for each in every if each.co_name == inner.name).replace(co_name=like.__name__)
    return FunctionType(
        code, like.__globals__, None, None, tuple(cells[name] for name in code.co_freevars)
    )

"""`@autotune.fuse`: NumPy array code, traced into one kernel."""

import inspect
import linecache
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Unpack, overload

from autotune.python.function import Function, Options, Translation
from autotune.python.stand_ins import is_library, with_stand_ins
from autotune.python.watch import Watch
from autotune.runtime.kernel_file import KernelFile, PythonSource
from space.errors import InputError
from space.frontend.tracing.trace import Trace, trace


class Fused(Function):
    """A NumPy function that is traced once for each combination of shapes and types."""

    is_inlined = True  # another fused function that calls it traces its code

    def translate(self, arguments: Mapping[str, Any]) -> Translation:
        try:
            traced, watch = self._trace_twice(arguments)
        except Exception as error:
            raise self._located(error) from None
        formula, build = traced.formula, traced.build
        python = self._python_source(formula.lines)
        is_tuple = len(formula.definition.outputs) > 1
        return Translation(
            KernelFile(self.name, formula.definition, [formula.sizes], python=python),
            traced.tape.reader(traced.slots),
            lambda outputs, _: build(outputs if is_tuple else (outputs,)),
            traced.fixed,
            watch.is_current,
        )

    def _trace_twice(self, arguments: Mapping[str, Any]) -> tuple[Trace, Watch]:
        """The first run may fill a cache. A kernel can stand in only if the second repeats it."""
        stood_in = True
        try:
            first = self._trace(arguments, stood_in)
        except Exception as error:
            # The code may do something to its constants that only real arrays allow.
            stood_in = False
            try:
                first = self._trace(arguments, stood_in)
            except Exception:
                raise error from error.__cause__
        if stood_in and first.captures_arrays:
            # Logged formulas have a captured array as a constant, so it is a proxy only if need be.
            with suppress(Exception):
                first, stood_in = self._trace(arguments, False), False
        watch = Watch(self.function, arguments.values(), stood_in)
        second = self._trace(arguments, stood_in)
        if not watch.is_current():
            raise InputError(
                "It changes a variable or an object outside itself each time that it runs, as it "
                "has now done twice, and a kernel would not. Make that change outside it."
            )
        if not first.agrees_with(second):
            raise InputError(
                "It computed different things in two runs on the same arguments. Draw random "
                "numbers and read counters outside it, and pass them in."
            )
        return second, watch

    def _trace(self, arguments: Mapping[str, Any], stood_in: bool) -> Trace:
        def run(traced: dict[str, Any]) -> Any:
            bound = self._signature.bind_partial()
            bound.arguments.update(traced)
            function = with_stand_ins(self.function) if stood_in else self.function
            return function(*bound.args, **bound.kwargs)

        return trace(run, self.function.__code__, arguments, self.widen)

    def _python_source(self, lines: tuple[int, ...]) -> PythonSource | None:
        code = self.function.__code__
        try:
            text, first_line = inspect.getsourcelines(code)
        except OSError:  # typed at the prompt, or made by exec
            return None
        return PythonSource(code.co_filename, first_line, "".join(text), lines)

    def _located(self, error: BaseException) -> BaseException:
        """A refusal, with the user's line that caused it. The function's own errors stay."""
        refusal = error if isinstance(error, InputError) else error.__cause__
        if not isinstance(refusal, InputError):
            return error
        place = f"{self.name}: "
        for frame, number in traceback.walk_tb(error.__traceback__):
            if not is_library(frame.f_globals.get("__name__", "")):
                file = frame.f_code.co_filename
                line = linecache.getline(file, number).strip()
                place = f"{self.name}, {file}, line {number}: {line}\n"
        return InputError(f"{place}{refusal}")


@overload
def fuse(function: Callable[..., Any], /, **options: Unpack[Options]) -> Fused: ...
@overload
def fuse(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Turn a function of NumPy arrays into a kernel that computes the same.

    It takes `threads`, `db`, `example` and `widen`, and Numba's `parallel`, `cache` and `nogil`.
    """
    return Fused.decorate(function, options)

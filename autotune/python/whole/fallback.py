"""What runs the calls of a decorated function that no single kernel can take."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import BoundArguments
from types import FunctionType
from typing import TYPE_CHECKING, Any

from autotune.python.guards import Arguments
from autotune.python.translation import UnfitNumber
from autotune.python.whole.program import Settings, WholeProgram, splittable
from autotune.python.whole.tensor_writes import run_marking_writes
from autotune.runtime.warn import warn_once
from space.errors import Error, InputError
from space.frontend.programs.code import Region, statements
from space.frontend.programs.failures import Overflow

if TYPE_CHECKING:
    from autotune.python.whole.reports import Report

__all__ = ["Fallback", "Settings"]


class Fallback:
    def __init__(
        self,
        function: FunctionType,
        settings: Settings,
        bound: Callable[[Arguments], BoundArguments],
    ) -> None:
        self._function, self._settings, self._bound = function, settings, bound

    @cached_property
    def program(self) -> WholeProgram:
        return WholeProgram(
            self._function, splittable(self._function, self._settings.sources), self._settings
        )

    @cached_property
    def run(self) -> Callable[..., Any]:
        """It takes a value for each parameter, in order."""
        try:
            return self.program
        except InputError as error:
            if self._settings.strict:
                raise
            warn_once(f"{error} Until then, it runs in Python.")
        return self._in_python

    def run_refused(self, arguments: Arguments, reason: Exception) -> Any:
        """Compiled code would go on with a NaN or a wrapped number where the kernel could not."""
        is_pythons = isinstance(reason, ArithmeticError | ValueError) and not isinstance(
            reason, Error
        )
        if not (is_pythons or isinstance(reason, UnfitNumber)):
            return self.run(*arguments)
        if self._settings.strict:
            raise reason
        try:
            return self._in_python(*arguments)
        except OverflowError as error:
            raise error if is_pythons else Overflow(str(reason)) from None

    def compiles_whole(self, arguments: Arguments) -> bool:
        with suppress(InputError):
            return bool(self.program.compiled.translate(arguments))
        return False

    def has_time_loop(self, arguments: Arguments) -> bool:
        """Whether it is compiled whole, with a loop of stencils whose steps may be tiled."""
        with suppress(InputError):
            body = self.program.compiled.translate(arguments).program.body
            return any(isinstance(x, Region) and x.is_time_loop for x in statements(body))
        return False

    def refresh(self) -> None:
        for program in self.run.with_helpers() if isinstance(self.run, WholeProgram) else ():
            program.compiled.refresh()

    def report(self, arguments: Arguments | None = None) -> "Report":
        from autotune.python.whole.reports import Report

        return Report.of(self.program, arguments)

    def _in_python(self, *arguments: Any) -> Any:
        bound = self._bound(arguments)
        return run_marking_writes(lambda *_: self._function(*bound.args, **bound.kwargs), arguments)

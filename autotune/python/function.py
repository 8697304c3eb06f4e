"""A decorated function: its options, and the methods that it shares with a loaded kernel."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from autotune.library import Plan
from autotune.python.dispatch.cache import NoKernel
from autotune.python.dispatch.router import Router
from autotune.python.guards import Arguments
from autotune.python.options import Example, Options, checked_options
from autotune.python.source import Sources
from autotune.python.translation import TranslatedKernel, Translation
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic
from autotune.system.boundary import boundary
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.fallback import Fallback
    from autotune.search.job import Result


class Specialized(NamedTuple):
    translation: Translation
    kernel: TranslatedKernel
    arguments: Arguments  # the function's, and then the hidden ones


class DecoratedFunction(Router):
    """Called as the function is, and translated once for each signature of its arguments."""

    is_traced = False  # if so, another decorated function that calls it inlines its code

    def __init__(
        self,
        function: Callable[..., Any],
        db: PathLike | None = None,
        threads: int | None = None,
        example: Example | None = None,
        schedule: str | None = None,
        widen: bool = False,
        dynamic: Dynamic = None,
        strict: bool = False,
        fastmath: bool = False,
    ) -> None:
        if not inspect.isfunction(function):
            raise InputError(
                f"Expected a function written with def, not {function!r}. "
                "Give options by keyword, as in threads=1."
            )
        update_wrapper(self, function, updated=())
        self.name = function.__name__
        self.db, self.threads, self.example, self.schedule = db, threads, example, schedule
        self.widen, self.dynamic, self.strict = widen, checked_dynamic(dynamic), strict
        self.fastmath = fastmath
        self.sources = Sources(function)
        super().__init__(function)

    @classmethod
    def decorate(cls, function: Callable[..., Any] | None, options: Options) -> Any:
        """The decorated function, or with no function a decorator."""
        checked = checked_options(options)
        return partial(cls, **checked) if function is None else cls(function, **checked)

    @boundary
    def _new_fallback(self) -> "Fallback":
        from autotune.python.whole.fallback import Fallback, Settings

        settings = Settings(
            self.sources, self.widen, self.strict, self.db, self.threads, self.fastmath
        )
        return Fallback(self.function, settings, self.bound)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self.parameters)})>"

    @boundary
    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it, and otherwise with the function's code."""
        from joblib import wrap_non_picklable_objects

        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.name, None) is self:
            return str(self.name)
        function = wrap_non_picklable_objects(self.function, keep_wrapper=False)
        options = self._options
        del options["example"]
        return partial(type(self), **options), (function,), {"sources": self.sources}

    def tune(self, /, *args: Any, **kwargs: Any) -> "Result":
        """`Kernel.tune`. A keyword that names one of the function's parameters goes to it."""
        result: Result = self._delegate("tune", args, kwargs)
        self.refresh()  # other shapes may now have a nearest record
        return result

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        return self._delegate("plan", args, kwargs)  # type: ignore[no-any-return]

    def show(self, /, *args: Any, **kwargs: Any) -> str:
        return self._delegate("show", args, kwargs)  # type: ignore[no-any-return]

    @boundary
    def explain(self, /, *args: Any, **kwargs: Any) -> Any:
        """With no arguments, it covers every variant compiled so far, of any type or rank."""
        from autotune.explain.explanation import explain

        if args or kwargs.keys() - {"measure"} or not self.parameters:
            return self._delegate("explain", args, kwargs)
        if self._has_fallen_back:
            return self.fallback.report().explain(**kwargs)
        return explain([each for kernel in self._kernels() for each in kernel.subjects()], **kwargs)

    @property
    def _has_fallen_back(self) -> bool:
        return any(each._refused for each in (self, *self._leaves.made.values()))

    def _kernels(self) -> list[TranslatedKernel]:
        functions: list[DecoratedFunction] = [self, *self._leaves.made.values()]
        return [kernel for each in functions for kernel in each._cache.kernels()]

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        try:
            return self.specialize(arguments).translation.source.definition.compute
        except InputError:
            if not self.may_roll:
                raise
        return self._unrolling().formula(*args, **kwargs)

    def with_schedule(self, schedule: str) -> Self:
        return self.with_options(schedule=schedule)

    def with_options(self, **changed: Any) -> Self:
        copy = type(self)(self.function, **self._options | changed)
        copy.sources = self.sources
        return copy

    @property
    def _options(self) -> dict[str, Any]:
        names = "db", "threads", "example", "schedule", "widen", "dynamic", "strict", "fastmath"
        return {name: getattr(self, name) for name in names}

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in self._kernels():
            kernel.refresh()
        if self._has_fallen_back:
            self.fallback.refresh()

    def specialize(self, arguments: Arguments) -> Specialized:
        try:
            entry, values = self._entry_for(arguments)
        except NoKernel as refusal:
            raise refusal.args[0] from None
        return Specialized(entry.translation, entry.kernel, values)

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        try:
            entry, values = self._entry_for(arguments)
        except NoKernel as refusal:
            if self.schedule is not None or options.get("out") is not None:
                raise refusal.args[0] from None
            return getattr(self.fallback.report(arguments), method)(**options)
        return getattr(entry.kernel, method)(*entry.translation.operands(values), **options)

"""A decorated function, which is translated once for each signature of its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial, update_wrapper
from itertools import chain, repeat
from operator import is_
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from autotune.library import Plan
from autotune.python.dispatch.bounded import trim
from autotune.python.dispatch.cache import NoKernel, TranslationCache
from autotune.python.dispatch.entry import Entry, pattern_of_types
from autotune.python.guards import (
    NOTHING_HIDDEN,
    Arguments,
    Hidden,
    same_items,
)
from autotune.python.options import Example, Options, checked_options
from autotune.python.signature import (
    is_constant,
)
from autotune.python.source import Sources
from autotune.python.translation import TranslatedKernel, Translation, UnfitCall
from autotune.runtime.dlpack import has_tensor, viewed, with_tensors
from autotune.runtime.entry.table import Table
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic
from autotune.runtime.variant import compiling
from autotune.system.boundary import boundary
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.fallback import Fallback
    from autotune.search.job import Result


class Specialized(NamedTuple):
    translation: Translation
    kernel: TranslatedKernel
    arguments: Arguments  # the function's, and then the hidden ones


class Function(ABC):
    """Called as the function is, with the methods of a loaded kernel."""

    __slots__ = ("__call__", "__dict__", "__weakref__")  # as in a kernel
    __call__: Callable[..., Any]
    is_traced = False  # if so, another decorated function that calls it inlines its code
    refusals: type[Exception] = InputError  # of `translate`, after which it runs as a program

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
        self.function = function
        self.name = function.__name__
        self.db, self.threads, self.example, self.schedule = db, threads, example, schedule
        self.widen, self.dynamic, self.strict = widen, checked_dynamic(dynamic), strict
        self.fastmath = fastmath
        self.sources = Sources(function)
        self._code: object = None
        self._read_parameters()

    def _read_parameters(self) -> None:
        """A reload can replace the function's code and its defaults in place."""
        function = self.function
        self._defaults = function.__defaults__, dict(function.__kwdefaults__ or {})
        self._signature = inspect.signature(function, follow_wrapped=False)
        kinds = [each.kind.description for each in self._signature.parameters.values()]
        self.is_variadic = any("variadic" in kind for kind in kinds)
        if self._code is not function.__code__:
            self._code, self.parameters = function.__code__, tuple(self._signature.parameters)
            self._positional = function.__code__.co_argcount
            self._cache = TranslationCache(self, self._miss)
            self._fallback: Fallback | None = None
            self._refused: dict[Hashable, Arguments] = {}  # the calls that it has taken
            self.__call__ = self._route

    @classmethod
    def decorate(cls, function: Callable[..., Any] | None, options: Options) -> Any:
        """The decorated function, or with no function a decorator."""
        checked = checked_options(options)
        return partial(cls, **checked) if function is None else cls(function, **checked)

    @abstractmethod
    def translate(
        self,
        arguments: Mapping[str, Any],
        hidden: Hidden = NOTHING_HIDDEN,
        counts: Collection[int] = (),
    ) -> Translation:
        """It may use arrays' shapes and types, but not their contents or strides.

        `counts` are the positions, among the arguments and then the hidden values, of integers
        that should be sizes and not constants.
        """

    def _route(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that has keywords or constants, or is the first of its kind."""
        if has_tensor(args) or (kwargs and has_tensor(kwargs.values())):
            return self._call_on_arrays(args, kwargs)
        if not kwargs and self._positional == len(self.parameters):
            given, missing = args, self._positional - len(args)
            if 0 < missing <= len(defaults := self.function.__defaults__ or ()):
                given += defaults[-missing:]
                if not any(map(is_constant, args)):
                    return self._miss(*given, omitted=missing)
            if len(given) == self._positional and (groups := self._cache.groups_of(given, most=1)):
                return groups[0].table.function(*given)
        arguments, out = self.bind(args, kwargs)
        groups = self._cache.groups_of(arguments, most=1)
        return (groups[0].table.function if groups else self._miss)(*arguments, out=out)

    def _call_on_arrays(self, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        arrays = list(map(viewed, chain(self.parameters, repeat("an argument")), args))
        named = {name: viewed(name, value) for name, value in kwargs.items()}
        results = self(*arrays, **named)
        return with_tensors(results, (*args, *kwargs.values()), (*arrays, *named.values()))

    def _miss(self, /, *given: Any, out: object = None, omitted: int = 0) -> Any:
        """A call that no case of a table has taken, with defaults for the `omitted` arguments."""
        if self._has_reloaded() and len(given) != len(self.parameters):
            return self._route(*given[: len(given) - omitted])
        arguments = tuple(map(viewed, self.parameters, given))
        if self._refused and out is None and self._cache.refusal_key(arguments) in self._refused:
            return self.fallback.run(*arguments)
        try:
            entry, values = self._cache.entry_for(arguments)
            entry.kernel.refuse_unfit(operands := entry.translation.operands(values))
        except (NoKernel, UnfitCall) as refusal:
            if out is not None or self.schedule is not None:
                raise refusal.args[0] if isinstance(refusal, NoKernel) else refusal from None
            is_lasting = isinstance(refusal, NoKernel)
            reason = refusal.args[0] if is_lasting else refusal
        else:
            return self._run(entry, values, operands, out, omitted)
        result = self.fallback.run_refused(arguments, reason)
        if is_lasting:  # and no error, which may be all that a kernel was refused for
            self._learn_refusal(arguments, all(map(is_, given, arguments)), omitted)
        return result

    def _run(
        self, entry: Entry, values: Arguments, operands: Arguments, out: object, omitted: int
    ) -> Any:
        if not entry.translation.guards.unseen:
            self._learn(entry, values, out, omitted)
        return entry.translation.result(entry.kernel(*operands, out=out), values)

    @property
    def fallback(self) -> "Fallback":
        if self._fallback is None:
            with boundary:
                from autotune.python.whole.fallback import Fallback, Settings

            settings = Settings(
                self.sources, self.widen, self.strict, self.db, self.threads, self.fastmath
            )
            self._fallback = Fallback(self.function, settings, self.bound)
        return self._fallback

    def _learn_refusal(self, arguments: Arguments, is_direct: bool, omitted: int) -> None:
        with compiling:
            self._refused[self._cache.refusal_key(arguments)] = list(filter(is_constant, arguments))
            trim(self._refused)
            if is_direct and self._cache.is_empty and self._positional == len(arguments):
                given = arguments[: len(arguments) - omitted]
                self._direct().add(pattern_of_types(given), NoKernel, self._run_whole)

    def _run_whole(self, *arguments: Any, out: object = None) -> Any:
        function, defaults = self.function, self._defaults[0]
        if function.__code__ is self._code and function.__defaults__ is defaults:
            missing = self._positional - len(arguments)
            return self.fallback.run(*arguments, *(defaults or ())[-missing:] if missing else ())
        self._has_reloaded()
        return self._route(*arguments)

    def _learn(self, entry: Entry, values: Arguments, out: object, omitted: int) -> None:
        arguments, check = values[: len(self.parameters)], entry.check
        for group in self._cache.groups_of(arguments, most=1):
            entry.learn(group.table, check, values, len(arguments), out)
        count, function, defaults = len(arguments) - omitted, self.function, self._defaults[0]
        if self._positional < len(arguments) or any(map(is_constant, arguments[:count])):
            return
        rest = tuple(arguments[count:])

        def with_defaults(args: Arguments) -> Arguments | None:
            return check((*args, *rest)) if function.__defaults__ is defaults else None

        entry.learn(self._direct(), with_defaults if omitted else check, values, count, out)

    def _direct(self) -> Table:
        """The table that every call goes to first, from now on."""
        with compiling:
            table = self._cache.direct = self._cache.direct or Table(self._route)
            self.__call__ = table.function
            return table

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
        if self._refused:
            return self.fallback.report().explain(**kwargs)
        return explain(
            [each for kernel in self._cache.kernels() for each in kernel.subjects()], **kwargs
        )

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        return self.specialize(arguments).translation.source.definition.compute

    def with_schedule(self, schedule: str) -> Self:
        return self.with_options(schedule=schedule)

    def with_options(self, **changed: Any) -> Self:
        """A copy that has seen no call."""
        copy = type(self)(self.function, **self._options | changed)
        copy.sources = self.sources
        return copy

    @property
    def _options(self) -> dict[str, Any]:
        names = "db", "threads", "example", "schedule", "widen", "dynamic", "strict", "fastmath"
        return {name: getattr(self, name) for name in names}

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in self._cache.kernels():
            kernel.refresh()
        if self._refused:
            self.fallback.refresh()

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        self._has_reloaded()
        named = dict(kwargs)
        takes_out = (
            "out" in self.parameters or self.function.__code__.co_flags & inspect.CO_VARKEYWORDS
        )
        out = None if takes_out else named.pop("out", None)
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as error:
            raise InputError(f"{self.name}({', '.join(self.parameters)}): {error}.") from None
        bound.apply_defaults()
        return tuple(viewed(*item) for item in bound.arguments.items()), out

    def bound(self, arguments: Arguments) -> inspect.BoundArguments:
        """The reverse of `bind`: the positions and keywords by which the function takes these."""
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self.parameters, arguments, strict=False))
        return bound

    def specialize(self, arguments: Arguments) -> Specialized:
        try:
            entry, values = self._cache.entry_for(arguments)
        except NoKernel as refusal:
            raise refusal.args[0] from None
        return Specialized(entry.translation, entry.kernel, values)

    def _has_reloaded(self) -> bool:
        function, (positional, named) = self.function, self._defaults
        now = function.__kwdefaults__ or {}
        is_same = function.__code__ is self._code and function.__defaults__ is positional
        if is_same and same_items([*now, *now.values()], [*named, *named.values()]):
            return False
        self._read_parameters()
        return True

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        try:
            entry, values = self._cache.entry_for(arguments)
        except NoKernel as refusal:
            if self.schedule is not None or options.get("out") is not None:
                raise refusal.args[0] from None
            return getattr(self.fallback.report(arguments), method)(**options)
        return getattr(entry.kernel, method)(*entry.translation.operands(values), **options)

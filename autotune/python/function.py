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
from autotune.python.containers import Structure, flatten
from autotune.python.dispatch.bounded import trim
from autotune.python.dispatch.cache import NoKernel, TranslationCache
from autotune.python.dispatch.entry import Entry, pattern_of_types
from autotune.python.guards import NOTHING_HIDDEN, Arguments, Hidden, same_items
from autotune.python.options import Example, Options, checked_options
from autotune.python.signature import is_constant
from autotune.python.source import Sources
from autotune.python.translation import TranslatedKernel, Translation, UnfitCall
from autotune.runtime.constants import snapshot_of
from autotune.runtime.dlpack import has_tensor, viewed, with_tensors
from autotune.runtime.entry.table import Table
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic
from autotune.runtime.variant import compiling
from autotune.system.boundary import boundary
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.fallback import Fallback
    from autotune.search.job import Result


# Each record that is known by its identity costs a trace. A model's layers are worth that, and a
# state that every call makes anew is not.
MOST_RECORDS = 16
LATEST = 4  # structures that are tried first, each by code of its own


class _NotFlat(Exception):
    """The leaves make no kernel, so the call runs on their containers. Its argument is why."""


class Specialized(NamedTuple):
    translation: Translation
    kernel: TranslatedKernel
    arguments: Arguments  # the function's, and then the hidden ones


class DecoratedFunction(ABC):
    """Called as the function is, with the methods of a loaded kernel."""

    __slots__ = ("__call__", "__dict__", "__weakref__")  # as in a kernel
    __call__: Callable[..., Any]
    is_traced = False  # if so, another decorated function that calls it inlines its code
    opens_records = False  # whether dataclasses are flattened, as tuples, lists and dicts are
    may_roll = False  # whether a loop that tracing could unroll may make it a whole program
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
        self.structure: Structure | None = None  # if it takes the leaves of such arguments
        self._code: object = None
        self._read_parameters()

    def _read_parameters(self) -> None:
        """A reload can replace the function's code and its defaults in place."""
        function = self.function
        self._defaults = function.__defaults__, dict(function.__kwdefaults__ or {})
        self._signature = inspect.signature(function, follow_wrapped=False)
        kinds = [each.kind.description for each in self._signature.parameters.values()]
        self._variadic = [n for n, kind in enumerate(kinds) if "variadic" in kind]
        if self._code is not function.__code__:
            self._code = function.__code__
            self._start(tuple(self._signature.parameters), function.__code__.co_argcount)

    def _start(self, parameters: tuple[str, ...], positional: int) -> None:
        self.parameters, self._positional = parameters, positional
        self._cache = TranslationCache(self, self._miss)
        self._fallback: Fallback | None = None
        self._refused: dict[Hashable, Arguments] = {}  # the calls that it has taken
        self._flat: dict[Hashable, Self] = {}  # itself as a function of leaves, for each structure
        self._latest: list[tuple[Callable[[Arguments], Arguments | None], Self]] = []  # of those
        self._records_vary = False
        self._twin: Self | None = None
        self.__call__ = self._route

    @property
    def is_variadic(self) -> bool:
        return bool(self._variadic) and not self.structure

    def flattened(self, arguments: Arguments) -> tuple[Self, Arguments]:
        """If containers hold arrays, the function that takes their leaves instead, and those.

        A mutable record is first known by its identity, as any object is, since logged formulas
        have its numbers as constants.
        """
        for read, flat in self._latest:
            if (known := read(arguments)) is not None:
                return flat, known
        found = not self.structure and flatten(arguments, self._variadic, self.opens_records)
        if not found:
            return self, arguments
        tokens, leaves = found
        if (other := self._flat.get(tokens)) is None:
            is_usual = not (self._records_vary or self._cache.unfit(arguments))
            if is_usual and not any(map(snapshot_of, leaves)):
                return self, arguments
            with compiling:
                flat = self._flat.setdefault(
                    tokens, self._for_leaves(structure := Structure(tokens))
                )
                trim(self._flat)
                self._latest = [(structure.reader(leaves), flat), *self._latest[: LATEST - 1]]
                return flat, leaves
        return other, leaves

    def _for_leaves(self, structure: Structure) -> Self:
        names, dynamic = structure.names(self.parameters), self.dynamic
        if isinstance(dynamic, tuple):  # a parameter's name stands for all of its leaves
            dynamic = tuple([leaf for name in dynamic for leaf in names.get(name, [name])])
        flat = self.with_options(dynamic=dynamic)
        flat.may_roll = self.may_roll
        flat.structure, leaves = structure, [leaf for each in names.values() for leaf in each]
        flat._start(tuple(leaves), len(leaves))
        return flat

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
            if self._flat and self._cache.is_empty and len(args) == self._positional:
                return self._miss(*args)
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
        flat, leaves = self.flattened(arguments)
        if flat is not self:
            try:
                return flat(*leaves) if out is None else flat(*leaves, out=out)
            except _NotFlat as refusal:
                cause = refusal.args[0]
            return self.fallback.run_refused(arguments, cause)
        if self._refused and out is None and self._cache.refusal_key(arguments) in self._refused:
            if self.structure:
                raise _NotFlat(self._refused[self._cache.refusal_key(arguments)][0])
            return self.fallback.run(*arguments)
        try:
            entry, values = self._cache.entry_for(arguments)
            entry.kernel.refuse_unfit(operands := entry.translation.operands(values))
        except (NoKernel, UnfitCall) as refusal:
            if self._turns_to_leaves(arguments):
                return self._miss(*given, out=out, omitted=omitted)
            if out is not None and self.may_roll and isinstance(refusal, NoKernel):
                return self._unrolling()._miss(*given, out=out, omitted=omitted)
            if out is not None or self.schedule is not None:
                raise refusal.args[0] if isinstance(refusal, NoKernel) else refusal from None
            is_lasting = isinstance(refusal, NoKernel)
            reason = refusal.args[0] if is_lasting else refusal
        else:
            if self._cache.group_count > MOST_RECORDS:
                self._turns_to_leaves(arguments)
            return self._run(entry, values, operands, out, omitted)
        if self.structure:
            if is_lasting:
                key, kept = self._cache.refusal_key(arguments), filter(is_constant, arguments)
                self._refused[key] = [InputError(str(reason)), *kept]
                trim(self._refused)
            raise _NotFlat(reason)
        result = self.fallback.run_refused(arguments, reason)
        if is_lasting:  # and no error, which may be all that a kernel was refused for
            self._learn_refusal(arguments, all(map(is_, given, arguments)), omitted)
        return result

    def _turns_to_leaves(self, arguments: Arguments) -> bool:
        """Flatten records from now on, if these have arrays in one and it is not done yet."""
        if self._records_vary or self.structure or not flatten(arguments, (), self.opens_records):
            return False
        self._records_vary = True
        return True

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
        if self._refused or any(flat._refused for flat in self._flat.values()):
            return self.fallback.report().explain(**kwargs)
        return explain([each for kernel in self._kernels() for each in kernel.subjects()], **kwargs)

    def _kernels(self) -> list[TranslatedKernel]:
        functions: list[DecoratedFunction] = [self, *self._flat.values()]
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

    def _unrolling(self) -> Self:
        """A twin that is one kernel wherever it can be, for what only a kernel offers."""
        if self._twin is None:
            twin = self.with_options()
            twin.may_roll, twin.structure = False, self.structure
            if self.structure:
                twin._start(self.parameters, self._positional)
            self._twin = twin
        return self._twin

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
        for kernel in self._kernels():
            kernel.refresh()
        if self._refused or any(flat._refused for flat in self._flat.values()):
            self.fallback.refresh()

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        if self.structure:
            return tuple(map(viewed, self.parameters, args)), kwargs.get("out")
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
        values = self.structure.build(arguments) if self.structure else arguments
        bound.arguments.update(zip(self._signature.parameters, values, strict=False))
        return bound

    def specialize(self, arguments: Arguments) -> Specialized:
        try:
            entry, values = self._entry_for(arguments)
        except NoKernel as refusal:
            raise refusal.args[0] from None
        return Specialized(entry.translation, entry.kernel, values)

    def _entry_for(self, arguments: Arguments) -> tuple[Entry, Arguments]:
        flat, leaves = self.flattened(arguments)
        try:
            return flat._cache.entry_for(tuple(map(viewed, flat.parameters, leaves)))
        except NoKernel:
            if flat is not self or not self._turns_to_leaves(arguments):
                raise
        return self._entry_for(arguments)

    def _has_reloaded(self) -> bool:
        function, (positional, named) = self.function, self._defaults
        now = function.__kwdefaults__ or {}
        if self.structure:  # the function that it was made from sees to that
            return False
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
            entry, values = self._entry_for(arguments)
        except NoKernel as refusal:
            if self.schedule is not None or options.get("out") is not None:
                raise refusal.args[0] from None
            return getattr(self.fallback.report(arguments), method)(**options)
        return getattr(entry.kernel, method)(*entry.translation.operands(values), **options)

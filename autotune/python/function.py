"""A decorated function, which is translated once for each signature of its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial, update_wrapper
from operator import is_
from types import MappingProxyType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np

from autotune.library import Plan
from autotune.python.dispatch import Entry, Group, OverlapError, TranslatedKernel, pattern_of_types
from autotune.python.guards import (
    Arguments,
    Hidden,
    ItemPlace,
    Place,
    can_be_hidden,
    same,
    same_items,
)
from autotune.python.signature import (
    Path,
    constant_signature,
    constants_of,
    is_constant,
    is_value,
    item_at,
    numbers_in,
    types_of,
    unfit_argument,
)
from autotune.python.source import Sources
from autotune.python.translation import Translation
from autotune.runtime.dlpack import viewed
from autotune.runtime.entry.table import Table
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.settings import Dynamic, PathLike, checked_dynamic, is_dynamic
from autotune.runtime.variant import compiling
from autotune.runtime.variants import MOST_VARIANTS
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from space.errors import InputError, suggest

if TYPE_CHECKING:
    from autotune.python.whole.fallback import Fallback
    from autotune.search.job import Result

__all__ = ["NOTHING_HIDDEN", "Function", "Options", "Translation"]

Example = Arguments | Callable[[], Arguments]
NOTHING_HIDDEN: Hidden = MappingProxyType({})
# A value that is set once stays a constant, and its kernel keeps the records that it was tuned to.
CHANGES_TO_HIDE = 2
CHANGES_TO_WARN = 8
VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Options(TypedDict, total=False):
    """The keywords of both decorators."""

    db: PathLike | None
    threads: int | None  # an upper bound
    example: Example | None  # the arguments for `file.py:function`, or a function that gives them
    dynamic: Iterable[str] | bool | None  # the sizes, or parameters, that are read at run time
    widen: bool  # Numba's numbers in place of the undecorated function's
    strict: bool  # refuse a function of which any statement would stay in Python
    parallel: bool | None  # Numba's. False means `threads=1`, unless `threads` is given
    cache: bool  # Numba's, with no effect: compiled code is always cached
    nogil: bool  # Numba's, with no effect: a long kernel always releases the GIL


class HasRun(InputError):
    """A trace has had side effects, so the function cannot be run once more in its place."""


class _NoKernel(Exception):
    """The function is not one kernel for these arguments. Its cause says why."""


class Specialized(NamedTuple):
    translation: Translation
    kernel: TranslatedKernel
    arguments: Arguments  # the function's, and then the hidden ones


class Function(ABC):
    """Called as the function is, with the methods of a loaded kernel."""

    __slots__ = ("__call__", "__dict__", "__weakref__")  # as in a kernel
    __call__: Callable[..., Any]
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
    ) -> None:
        if not inspect.isfunction(function):
            raise InputError(
                f"Expected a function written with def, not {function!r}. "
                "Give options by keyword, as in threads=1."
            )
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = function.__name__
        self.db, self.threads, self.example, self._schedule = db, threads, example, schedule
        self.widen, self.dynamic, self.strict = widen, checked_dynamic(dynamic), strict
        self.sources = Sources(function)
        self._code: object = None
        self._read_parameters()

    def _read_parameters(self) -> None:
        """A reload can replace the function's code and its defaults in place."""
        function = self.function
        self._defaults = function.__defaults__, dict(function.__kwdefaults__ or {})
        self._signature = inspect.signature(function, follow_wrapped=False)
        if self._code is not function.__code__:
            self._code, self.parameters = function.__code__, tuple(self._signature.parameters)
            self._positional = function.__code__.co_argcount
            self._groups: dict[Hashable, Group] = {}
            self._kernels: dict[Hashable, TranslatedKernel] = {}
            self._direct: Table | None = None  # for calls with no keyword and no constant
            self._fallback: Fallback | None = None
            self._refused: dict[Hashable, Arguments] = {}  # the calls that it has taken
            self.__call__ = self._route
            self._tuples: dict[Hashable, tuple[Any, set[Path]]] = {}  # the first, and what varied
            self._varying_items: list[tuple[Path, ...]] = [()]  # as the groups have them

    @classmethod
    def decorate(cls, function: Callable[..., Any] | None, options: Options) -> Any:
        """The decorated function, or with no function a decorator."""
        known = Options.__annotations__
        for name in options.keys() - known:
            raise InputError(f"The decorator takes no {name}=. {suggest(name, known)}")
        for name in ("widen", "strict", "parallel", "cache", "nogil"):
            if not isinstance(value := options.get(name), bool | None):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        threads = options.get("threads")
        if threads is None and options.get("parallel") is False:
            threads = 1
        db, example, widen = options.get("db"), options.get("example"), bool(options.get("widen"))
        dynamic = checked_dynamic(options.get("dynamic"))
        decorator = partial(
            cls,
            db=db,
            threads=threads,
            example=example,
            widen=widen,
            dynamic=dynamic,
            strict=bool(options.get("strict")),
        )
        return decorator if function is None else decorator(function)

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
        if not kwargs and self._positional == len(self.parameters):
            given, missing = args, self._positional - len(args)
            if 0 < missing <= len(defaults := self.function.__defaults__ or ()):
                given += defaults[-missing:]
                if not any(map(is_constant, args)):
                    return self._miss(*given, omitted=missing)
            if len(given) == self._positional and (groups := self._groups_of(given, most=1)):
                return groups[0].table.function(*given)
        arguments, out = self.bind(args, kwargs)
        groups = self._groups_of(arguments, most=1)
        return (groups[0].table.function if groups else self._miss)(*arguments, out=out)

    def _miss(self, /, *given: Any, out: object = None, omitted: int = 0) -> Any:
        """A call that no case of a table has taken, with defaults for the `omitted` arguments."""
        if self._has_reloaded() and len(given) != len(self.parameters):
            return self._route(*given[: len(given) - omitted])
        arguments = tuple(map(viewed, self.parameters, given))
        if self._refused and out is None and self._refusal_key(arguments) in self._refused:
            return self.fallback.run(*arguments)
        try:
            entry, values = self._current(arguments)
            entry.kernel.refuse_overlap(operands := entry.translation.operands(values))
        except (_NoKernel, OverlapError) as refusal:
            if out is not None or self._schedule is not None:
                raise refusal.args[0] if isinstance(refusal, _NoKernel) else refusal from None
            is_lasting = isinstance(refusal, _NoKernel)
        else:
            return self._run(entry, values, operands, out, omitted)
        result = self.fallback.run(*arguments)
        if is_lasting:  # and no error, which may be all that a kernel was refused for
            self._learn_refusal(
                arguments, is_direct=all(map(is_, given, arguments)) and not omitted
            )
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

            settings = Settings(self.sources, self.widen, self.strict, self.db, self.threads)
            self._fallback = Fallback(self.function, settings, self.bound)
        return self._fallback

    def _refusal_key(self, arguments: Arguments) -> Hashable:
        """Their types, and their shapes and values too if others of those types make a kernel."""
        types, groups = types_of(arguments), list(self._groups.values())
        if all(entry.types != types for group in groups for entry in group.entries):
            return types
        return types, *[getattr(x, "shape", None) or constant_signature(x) for x in arguments]

    def _learn_refusal(self, arguments: Arguments, is_direct: bool) -> None:
        with compiling:
            self._refused[self._refusal_key(arguments)] = list(filter(is_constant, arguments))
            _trim(self._refused)
            if is_direct and not self._groups and self._positional == len(arguments):
                self._direct = self._direct or Table(self._route)
                self._direct.add(pattern_of_types(arguments), self.fallback, self._run_whole)
                self.__call__ = self._direct.function

    def _run_whole(self, *arguments: Any, out: object = None) -> Any:
        if self.function.__code__ is self._code:
            return self.fallback.run(*arguments)
        self._has_reloaded()
        return self._route(*arguments)

    def _learn(self, entry: Entry, values: Arguments, out: object, omitted: int) -> None:
        arguments, check = values[: len(self.parameters)], entry.check
        for group in self._groups_of(arguments, most=1):
            entry.learn(group.table, check, values, len(arguments), out)
        count, function, defaults = len(arguments) - omitted, self.function, self._defaults[0]
        if self._positional < len(arguments) or any(map(is_constant, arguments[:count])):
            return
        rest = tuple(arguments[count:])

        def with_defaults(args: Arguments) -> Arguments | None:
            return check((*args, *rest)) if function.__defaults__ is defaults else None

        with compiling:
            self._direct = self._direct or Table(self._route)
        entry.learn(self._direct, with_defaults if omitted else check, values, count, out)
        self.__call__ = self._direct.function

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
        options = self.db, self.threads, None, self._schedule, self.widen, self.dynamic
        return type(self), (function, *options, self.strict), {"sources": self.sources}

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
        return explain([each for kernel in self._loaded() for each in kernel.subjects()], **kwargs)

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        return self.specialize(arguments).translation.source.definition.compute

    def with_schedule(self, schedule: str) -> Self:
        options = self.db, self.threads, self.example, schedule, self.widen, self.dynamic
        scheduled = type(self)(self.function, *options, self.strict)
        scheduled.sources = self.sources
        return scheduled

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in self._loaded():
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
            entry, values = self._current(arguments)
        except _NoKernel as refusal:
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

    def _groups_of(self, arguments: Arguments, most: int | None = None) -> list[Group]:
        """Those that may serve the call. The first has the fewest numbers that vary."""
        groups = []
        for paths in self._varying_items:
            try:
                group = self._groups.get((paths, constants_of(arguments, paths)))
            except (LookupError, TypeError):  # it has no such item, or cannot be hashed
                continue
            groups += [group] if group else []
            if len(groups) == most:
                break
        return groups

    def _current(self, arguments: Arguments) -> tuple[Entry, Arguments]:
        """An entry that serves the call, and the arguments with the hidden ones."""
        with boundary, compiling:
            if error := self._unfit(arguments):
                raise _NoKernel(error)
            types, groups = types_of(arguments), self._groups_of(arguments)
            alike = [(g, entry) for g in groups for entry in g.entries if entry.types == types]
            stale, varied = None, set[int]()
            for group, entry in alike:
                varied |= {*entry.translation.counts, *entry.differences(arguments)}
                if entry.differences(arguments):
                    continue
                if (values := entry.check(arguments)) is None:
                    self._drop(group, stale := entry)
                elif entry.admits(values):
                    return entry, values
            last = stale or (alike[-1][1] if alike else None)
            changes, pinned = (last.changes, last.pinned) if last else (Counter(), set())
            if stale:
                changes = self._count_changes(stale, arguments)
                if not stale.translation.guards.can_hide:
                    pinned |= {at for at in stale.translation.guards.places if changes[at] > 1}
            try:
                translation, hidden = self._translate(arguments, changes, pinned, varied)
            except self.refusals as error:
                raise error if isinstance(error, HasRun) else _NoKernel(error) from None
            values = (*arguments, *hidden.values())
            fixed = [self.parameters.index(name) for name in translation.fixed]
            entry = Entry(
                translation,
                self._kernel(translation),
                translation.guards.compile(),
                types,
                {n: arguments[n] for n in fixed if not is_constant(arguments[n])},
                [value for value in arguments if is_constant(value)],
                changes,
                pinned,
            )
            self._add(entry, arguments, hidden)
            if self._direct and self._fallback:
                self._direct.remove(self._fallback)
            return entry, values

    def _add(self, entry: Entry, arguments: Arguments, hidden: Hidden) -> None:
        paths = tuple(place.path for place in hidden if isinstance(place, ItemPlace))
        self._varying_items = sorted({*self._varying_items, paths}, key=len)
        if (key := (paths, constants_of(arguments, paths))) not in self._groups:
            self._groups[key] = Group(self._miss)
        group = self._groups[key]
        for old in [
            e for e in group.entries if e.kernel is entry.kernel and e.types == entry.types
        ]:
            if not old.differences(arguments):  # the formula cannot be had at this call's sizes
                self._drop(group, old)
        group.entries.append(entry)
        if is_full := len(group.entries) > MOST_VARIANTS:
            self._drop(group, group.entries[0])
        if _trim(self._groups) or is_full:
            warn_once(
                f"{self.name} has needed over {MOST_VARIANTS} translations, for different types, "
                "constants, or sizes whose values it depends on. Its explain() names those sizes."
            )

    def _drop(self, group: Group, entry: Entry) -> None:
        group.entries.remove(entry)
        for table in filter(None, (group.table, self._direct)):
            table.remove(entry)

    def _count_changes(self, stale: Entry, arguments: Arguments) -> Counter[Place | str]:
        guards = stale.translation.guards
        if guards.unseen:
            warn_once(
                f"{self.name} depends on {guards.unseen}, whose changes cannot be seen, so it is "
                "translated again on every call. Read that outside, and pass the value in."
            )
            return Counter()
        changes = stale.changes + Counter(set(guards.broken(arguments)))
        for gone in [each for each in changes if isinstance(each, Place)]:
            if gone not in guards.places:
                del changes[gone]
        for subject, count in changes.most_common(1):
            if count == CHANGES_TO_WARN:
                name = subject.name if isinstance(subject, Place) else subject
                warn_once(
                    f"{self.name} is translated again each time that {name} changes, which it has "
                    f"now done {count} times. Pass the numbers and arrays that vary as arguments."
                )
        return changes

    def _translate(
        self,
        arguments: Arguments,
        changes: Counter[Place | str],
        pinned: set[Place],
        varied: set[int],
    ) -> tuple[Translation, Hidden]:
        """With the values that vary as hidden arguments, where the code allows that."""
        named = dict(zip(self.parameters, arguments, strict=True))
        varying = {place: place.read() for place in self._varied_items(arguments)}
        for place, count in changes.items():
            if isinstance(place, Place) and count >= CHANGES_TO_HIDE and place not in pinned:
                with suppress(Exception):  # the translation will say what is missing
                    # An equal argument may take an immutable owner's place.
                    if can_be_hidden(value := place.read()) and not is_value(place.owner):
                        varying[place] = value
        no_integers = {place: value for place, value in varying.items() if type(value) is not int}
        for hidden in (varying, no_integers):  # an integer may be an axis, or a power
            if hidden and pinned.isdisjoint(hidden):
                with suppress(Exception):
                    translation = self._most_general(named, hidden, varied)
                    if translation.fixed <= named.keys():
                        return translation, hidden
            constant = hidden.keys() - no_integers.keys() or hidden
            pinned.update(place for place in constant if not isinstance(place, ItemPlace))
        return self._most_general(named, NOTHING_HIDDEN, varied), NOTHING_HIDDEN

    def _most_general(
        self, named: Mapping[str, Any], hidden: Hidden, varied: set[int]
    ) -> Translation:
        """The integers that it would depend on become sizes, if they vary and the code allows."""
        translation = self.translate(named, hidden)
        counts = [
            n
            for n, name in enumerate(named)
            if name in translation.fixed and is_dynamic(self.dynamic, name, n in varied)
        ]
        if self.dynamic is not False and not translation.fixed <= named.keys():
            counts += range(len(named), len(named) + len(hidden))
        values = [*named.values(), *hidden.values()]
        if counts := [n for n in counts if type(values[n]) in (int, np.int64)]:
            with suppress(Exception):
                if (general := self.translate(named, hidden, counts)).fixed < translation.fixed:
                    return general
        return translation

    def _varied_items(self, arguments: Arguments) -> Iterator[Place]:
        """The numbers in tuples that an earlier call had other values for."""
        for position, value in enumerate(arguments if self.dynamic is not False else ()):
            if paths := list(numbers_in(value, (position,))):
                key = position, constants_of([value], [(0, *path[1:]) for path in paths])
                first, varied = self._tuples.setdefault(key, (value, set()))
                _trim(self._tuples)
                for path in paths:
                    if not same(item := item_at(arguments, path), item_at(first, path[1:])):
                        varied.add(path)
                    if path in varied and can_be_hidden(item):
                        yield ItemPlace.of(self.parameters, arguments, path)

    def _kernel(self, translation: Translation) -> TranslatedKernel:
        """A translation that gives the same formula again needs no new code."""
        source = translation.source
        key = source.definition.identity, source.python, source.assumptions
        if key not in self._kernels:
            dynamic = self._dynamic_sizes(source)
            kernel = TranslatedKernel(source, self.db, self.threads, dynamic=dynamic)
            if self._schedule is not None:
                kernel = kernel.with_schedule(self._schedule)
            self._kernels[key] = kernel
            _trim(self._kernels)
        return self._kernels[key]

    def _dynamic_sizes(self, source: KernelFile) -> Dynamic:
        """A parameter's name stands for its sizes."""
        if not isinstance(self.dynamic, tuple):
            return self.dynamic
        sizes = {name: [name] for name in source.definition.size_names}
        sizes |= {each.name: each.size_names for each in source.definition.inputs if each.rank}
        sizes |= {argument: [size] for argument, size in source.assumptions.counts}
        for name in {*self.dynamic} - {*sizes, *self.parameters}:
            warn_once(f"{self.name} has no size {name} in this call. {suggest(name, sizes)}")
        wanted = {size for name in self.dynamic for size in sizes.get(name, ())}
        return tuple(filter(wanted.__contains__, source.definition.size_names))

    def _loaded(self) -> list[TranslatedKernel]:
        used = [entry.kernel for group in list(self._groups.values()) for entry in group.entries]
        return list(dict.fromkeys([*list(self._kernels.values()), *used]))

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        try:
            entry, values = self._current(arguments)
        except _NoKernel as refusal:
            if self._schedule is not None or options.get("out") is not None:
                raise refusal.args[0] from None
            return getattr(self.fallback.report(arguments), method)(**options)
        return getattr(entry.kernel, method)(*entry.translation.operands(values), **options)

    def _unfit(self, arguments: Arguments) -> InputError | None:
        """Why no translation can take such arguments."""
        if self.function.__code__.co_flags & VARIADIC:
            return InputError(f"{self.name} takes *args or **kwargs. Name each parameter.")
        for name, value in zip(self.parameters, arguments, strict=True):
            if problem := unfit_argument(name, value):
                return InputError(f"{self.name}: {problem}")
        return None


def _trim(cache: dict[Hashable, Any]) -> bool:
    """Drop the oldest entry of one that has grown too large."""
    if is_full := len(cache) > MOST_VARIANTS:
        del cache[next(iter(cache))]
    return is_full

"""A decorated function, which is translated to a kernel for each signature of its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from functools import partial, update_wrapper
from types import MappingProxyType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict

import numpy as np

from autotune.library import Plan
from autotune.python.guards import Arguments, Guards, Hidden, Place, can_be_hidden, same_items
from autotune.python.signature import OtherSignatureError, SignatureKernel, is_value, signature_of
from autotune.runtime.dlpack import viewed
from autotune.runtime.kernel import MOST_VARIANTS
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.settings import PathLike
from autotune.runtime.variant import compiling
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from space.errors import InputError, suggest

if TYPE_CHECKING:
    from autotune.search.job import Result

Example = Arguments | Callable[[], Arguments]
NOTHING_HIDDEN: Hidden = MappingProxyType({})
# A value that is set once stays a constant, and its kernel keeps the records that it was tuned to.
CHANGES_TO_HIDE = 2
CHANGES_TO_WARN = 8


class Options(TypedDict, total=False):
    """The keywords of both decorators."""

    db: PathLike | None
    threads: int | None  # an upper bound
    example: Example | None  # the arguments for `file.py:function`, or a function that gives them
    widen: bool  # Numba's numbers in place of the undecorated function's
    parallel: bool | None  # Numba's. False means `threads=1`, unless `threads` is given
    cache: bool  # Numba's, with no effect: compiled code is always cached
    nogil: bool  # Numba's, with no effect: a long kernel always releases the GIL


@dataclass(frozen=True)
class Translation:
    """What a function means for arguments of one signature, while its guards hold."""

    source: KernelFile  # its one workload has the sizes of these arguments
    inputs: Callable[[Arguments], Sequence[Any]]  # the kernel's; `tuple` if they are the same
    result: Callable[[Any, Arguments], Any]  # the function's, given what the kernel returned
    fixed: frozenset[str]  # the numeric arguments whose values it depends on
    guards: Guards


class StaysInPython(InputError):
    """No kernel is sure to compute what the function does, so a call runs the function itself."""


@dataclass(slots=True)
class _Entry:
    translation: Translation
    kernel: SignatureKernel
    check: Callable[[Arguments], Arguments | None]  # the compiled guards
    kept: Arguments  # the objects whose ids are in the signature
    changes: Counter[Place | str] = field(default_factory=Counter)  # that made it stale
    pinned: set[Place] = field(default_factory=set)  # they vary, but have to be constants


class Specialized(NamedTuple):
    translation: Translation
    kernel: SignatureKernel
    arguments: Arguments  # the function's, and then the hidden ones


class Function(ABC):
    """Called as the function is, with the methods of a loaded kernel."""

    def __init__(
        self,
        function: Callable[..., Any],
        db: PathLike | None = None,
        threads: int | None = None,
        example: Example | None = None,
        schedule: str | None = None,
        widen: bool = False,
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
        self.widen = widen
        self._code: object = None
        self._read_parameters()

    def _read_parameters(self) -> None:
        """A reload can replace the function's code and its defaults in place."""
        function = self.function
        self._defaults = function.__defaults__, dict(function.__kwdefaults__ or {})
        self._signature = inspect.signature(function, follow_wrapped=False)
        if any("variadic" in p.kind.description for p in self._signature.parameters.values()):
            raise InputError(f"{self.name} takes *args or **kwargs. Name each parameter.")
        if self._code is not function.__code__:
            self._code, self.parameters = function.__code__, tuple(self._signature.parameters)
            self._positional = function.__code__.co_argcount
            self._fixed: tuple[int, ...] = ()
            self._entries: dict[Hashable, _Entry] = {}
            self._kernels: dict[Hashable, SignatureKernel] = {}
            self._latest: _Entry | None = None

    @classmethod
    def decorate(cls, function: Callable[..., Any] | None, options: Options) -> Any:
        """The decorated function, or with no function a decorator."""
        known = Options.__annotations__
        for name in options.keys() - known:
            raise InputError(f"The decorator takes no {name}=. {suggest(name, known)}")
        for name in ("widen", "parallel", "cache", "nogil"):
            if not isinstance(value := options.get(name), bool | None):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        threads = options.get("threads")
        if threads is None and options.get("parallel") is False:
            threads = 1
        db, example, widen = options.get("db"), options.get("example"), bool(options.get("widen"))
        decorator = partial(cls, db=db, threads=threads, example=example, widen=widen)
        return decorator if function is None else decorator(function)

    @abstractmethod
    def translate(
        self, arguments: Mapping[str, Any], hidden: Hidden = NOTHING_HIDDEN
    ) -> Translation:
        """It may use arrays' shapes and types, but not their contents or strides."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            given = args
            if (missing := self._positional - len(args)) > 0:
                defaults = self.function.__defaults__ or ()
                given += defaults[-missing:] if missing <= len(defaults) else ()
            if (entry := self._latest) and (values := entry.check(given)) is not None:
                try:
                    return entry.translation.result(entry.kernel(*values), values)
                except OtherSignatureError:
                    self._latest = None
            if (entry := self._entry(given)) and (values := entry.check(given)) is not None:
                return self._run(entry, values, None)
        arguments, out = self.bind(args, kwargs)
        try:
            entry, values = self._current(arguments)
        except StaysInPython as error:
            if out is not None:
                raise
            warn_once(f"{error} Until then, such a call runs in Python.")
            bound = self.bound(arguments)
            return self.function(*bound.args, **bound.kwargs)
        return self._run(entry, values, out)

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
        return type(self), (function, self.db, self.threads, None, self._schedule, self.widen)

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
        return explain([each for kernel in self._loaded() for each in kernel.subjects()], **kwargs)

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        return self.specialize(arguments).translation.source.definition.compute

    def with_schedule(self, schedule: str) -> Self:
        return type(self)(self.function, self.db, self.threads, self.example, schedule, self.widen)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in self._loaded():
            kernel.refresh()

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        function, (positional, named) = self.function, self._defaults
        now = function.__kwdefaults__ or {}
        is_same = function.__code__ is self._code and function.__defaults__ is positional
        if not (is_same and same_items([*now, *now.values()], [*named, *named.values()])):
            self._read_parameters()
        named = dict(kwargs)
        out = None if "out" in self.parameters else named.pop("out", None)
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as error:
            raise InputError(f"{self.name}({', '.join(self.parameters)}): {error}.") from None
        bound.apply_defaults()
        return tuple(self._plain(*item) for item in bound.arguments.items()), out

    def bound(self, arguments: Arguments) -> inspect.BoundArguments:
        """The reverse of `bind`: the positions and keywords by which the function takes these."""
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self.parameters, arguments, strict=False))
        return bound

    def specialize(self, arguments: Arguments) -> Specialized:
        entry, values = self._current(arguments)
        return Specialized(entry.translation, entry.kernel, values)

    def _entry(self, arguments: Arguments) -> _Entry | None:
        try:
            return self._entries.get(signature_of(arguments, self._fixed))
        except (IndexError, TypeError):  # too few, or not hashable
            return None

    def _current(self, arguments: Arguments) -> tuple[_Entry, Arguments]:
        """An entry whose guards hold, and the arguments with the hidden ones."""
        with boundary, compiling:
            stale = self._entry(arguments)
            if stale and (values := stale.check(arguments)) is not None:
                return stale, values
            changes, pinned = Counter[Place | str](), stale.pinned if stale else set()
            if stale:
                changes = self._count_changes(stale, arguments)
            translation, hidden = self._translate(arguments, changes, pinned)
            values = (*arguments, *hidden.values())
            self._fixed = tuple({*self._fixed, *map(self.parameters.index, translation.fixed)})
            kept = [value for value in arguments if not isinstance(value, np.ndarray)]
            kernel, check = self._kernel(translation, values), translation.guards.compile()
            entry = _Entry(translation, kernel, check, kept, changes, pinned)
            self._entries[signature_of(arguments, self._fixed)], self._latest = entry, None
            if _trim(self._entries):
                warn_once(
                    f"{self.name} has been called with over {MOST_VARIANTS} different shapes, "
                    "types or constants, and each new one costs a translation or a compile."
                )
            return entry, values

    def _count_changes(self, stale: _Entry, arguments: Arguments) -> Counter[Place | str]:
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
        self, arguments: Arguments, changes: Counter[Place | str], pinned: set[Place]
    ) -> tuple[Translation, Hidden]:
        """With the captured values that vary as hidden arguments, where the code allows that."""
        named, varying = dict(zip(self.parameters, arguments, strict=True)), {}
        for place, count in changes.items():
            if isinstance(place, Place) and count >= CHANGES_TO_HIDE and place not in pinned:
                with suppress(Exception):  # the translation will say what is missing
                    # An equal argument may take an immutable owner's place.
                    if can_be_hidden(value := place.read()) and not is_value(place.owner):
                        varying[place] = value
        no_integers = {place: value for place, value in varying.items() if type(value) is not int}
        for hidden in (varying, no_integers):  # an integer may be a size or an axis
            if hidden and pinned.isdisjoint(hidden):
                with suppress(Exception):
                    translation = self.translate(named, hidden)
                    if translation.fixed <= named.keys():
                        return translation, hidden
            pinned.update(hidden.keys() - no_integers.keys() or hidden)
        return self.translate(named), NOTHING_HIDDEN

    def _kernel(self, translation: Translation, values: Arguments) -> SignatureKernel:
        """A translation that gives the same formula again needs no new code."""
        source = translation.source
        is_direct = translation.inputs is tuple and not translation.fixed
        signature = signature_of(values) if is_direct else None
        key = source.definition.identity, source.python, signature, *source.sizes[0].items()
        if key not in self._kernels:
            kernel = SignatureKernel(source, self.db, self.threads)
            if self._schedule is not None:
                kernel = kernel.with_schedule(self._schedule)
            kernel.signature, self._kernels[key] = signature, kernel
            _trim(self._kernels)
        return self._kernels[key]

    def _run(self, entry: _Entry, values: Arguments, out: object) -> Any:
        translation, kernel = entry.translation, entry.kernel
        if kernel.signature is not None:
            self._latest = entry
        inputs = translation.inputs(values)
        outputs = kernel(*inputs) if out is None else kernel(*inputs, out=out)
        return translation.result(outputs, values)

    def _loaded(self) -> list[SignatureKernel]:
        used = [entry.kernel for entry in list(self._entries.values())]
        return list(dict.fromkeys([*list(self._kernels.values()), *used]))

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        translation, kernel, values = self.specialize(arguments)
        return getattr(kernel, method)(*translation.inputs(values), **options)

    def _plain(self, name: str, value: Any) -> Any:
        value = viewed(name, value)
        if isinstance(value, np.matrix):
            raise InputError(
                f"{self.name}: {name} is an np.matrix, whose * and [] differ from an array's. "
                f"Pass np.asarray({name})."
            )
        try:
            is_record = is_dataclass(value) or isinstance(value, SimpleNamespace)
            if not isinstance(value, np.ndarray) and (is_value(value) or not is_record):
                hash(value)
        except TypeError:
            raise InputError(
                f"{self.name}: {name} is of type {type(value).__name__}. Pass np.asarray({name}), "
                "or each array in it as an argument of its own, or a tuple of constants."
            ) from None
        return value


def _trim(cache: dict[Hashable, Any]) -> bool:
    """Drop the oldest entry of one that has grown too large."""
    if is_full := len(cache) > MOST_VARIANTS:
        del cache[next(iter(cache))]
    return is_full

"""A decorated function, which is translated to a kernel for each form of its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import update_wrapper
from threading import RLock
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autotune.library import Kernel, Plan
from autotune.runtime.dlpack import viewed
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.settings import PathLike
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.search.job import Result

Arguments = Sequence[Any]  # one for each of the function's parameters, in order
Example = Arguments | Callable[[], Arguments]

MOST_FORMS = 256  # that are remembered; the oldest is translated again when it comes back
_NUMBERS = (int, float, np.number, np.bool)


@dataclass(frozen=True)
class Translation:
    """What a function means for arguments of one form: these shapes and types."""

    source: KernelFile  # its one workload has the sizes of these arguments
    inputs: Callable[[Arguments], Sequence[Any]]  # the kernel's
    result: Callable[[Any, Arguments], Any]  # the function's, given what the kernel returned
    fixed: frozenset[str] = frozenset()  # the numeric parameters whose values it depends on
    is_current: Callable[[], bool] = lambda: True  # false once something captured has changed


class Function(ABC):
    """Called as the function is, with the methods of a loaded kernel."""

    kernel_type = Kernel
    name: str

    def __init__(
        self,
        function: Callable[..., Any],
        db: PathLike | None = None,
        threads: int | None = None,
        example: Example | None = None,
        schedule: str | None = None,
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
        self._signature = inspect.signature(function, follow_wrapped=False)
        self.parameters = tuple(self._signature.parameters)
        if any("variadic" in p.kind.description for p in self._signature.parameters.values()):
            raise InputError(f"{self.name} takes *args or **kwargs. Name each parameter.")
        self._fixed: tuple[int, ...] = ()
        self._forms: dict[Hashable, tuple[Translation, Kernel]] = {}
        self._kernels: dict[Hashable, Kernel] = {}
        self._lock = RLock()

    @abstractmethod
    def translate(self, arguments: Mapping[str, Any]) -> Translation:
        """It may use arrays' shapes and types, but not their contents or strides."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            translation, kernel = self._forms[self._form(args)]
        except (KeyError, IndexError, TypeError):
            pass
        else:
            if not kwargs and translation.is_current():
                return translation.result(kernel(*translation.inputs(args)), args)
        arguments, out = self.bind(args, kwargs)
        translation, kernel = self.specialize(arguments)
        return translation.result(kernel(*translation.inputs(arguments), out=out), arguments)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({', '.join(self.parameters)})>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where another process can import it, and otherwise with the function's code."""
        from joblib import wrap_non_picklable_objects

        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.name, None) is self:
            return self.name
        function = wrap_non_picklable_objects(self.function, keep_wrapper=False)
        return type(self), (function, self.db, self.threads, None, self._schedule)

    def tune(self, /, *args: Any, **kwargs: Any) -> "Result":
        """`Kernel.tune`. A keyword that names one of the function's parameters goes to it."""
        return self._delegate("tune", args, kwargs)  # type: ignore[no-any-return]

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        return self._delegate("plan", args, kwargs)  # type: ignore[no-any-return]

    def show(self, /, *args: Any, **kwargs: Any) -> str:
        return self._delegate("show", args, kwargs)  # type: ignore[no-any-return]

    def explain(self, /, *args: Any, **kwargs: Any) -> Any:
        """With no arguments, it covers every variant compiled so far, of any type or rank."""
        from autotune.explain.explanation import explain

        if args or kwargs.keys() - {"measure"} or not self.parameters:
            return self._delegate("explain", args, kwargs)
        kernels = list(self._kernels.values())
        return explain([each for kernel in kernels for each in kernel.subjects()], **kwargs)

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        return self.specialize(arguments)[0].source.definition.compute

    def with_schedule(self, schedule: str) -> Self:
        return type(self)(self.function, self.db, self.threads, self.example, schedule)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in list(self._kernels.values()):
            kernel.refresh()

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        named = dict(kwargs)
        out = None if "out" in self.parameters else named.pop("out", None)
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as error:
            raise InputError(f"{self.name}({', '.join(self.parameters)}): {error}.") from None
        bound.apply_defaults()
        return tuple(self._plain(*item) for item in bound.arguments.items()), out

    def specialize(self, arguments: Arguments) -> tuple[Translation, Kernel]:
        with self._lock:
            with suppress(KeyError):
                translation, kernel = self._forms[self._form(arguments)]
                if translation.is_current():
                    return translation, kernel
            translation = self.translate(dict(zip(self.parameters, arguments, strict=True)))
            fixed = {*self._fixed, *map(self.parameters.index, translation.fixed)}
            self._fixed = tuple(sorted(fixed))
            found = translation, self._kernel(translation.source)
            _remember(self._forms, self._form(arguments), found)
            return found

    def _form(self, arguments: Arguments) -> Hashable:
        form: list[object] = [
            (value.shape, value.dtype)
            if isinstance(value, np.ndarray)
            else type(value)
            if isinstance(value, _NUMBERS)
            else _spelled(value)
            for value in arguments
        ]
        for position in self._fixed:
            value = arguments[position]
            form.append(repr(value) if isinstance(value, _NUMBERS) else None)
        return tuple(form)

    def _kernel(self, source: KernelFile) -> Kernel:
        """Forms with one formula share a kernel, unless they differ in a size that no shape has."""
        definition = source.definition
        shown = {dimension for input in definition.inputs for dimension in input.dimensions}
        hidden = [item for item in source.common_sizes.items() if item[0] not in shown]
        key = (definition.identity, frozenset(hidden))
        if key not in self._kernels:
            kernel = self.kernel_type(source, self.db, self.threads)
            if self._schedule is not None:
                kernel = kernel.with_schedule(self._schedule)
            _remember(self._kernels, key, kernel)
        return self._kernels[key]

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        translation, kernel = self.specialize(arguments)
        return getattr(kernel, method)(*translation.inputs(arguments), **options)

    def _plain(self, name: str, value: Any) -> Any:
        value = viewed(name, value)
        try:
            hash(None if isinstance(value, np.ndarray) else value)
        except TypeError:
            raise InputError(
                f"{self.name}: {name} is of type {type(value).__name__}. "
                f"Pass np.asarray({name}), or a tuple if it is a constant."
            ) from None
        return value


def _spelled(constant: object) -> Hashable:
    """A key that tells (1,) from (1.0,), which are equal."""
    return constant, repr(constant) if isinstance(constant, tuple) else None


def _remember(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    if len(cache) > MOST_FORMS:
        del cache[next(iter(cache))]

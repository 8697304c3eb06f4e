"""A decorated function, which is translated to a kernel for each form of its arguments."""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import CodeType, MethodType
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from autotune.library import Plan
from autotune.python.forms import FormKernel, OtherFormError, form_of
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

Arguments = Sequence[Any]  # one for each of the function's parameters, in order
Example = Arguments | Callable[[], Arguments]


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
    """What a function means for arguments of one form: these shapes and types."""

    source: KernelFile  # its one workload has the sizes of these arguments
    inputs: Callable[[Arguments], Sequence[Any]]  # the kernel's; `tuple` if they are the same
    result: Callable[[Any, Arguments], Any]  # the function's, given what the kernel returned
    fixed: frozenset[str] = frozenset()  # the numeric parameters whose values it depends on
    is_current: Callable[[], bool] = lambda: True  # false once something captured has changed


Specialized = tuple[Translation, FormKernel]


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
        self._signature = inspect.signature(function, follow_wrapped=False)
        self.parameters = tuple(self._signature.parameters)
        if any("variadic" in p.kind.description for p in self._signature.parameters.values()):
            raise InputError(f"{self.name} takes *args or **kwargs. Name each parameter.")
        self._fixed: tuple[int, ...] = ()
        self._forms: dict[Hashable, Specialized] = {}
        self._latest: Specialized | None = None
        defaults = function.__defaults__ or ()
        last = function.__code__.co_argcount
        # For a number of positional arguments, the values of those that are left out.
        self._defaults = {last - n: defaults[-n:] for n in range(1, len(defaults) + 1)}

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
    def translate(self, arguments: Mapping[str, Any]) -> Translation:
        """It may use arrays' shapes and types, but not their contents or strides."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            args += self._defaults.get(len(args), ())
            if (latest := self._latest) and latest[0].is_current():
                try:
                    return latest[0].result(latest[1](*args), args)
                except OtherFormError:
                    self._latest = None
            if (known := self._known(args)) is not None:
                return self._run(*known, args, None)
        arguments, out = self.bind(args, kwargs)
        return self._run(*self.specialize(arguments), arguments, out)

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
        return explain([each for kernel in self._kernels() for each in kernel.subjects()], **kwargs)

    def formula(self, /, *args: Any, **kwargs: Any) -> str:
        """What the function is in the formula language, for arguments like these."""
        arguments, _ = self.bind(args, kwargs)
        return self.specialize(arguments)[0].source.definition.compute

    def with_schedule(self, schedule: str) -> Self:
        return type(self)(self.function, self.db, self.threads, self.example, schedule, self.widen)

    def refresh(self) -> None:
        """Look in the log again on the next call with each shape."""
        for kernel in self._kernels():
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

    def specialize(self, arguments: Arguments) -> Specialized:
        with boundary, compiling:
            if (known := self._known(arguments)) is not None:
                return known
            translation = self.translate(dict(zip(self.parameters, arguments, strict=True)))
            kernel = FormKernel(translation.source, self.db, self.threads)
            if self._schedule is not None:
                kernel = kernel.with_schedule(self._schedule)
            if translation.inputs is tuple and not translation.fixed:
                kernel.form = form_of(arguments)
            self._fixed = tuple({*self._fixed, *map(self.parameters.index, translation.fixed)})
            self._forms[form_of(arguments, self._fixed)] = translation, kernel
            if len(self._forms) > MOST_VARIANTS:
                del self._forms[next(iter(self._forms))]
                warn_once(
                    f"{self.name} has been called with over {MOST_VARIANTS} different shapes, "
                    "types or constants, and each new one costs a compile."
                )
            return translation, kernel

    def _known(self, arguments: Arguments) -> Specialized | None:
        try:
            known = self._forms[form_of(arguments, self._fixed)]
        except (KeyError, IndexError, TypeError):  # new, too few, or not hashable
            return None
        return known if known[0].is_current() else None

    def _run(
        self, translation: Translation, kernel: FormKernel, arguments: Arguments, out: object
    ) -> Any:
        if kernel.form is not None:
            self._latest = translation, kernel
        inputs = translation.inputs(arguments)
        outputs = kernel(*inputs) if out is None else kernel(*inputs, out=out)
        return translation.result(outputs, arguments)

    def _kernels(self) -> list[FormKernel]:
        return [kernel for _, kernel in list(self._forms.values())]

    def _delegate(self, method: str, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        own = {name: value for name, value in kwargs.items() if name in self.parameters}
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments, _ = self.bind(args, own)
        translation, kernel = self.specialize(arguments)
        return getattr(kernel, method)(*translation.inputs(arguments), **options)

    def _plain(self, name: str, value: Any) -> Any:
        value = viewed(name, value)
        if isinstance(value, np.matrix):
            raise InputError(
                f"{self.name}: {name} is an np.matrix, whose * and [] differ from an array's. "
                f"Pass np.asarray({name})."
            )
        try:
            hash(form_of([value]))
        except TypeError:
            raise InputError(
                f"{self.name}: {name} is of type {type(value).__name__}. Pass np.asarray({name}), "
                "or each array in it as an argument of its own, or a tuple of constants."
            ) from None
        return value


def code_objects(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of all the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)

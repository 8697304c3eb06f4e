"""`@autotune.kernel`: plain Python loops as a kernel."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self, Unpack, overload

from autotune.python.function import Arguments, Function, Options, Translation
from autotune.python.source import Sources
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.warn import warn_once
from space.errors import InputError
from space.frontend.loops.captures import Fetch
from space.frontend.loops.expressions import undecorated
from space.frontend.loops.sequences import List, static
from space.frontend.loops.translate import Argument, Output, translate

__all__ = ["LoopFunction", "kernel", "static"]


class LoopFunction(Function):
    def __init__(self, function: Callable[..., Any], *args: Any, **options: Any) -> None:
        super().__init__(undecorated(function), *args, **options)
        self.py_func = self.function
        self.sources = Sources(self.py_func)

    def __reduce__(self) -> str | tuple[Any, ...]:
        reduced = super().__reduce__()
        return reduced if isinstance(reduced, str) else (*reduced, {"sources": self.sources})

    def with_schedule(self, schedule: str) -> Self:
        scheduled = super().with_schedule(schedule)
        scheduled.sources = self.sources
        return scheduled

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        arguments, out = super().bind(args, kwargs)
        if out is not None:
            raise InputError(f"{self.name} has no parameter out.")
        return arguments, out

    def translate(self, arguments: Mapping[str, Any]) -> Translation:
        translated = translate(self.py_func, arguments, self.sources.find, self.widen)
        if translated.warning:
            warn_once(translated.warning)
        formula = translated.formula
        source, captures = self.sources.find(self.py_func), translated.captures
        first = self.py_func.__code__.co_firstlineno
        text = "".join(source.lines[first - 1 : source.node.end_lineno])
        python = PythonSource(source.file, first, text, formula.lines)
        positions = [self.parameters.index(name) for name in captures.arguments.values()]
        captured = [array for _, array in captures.arrays.values()]
        takes_all = len(positions) == len(arguments) and not captured
        return Translation(
            KernelFile(self.name, formula.definition, [formula.sizes], python=python),
            inputs=tuple
            if takes_all
            else lambda given: [*[given[n] for n in positions], *captured],
            result=self._builder(translated.result),
            fixed=frozenset(captures.fixed),
            is_current=partial(_unchanged, list(captures.watched.values())),
        )

    def _builder(self, result: Any) -> Callable[[Any, Arguments], Any]:
        """A function from the kernel's outputs and the arguments to this part of the result."""
        match result:
            case Output(position, weak):
                return partial(_output, position, weak)
            case Argument(name):
                place = self.parameters.index(name)
                return lambda _, arguments: arguments[place]
            case tuple():
                parts = [self._builder(part) for part in result]
                make = list if isinstance(result, List) else getattr(result, "_make", tuple)
                return lambda outputs, arguments: make([part(outputs, arguments) for part in parts])
        return lambda _, __: result


def _output(position: int, weak: bool, outputs: Any, _: Arguments) -> Any:
    value = outputs[position] if isinstance(outputs, tuple) else outputs
    return value.item() if weak else value


def _unchanged(watched: Sequence[tuple[Fetch, Any]]) -> bool:
    try:
        for fetch, value in watched:
            if fetch() is not value:
                return False
    except (AttributeError, KeyError, ValueError):
        return False
    return True


@overload
def kernel(function: Callable[..., Any], /, **options: Unpack[Options]) -> LoopFunction: ...
@overload
def kernel(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], LoopFunction]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Compile a function of plain loops over arrays. It computes what the function would.

    It takes `threads`, `db`, `example` and `widen`, and Numba's `parallel`, `cache` and `nogil`.
    """
    return LoopFunction.decorate(function, options)

"""`@autotune.kernel`: plain Python loops as a kernel."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import FunctionType
from typing import Any, Unpack, overload

import numpy as np

from autotune.python.deferred_crosscheck import DeferredCrosscheck
from autotune.python.function import DecoratedFunction
from autotune.python.growth import bounded, grows_faster
from autotune.python.guards import NOTHING_HIDDEN, Arguments, Guards, Hidden, ItemPlace
from autotune.python.options import Options
from autotune.python.signature import with_item
from autotune.python.translation import Translation
from autotune.runtime.arguments import share_memory
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.warn import warn_once
from space.errors import InputError
from space.frontend.loops.big_integers import fits_64_bits
from space.frontend.loops.captures import Captures, Item, hidden_name
from space.frontend.loops.expressions import undecorated
from space.frontend.loops.properties import arrays_read, getter_of
from space.frontend.loops.sequences import List, static
from space.frontend.loops.translate import Argument, Output, translate

__all__ = ["LoopFunction", "kernel", "static"]


class LoopFunction(DecoratedFunction):
    def __init__(self, function: Callable[..., Any], *args: Any, **options: Any) -> None:
        super().__init__(undecorated(function), *args, **options)
        self.py_func = self.function

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        arguments, out = super().bind(args, kwargs)
        if out is not None:
            raise InputError(f"{self.name} has no parameter out.")
        return arguments, out

    def translate(
        self,
        arguments: Mapping[str, Any],
        hidden: Hidden = NOTHING_HIDDEN,
        counts: Collection[int] = (),
    ) -> Translation:
        """Every integer that an index or a loop needs is a size, whatever `counts` says."""
        extra = {hidden_name(at.name, at.owner, at.key): value for at, value in hidden.items()}
        check, arguments = DeferredCrosscheck(self, arguments, hidden), {**arguments, **extra}
        values = tuple(arguments.values())
        for place, name in zip(hidden, extra, strict=True):
            if isinstance(place, ItemPlace):
                values = with_item(values, place.path, Item(name))
        arguments = dict(zip(arguments, values, strict=True))
        names, given = list(arguments), arguments
        if self.structure:  # no variable has a # in its name, so no leaf hides one
            names[: len(self.parameters)] = [f"{name}#" for name in self.parameters]
            arguments = dict(zip(names, values, strict=True))
            given = arguments | self.bound(list(map(Item, names))).arguments
        translated = translate(self.py_func, given, self.sources.find, self.widen)
        if reason := grows_faster(translated):
            raise InputError(f"{self.name}: {reason}")
        if translated.warning:
            warn_once(translated.warning)
        formula = translated.formula
        source, captures = self.sources.find(self.py_func), translated.captures
        first = self.py_func.__code__.co_firstlineno
        text = "".join(source.lines[first - 1 : source.node.end_lineno])
        python = PythonSource(source.file, first, text, formula.lines)
        positions = [list(arguments).index(name) for name in captures.arguments.values()]
        captured = [array for _, array in captures.arrays.values()]
        takes_all = len(positions) == len(arguments) and not captured
        return Translation(
            KernelFile(
                self.name,
                formula.definition.with_fastmath(self.fastmath),
                [formula.sizes],
                python=python,
                crosscheck=check,
                assumptions=bounded(translated),
            ),
            inputs=tuple
            if takes_all
            else lambda given: [*[given[n] for n in positions], *captured],
            result=self._builder(translated.result, list(arguments)),
            fixed=frozenset(name.removesuffix("#") for name in captures.fixed if name in names),
            guards=self._guards(captures, hidden, arguments),
            counts=tuple(list(arguments).index(name) for name, _ in formula.assumptions.counts),
        )

    def _guards(self, captures: Captures, hidden: Hidden, arguments: Mapping[str, Any]) -> Guards:
        """The translation reads captured state only through `captures`, so these are exact."""
        guards = Guards(hidden)
        guards.require("its code", "{}.__code__ is {}", self.py_func, self.py_func.__code__)
        guards.reads(captures.reads.values(), hidden)
        for tensor, array in captures.arrays.values():
            guards.layout(f"the shape of {tensor.name.partition('#')[0]}", array)
        for product in captures.recorder.products:
            condition = f"{{}}({{}}, dict(zip({{}}, {guards.values})))"
            guards.require("an integer", condition, fits_64_bits, product, tuple(arguments))
        written = {store.target.tensor for store in captures.recorder.stores}
        places = [list(arguments).index(x) for t, x in captures.arguments.items() if t in written]
        captured = [array for tensor, array in captures.arrays.values() if tensor in written]
        for name, get, owner, key, value in captures.reads.values():
            getter = getter_of(owner, str(key)) if get is getattr else None
            read = arrays_read(owner, getter) if getter else []
            if getter and read and not any(np.may_share_memory(value, each) for each in read):
                is_apart = partial(_is_apart, owner, getter, places, captured)
                if not is_apart(list(arguments.values())):
                    raise InputError(
                        f"{self.name}: the property {name} reads an array that is written. "
                        "Read it outside, and pass the value in."
                    )
                guards.require(name, f"{{}}({guards.values})", is_apart)
        return guards

    def _builder(self, result: Any, names: list[str]) -> Callable[[Any, Arguments], Any]:
        """A function from the kernel's outputs and the arguments to this part of the result."""
        match result:
            case Output(position, weak):
                return partial(_output, position, weak)
            case Argument(name):
                place = names.index(name)
                return lambda _, arguments: arguments[place]
            case tuple():
                parts = [self._builder(part, names) for part in result]
                make = list if isinstance(result, List) else getattr(result, "_make", tuple)
                return lambda outputs, arguments: make([part(outputs, arguments) for part in parts])
        return lambda _, __: result


def _is_apart(
    owner: Any, getter: FunctionType, places: list[int], captured: list[Any], values: Arguments
) -> bool:
    """Whether a property reads none of the arrays that are written."""
    written = [*captured, *[values[n] for n in places]]
    return not any(share_memory(x, y) for x in arrays_read(owner, getter) for y in written)


def _output(position: int, weak: bool, outputs: Any, _: Arguments) -> Any:
    value = outputs[position] if isinstance(outputs, tuple) else outputs
    return value.item() if weak else value


@overload
def kernel(function: Callable[..., Any], /, **options: Unpack[Options]) -> LoopFunction: ...
@overload
def kernel(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], LoopFunction]: ...
def kernel(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Compile a numerical function. It computes what the function would.

    It takes `threads`, `db`, `dynamic`, `example`, `widen`, `fastmath` and `strict`, and Numba's
    `parallel`, `cache` and `nogil`.
    """
    return LoopFunction.decorate(function, options)

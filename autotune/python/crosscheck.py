"""Differential test of a front end: a decorated function's formula against the function itself.

The tuner holds its candidates against the formula, so it cannot see a wrong translation. This
runs the function on small drawn arrays, and wants its results inside the formula's interval bounds.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import FrameType
from typing import Any

import numpy as np

from autotune.python.function import DecoratedFunction
from autotune.python.guards import Arguments, Hidden
from autotune.python.origin import Origin, origin
from autotune.python.signature import blank
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.recording import tracing
from autotune.python.translation import Translation
from autotune.runtime.warn import warn_once
from space.errors import Error
from space.ir.expr import Op, walk
from space.ir.program import Program
from space.ir.types import HALVES, dtype_kind, is_float, limits
from space.reference.pairs import as_pairs, declared
from space.reference.reference import Reference, reference

SECONDS = 2.0  # for the whole comparison
MOST_OPERATIONS = {False: 200_000, True: 20_000_000}  # for Python's loops, and for NumPy's calls
# The ranges of floats and of integers. A later one is for a function that is undefined on these.
DRAWS = [((-2, 2), (-3, 9)), ((0.5, 1.5), (1, 3)), ((0.01, 0.1), (0, 1)), ((2, 9), (1, 1))]


class _Stop(BaseException):
    """Raised inside the user's function, which must not catch it."""


def compare(function: DecoratedFunction, arguments: Arguments, hidden: Hidden) -> None:
    deadline, reason = time.monotonic() + SECONDS, "it takes too long at any size that it accepts"
    try:
        whole = _translated(function, arguments, hidden)
        for small in _shrunk(arguments, whole, function.parameters, hidden):
            if time.monotonic() > deadline:
                break
            try:
                translation = whole if small is arguments else _translated(function, small, hidden)
            except Exception:  # the function needs other sizes
                continue
            trial = _Trial(function, translation, small, hidden, deadline)
            if trial.program.operations > MOST_OPERATIONS[function.is_traced]:
                continue
            failure = trial.run()
            reason = reason and failure
            # Another formula means that the function looks at its sizes, so others are tried too.
            if not failure and translation.source.definition == whole.source.definition:
                break
    except _Stop as stop:
        reason = reason and str(stop)
    if reason:
        warn_once(f"{function.name} was not compared with its Python function: {reason}.")


def _translated(function: DecoratedFunction, arguments: Arguments, hidden: Hidden) -> Translation:
    return function.translate(dict(zip(function.parameters, arguments, strict=True)), hidden)


def _shrunk(
    arguments: Arguments, whole: Translation, names: tuple[str, ...], hidden: Hidden
) -> Iterator[Arguments]:
    """Sizes that are equal stay equal, and those a few apart stay so, as `n` and `n + 2` do."""
    counts = [n for n, name in enumerate(names) if name in whole.fixed and _is_count(arguments[n])]
    counts += [n for n in whole.counts if n < len(arguments)]
    shapes = [value.shape for value in arguments if isinstance(value, np.ndarray)]
    sizes = {*(size for shape in shapes for size in shape), *(int(arguments[n]) for n in counts)}
    given = [*arguments, *hidden.values()]
    captured = [x for x in whole.inputs(given) if not any(x is each for each in arguments)]
    free = sorted(sizes - {size for each in captured for size in np.shape(each)})
    choices = []
    for changed, least in [(free, 9), (free, 5), (free, 2), (free[-1:], 9), (free[:-1], 9)]:
        large = [size for size in changed if size > least]
        new = dict.fromkeys(large[:1], least)
        for below, size in pairwise(large):
            new[size] = new[below] + (size - below if size - below <= 4 else 1)
        if new and new not in choices:
            choices.append(new)
            yield [
                type(x)(new.get(x, x)) if n in counts else blank(x, new)
                for n, x in enumerate(arguments)
            ]
    yield arguments


def _is_count(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)


class _Trial:
    """The comparison at one set of sizes."""

    def __init__(
        self,
        function: DecoratedFunction,
        translation: Translation,
        arguments: Arguments,
        hidden: Hidden,
        deadline: float,
    ) -> None:
        self.function, self.translation, self.deadline = function, translation, deadline
        self.arguments, self.hidden = arguments, list(hidden.values())
        self.program = translation.source.definition.program(translation.source.common_sizes)

    def run(self) -> str:
        """Why nothing could be concluded, if that is so."""
        plain = self.function.function
        for ranges in DRAWS:
            try:
                difference = self._difference(plain, ranges, seed=0)
                if difference:  # one tie may round either way, and a kernel's np.empty gives zeros
                    zeros = Proxies({np.empty: np.zeros, np.empty_like: np.zeros_like})
                    difference = self._difference(zeros.function(plain), ranges, seed=1)
            except Exception as error:
                reason = f"on drawn arrays it raised {type(error).__name__}: {error}"
                continue
            if not difference:
                return ""
            if not self.function.is_traced and _may_wrap(self.program):
                raise _Stop(f"{difference}, which may be because a kernel's integers have 64 bits")
            raise Error(
                f"{self.function.name} and its translation differ, so it was not tuned. For drawn "
                f"arrays with sizes {self.translation.source.sizes[0]}, {difference}. This is a "
                "fault in autotune: report it, and call the undecorated function until then."
            )
        return reason

    def _difference(self, plain: Callable[..., Any], ranges: Any, seed: int) -> str | None:
        rng = np.random.default_rng(seed)
        drawn = [_draw(rng, x, *ranges) if isinstance(x, np.ndarray) else x for x in self.arguments]
        values = self.translation.inputs([*drawn, *self.hidden])
        inputs = dict(zip(self.program.inputs, values, strict=True))
        if any(all(inputs[name] is not x for x in drawn) for name in self.program.updated):
            raise _Stop("it writes a captured array, which has to stay as it is")
        python = self._python(plain, drawn, 0)
        with tracing(self._on_call):
            bounds = reference(self.program, inputs)
        lows, highs = (self._formula(drawn, inputs, bounds, end) for end in (0, 1))
        if python.keys() != lows.keys():
            return f"Python gives {', '.join(python)}, and the formula {', '.join(lows)}"
        eps = _coarsest_step(self.program)
        nudged = None
        for name, value in python.items():
            low, high = lows[name], highs[name]
            if value.shape != low.shape:
                return f"{name} has the shape {value.shape} in Python, and here {low.shape}"
            if _outside(value, low, high, eps, value).any():
                nudged = nudged or self._python(plain, drawn, 8 * eps)  # how chaotic is it?
                for at in map(tuple, np.argwhere(_outside(value, low, high, eps, nudged[name]))):
                    element = f"{name}{list(map(int, at)) or ''}"
                    return f"{element} is {value[at]} in Python, and {low[at]} in the formula"
        return None

    def _python(self, plain: Callable[..., Any], drawn: Arguments, nudge: float) -> dict[str, Any]:
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in drawn]
        for copy in copies:
            if isinstance(copy, np.ndarray) and dtype_kind(copy.dtype) in "fc":
                copy *= 1 + nudge
        bound = self.function.bound(copies)
        errors, quiet = np.errstate(all="raise", under="ignore"), warnings.catch_warnings
        with errors, quiet(action="ignore"), tracing(self._on_call):
            result = plain(*bound.args, **bound.kwargs)
        return self._numbers(result, copies)

    def _formula(
        self, drawn: Arguments, inputs: dict[str, Any], bounds: dict[str, Reference], end: int
    ) -> dict[str, Any]:
        """The function's results, if every output were at this end of its bounds."""
        outputs = {
            name: declared(_whole(bounds[name], end), self.program.tensors[name])
            for name in self.program.outputs
        }
        updated = {id(inputs[name]): outputs[name] for name in self.program.updated}
        after = [updated.get(id(x), x) for x in drawn]
        returned = tuple(outputs.values()) if len(outputs) > 1 else outputs.popitem()[1]
        return self._numbers(self.translation.result(returned, [*after, *self.hidden]), after)

    def _numbers(self, result: Any, arguments: Arguments) -> dict[str, Any]:
        named = zip(self.function.parameters, arguments, strict=True)
        arrays = {name: x for name, x in named if isinstance(x, np.ndarray)}
        return {name: as_pairs(x) for name, x in [*arrays.items(), *_leaves("the result", result)]}

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        """Stops the user's code or the reference at the deadline, and never a library's."""
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("numba.") and frame.f_code.co_name == "_compile_for_args":
            raise _Stop("Numba would have to compile a helper first")
        is_stoppable = module in (self.function.__module__, reference.__module__)
        if not (event != "call" or is_stoppable or origin(frame.f_globals) is Origin.USER):
            return None
        if time.monotonic() > self.deadline:
            raise _Stop("it takes too long")
        return self._on_call


def _coarsest_step(program: Program) -> float:
    """The epsilon of its narrowest float."""
    types = {tensor.type for tensor in program.tensors.values()}
    types |= {node.type for stage in program.stages for node in walk(stage.body)} & {*HALVES}
    return max(float(np.finfo(type).eps) for type in ["float64", *filter(is_float, types)])


def _draw(rng: np.random.Generator, like: Any, floats: Any, integers: Any) -> Any:
    if like.dtype.kind == "c":
        real, imaginary = rng.uniform(floats[0], floats[1], (2, *like.shape))
        return np.asarray(real + 1j * imaginary, like.dtype)
    if dtype_kind(like.dtype) == "f":
        return np.asarray(rng.uniform(floats[0], floats[1], like.shape), like.dtype)
    low, high = (0, 1) if like.dtype.kind == "b" else integers
    low = low if like.dtype.kind == "i" else max(low, 0)
    return np.asarray(rng.integers(low, high, like.shape, endpoint=True), like.dtype)


def _whole(output: Reference, end: int) -> Any:
    """One end of the bounds. An element outside the sample may have any value."""
    known = output.bounds.high if end else output.bounds.low
    if known.shape == output.shape:
        return known
    array = np.full(output.shape, limits(known.dtype.name)[end], known.dtype)
    array[np.ix_(*output.sample)] = known
    return array


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{name}[{key!r}]", item)
    elif isinstance(value, np.ndarray | np.generic | int | float | complex):
        yield name, np.asarray(value)


def _outside(value: Any, low: Any, high: Any, eps: float, nudged: Any) -> Any:
    """NumPy may reach a value by other steps than the formula, so the bounds get a wide margin."""
    if dtype_kind(value.dtype) != "f" and dtype_kind(low.dtype) != "f":
        return np.asarray(((value < low) | (value > high)) & (value == nudged))
    value, low, high, nudged = (np.asarray(each, float) for each in (value, low, high, nudged))
    with np.errstate(all="ignore"):
        margin = 100 * (eps + abs(value - nudged)) + eps**0.5 * abs(value) + (high - low)
        return np.asarray(np.isfinite(value) & ((value < low - margin) | (value > high + margin)))


def _may_wrap(program: Program) -> bool:
    """Whether it multiplies 64-bit integers, which may be Python's unbounded ones."""
    products = [stage.body for stage in program.stages if stage.reduction == "mul"]
    for stage in program.stages:
        operations = [each for each in walk(stage.body) if isinstance(each, Op)]
        products += [each for each in operations if each.name in ("mul", "pow", "shl")]
    return any(each.type == "int64" for each in products)

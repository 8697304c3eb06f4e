"""The inputs that every candidate is checked on, and the outputs that it must give."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType

import numpy as np

from autotune.measure.index_inputs import failed_line, index_inputs, index_limits
from autotune.measure.memory import affordable_workers
from autotune.measure.operands import Array, Operand, span_bytes
from autotune.system.resources import usable_cores
from space.errors import InputError
from space.ir.program import Workload
from space.ir.types import is_float, is_integer, limits
from space.reference.reference import POISON_BYTE, Reference, no_reference, reference
from space.reference.sampling import is_affordable

InputGenerator = Callable[[np.random.Generator, tuple[int, ...], str], Array]

NOTHING_GIVEN: Mapping[str, Array] = MappingProxyType({})
# Over many steps of a time loop a reference is slow, and its bounds grow until anything passes.
OPENING_STEPS = 3
LARGE_BYTES = 1 << 16
# Without zeros every term of a sum matters. They come last, for the longest sums.
WHOLE_NUMBERS = [(-3, -2, -1, 1, 2, 3), (1, 2, 3), (-1, 1), (-1, 1) + (0,) * 30]


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Array]
    expected: dict[str, Reference]
    poison: int  # the byte that fills outputs and guards before the call
    opening: tuple["Case", ...] = ()  # for the same schedule on `opening_of` the workload

    @property
    def informative(self) -> bool:
        return all(output.informative for output in self.expected.values())


def make_cases(workload: Workload, given: Mapping[str, Array] = NOTHING_GIVEN) -> list[Case]:
    """Whole numbers, whose sums are exact in any order, and then random values.

    Each takes the first of its ranges on which the formula is mostly finite, and the whole numbers
    shrink until their sums are exact. The two poisons differ because an integer output could
    rightly equal either. As a float the second is NaN.

    `given` are the caller's own arrays, for the inputs from which indices are computed.
    """
    affordable_workers(workload)
    if opening := opening_of(workload):
        return [_whole_loop(workload, make_cases(opening, given))]
    whole = [_whole_numbers(*values) for values in WHOLE_NUMBERS]
    random = [_uniform(-2, 2), _uniform(0.5, 1.5), _uniform(0.01, 0.1), _uniform(0.999, 1.001)]
    find = partial(_first_informative, workload, given)
    with ThreadPoolExecutor(min(2, usable_cores())) as threads:  # NumPy does nearly all the work
        exact = threads.submit(find, "whole numbers", whole, poison=POISON_BYTE, exact=True)
        rounded = threads.submit(find, "random values", random, poison=0xFF, exact=False)
    found = [exact.result(), rounded.result()]
    if not (cases := [case for case in found if case]):
        raise InputError(
            "An index from data is out of bounds on every range of inputs that was tried. "
            "Tune it from Python, with arrays of your own: kernel.tune(*inputs)."
        )
    if not any(case.informative for case in cases):
        warnings.warn(
            "The formula gives mostly NaN or infinity on every range of inputs that was tried, "
            "so the check of its candidates is weak.",
            stacklevel=2,
        )
    return cases


def unchecked_cases(workload: Workload, given: Mapping[str, Array]) -> list[Case]:
    """Inputs to time it on, with references that accept any values."""
    inputs = _inputs(workload, given, _uniform(-2, 2), in_full=False)
    if inputs is None:
        return make_cases(workload, given)
    return [Case("random values", inputs, no_reference(workload.program), poison=0xFF)]


def opening_of(workload: Workload) -> Workload | None:
    """The first steps of a time loop, if it has more."""
    program = workload.program.first_steps(OPENING_STEPS)
    return None if program is workload.program else replace(workload, program=program)


def _whole_loop(workload: Workload, opening: list[Case]) -> Case:
    """If its values are too slow to compute, this case still shows a stray write."""
    program, last = workload.program, opening[-1]
    expected = reference(program, last.inputs) if is_affordable(program) else no_reference(program)
    named = [replace(case, name=f"{case.name} for {OPENING_STEPS} steps") for case in opening]
    return Case(last.name, last.inputs, expected, last.poison, tuple(named))


def _first_informative(
    workload: Workload,
    given: Mapping[str, Array],
    name: str,
    draws: list[InputGenerator],
    poison: int,
    exact: bool,
) -> Case | None:
    program, fallback, case = workload.program, None, None
    for draw in draws:
        if (inputs := _inputs(workload, given, draw)) is None:
            continue
        expected = reference(program, inputs, exact=exact)
        # A sampled reference keeps a copy of the inputs, and one copy is enough for every worker.
        copies = [dict(output.problem.inputs) for output in expected.values() if output.problem]
        case = Case(name, copies[0] if copies else inputs, expected, poison)
        if case.informative:
            if not exact or all(output.tight for output in expected.values()):
                return case
            fallback = fallback or case
    return fallback or case


def _inputs(
    workload: Workload, given: Mapping[str, Array], draw: InputGenerator, in_full: bool = True
) -> dict[str, Array] | None:
    """Drawn inputs on which no index is out of bounds, if any are found.

    Unless `in_full`, a large one has a single row that is broadcast, which is quick to send.
    """
    program, rng = workload.program, np.random.default_rng(0)
    rows = set() if in_full else {*program.inputs} - {*index_inputs(program)}
    inputs = {
        name: (_row if name in rows else _input)(workload, name, draw, rng)
        for name in program.inputs
    }
    if given:
        return inputs | dict(given)
    integers = [name for name in index_inputs(program) if is_integer(program.tensors[name].type)]
    for limit in index_limits(program) if integers else [1]:
        inputs |= {name: _input(workload, name, _below(limit), rng) for name in integers}
        whole = {n: np.broadcast_to(x, program.tensors[n].shape) for n, x in inputs.items()}
        if not failed_line(program, whole):
            return inputs
    return None


def _below(limit: int) -> InputGenerator:
    return lambda rng, shape, type: rng.integers(min(limit, int(limits(type)[1]) + 1), size=shape)


def _input(workload: Workload, name: str, draw: InputGenerator, rng: np.random.Generator) -> Array:
    """Elements that share memory, as in a broadcast or a sliding window, share a value."""
    array = Operand(workload, name).array
    array[...] = draw(rng, array.shape, array.dtype.name)
    return array.copy()


def _row(workload: Workload, name: str, draw: InputGenerator, rng: np.random.Generator) -> Array:
    tensor = workload.program.tensors[name]
    if tensor.bytes < LARGE_BYTES or span_bytes(workload, name) < tensor.bytes:
        return _input(workload, name, draw, rng)
    return draw(rng, tensor.shape[-1:], tensor.type).astype(tensor.type)


def _whole_numbers(*values: int) -> InputGenerator:
    def draw(rng: np.random.Generator, shape: tuple[int, ...], type: str) -> Array:
        least, _ = limits(type)
        options = [0, 1] if type == "bool" else [value for value in values if value >= least]
        return np.array(options, type)[rng.integers(len(options), size=shape, dtype=np.uint8)]

    return draw


def _uniform(low: float, high: float) -> InputGenerator:
    """Floats lie between the bounds. Integers take their type's whole range."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], type: str) -> Array:
        if is_float(type):
            return rng.uniform(low, high, shape).astype(type)
        least, greatest = map(int, limits(type))
        values: Array = rng.integers(least, greatest, shape, np.dtype(type), endpoint=True)
        return values

    return draw

"""The inputs that every candidate is checked on, and the outputs that it must give."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from autotune.measure.memory import affordable_workers
from autotune.measure.operands import Array, Operand
from space.ir.expr import is_float, limits
from space.ir.program import Workload
from space.ir.reference import POISON_BYTE, Reference, reference

Draw = Callable[[np.random.Generator, tuple[int, ...], str], Array]


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Array]
    expected: dict[str, Reference]
    poison: int  # the byte that fills outputs and guards before the call

    @property
    def informative(self) -> bool:
        return all(output.informative for output in self.expected.values())


def make_cases(workload: Workload) -> list[Case]:
    """Whole numbers, whose sums are exact in any order, and then random values.

    Each takes the first of its ranges on which the formula is mostly finite. The two poisons
    differ because an integer output could rightly equal either. As a float the second is NaN.
    """
    affordable_workers(workload)
    whole = [_whole_numbers(-3, -2, -1, 1, 2, 3), _whole_numbers(1, 2, 3), _whole_numbers(-1, 1)]
    random = [_uniform(-2, 2), _uniform(0.5, 1.5), _uniform(0.01, 0.1), _uniform(0.999, 1.001)]
    cases = [
        _first_informative(workload, "whole numbers", whole, poison=POISON_BYTE, exact=True),
        _first_informative(workload, "random values", random, poison=0xFF, exact=False),
    ]
    if not any(case.informative for case in cases):
        warnings.warn(
            "The formula gives mostly NaN or infinity on every range of inputs that was tried, "
            "so the check of its candidates is weak.",
            stacklevel=2,
        )
    return cases


def _first_informative(
    workload: Workload, name: str, draws: list[Draw], poison: int, exact: bool
) -> Case:
    program = workload.program
    for draw in draws:
        rng = np.random.default_rng(0)
        inputs = {argument: _input(workload, argument, draw, rng) for argument in program.inputs}
        expected = reference(program, inputs, exact=exact)
        # A sampled reference keeps a copy of the inputs, and one copy is enough for every worker.
        copies = [dict(output.problem.inputs) for output in expected.values() if output.problem]
        case = Case(name, copies[0] if copies else inputs, expected, poison)
        if case.informative:
            break
    return case


def _input(workload: Workload, name: str, draw: Draw, rng: np.random.Generator) -> Array:
    """Elements that share memory, as in a broadcast or a sliding window, share a value."""
    array = Operand(workload, name).array
    array[...] = draw(rng, array.shape, array.dtype.name)
    return array.copy()


def _whole_numbers(*values: int) -> Draw:
    """None is zero, so that every term of a sum matters."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], type: str) -> Array:
        least, _ = limits(type)
        options = [0, 1] if type == "bool" else [value for value in values if value >= least]
        return np.array(options, type)[rng.integers(len(options), size=shape, dtype=np.uint8)]

    return draw


def _uniform(low: float, high: float) -> Draw:
    """Floats lie between the bounds. Integers take their type's whole range."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], type: str) -> Array:
        if is_float(type):
            return rng.uniform(low, high, shape).astype(type)
        least, greatest = map(int, limits(type))
        values: Array = rng.integers(least, greatest, shape, np.dtype(type), endpoint=True)
        return values

    return draw

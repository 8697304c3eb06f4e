"""Whether a candidate computes the formula and touches nothing else."""

from collections.abc import Callable

import numpy as np

from autotune.measure.cases import Case
from autotune.measure.operands import Operand, Operands
from autotune.measure.outcome import Failure


def check(call: Callable[[], float], operands: Operands, case: Case) -> float | Failure:
    """Make one call on poisoned outputs. Returns the seconds that it took, or what was wrong."""
    for name, operand in operands.items():
        for guard in operand.guards:
            guard.fill(case.poison)
        if name not in case.inputs or operand.has_gaps:
            operand.storage.fill(case.poison)
    operands.load(case.inputs)

    seconds = call()

    for name, operand in operands.items():
        if fault := _wrong_values(name, operand, case) or _stray_write(name, operand, case.poison):
            return Failure("wrong", f"On {case.name}, {fault}")
    return seconds


def _wrong_values(name: str, operand: Operand, case: Case) -> str | None:
    if name not in case.expected:
        arrays = operand.array, np.broadcast_to(case.inputs[name], operand.array.shape)
        # To look for NaN takes ten times as long.
        unchanged = np.array_equal(*arrays) or np.array_equal(*arrays, equal_nan=True)
        return None if unchanged else f"the input {name} was overwritten"
    return case.expected[name].mismatch(operand.array)


def _stray_write(name: str, operand: Operand, poison: int) -> str | None:
    if any((guard != poison).any() for guard in operand.guards):
        return f"bytes outside the array {name} were overwritten"
    if operand.has_gaps:
        elements = operand.array.view(f"u{operand.array.itemsize}")
        elements[...] = int.from_bytes(bytes([poison]) * elements.itemsize)
        if (operand.storage != poison).any():
            return f"bytes between the elements of {name} were overwritten"
    return None

"""Describes to the entry point the calls that a variant serves, given one that Python has run."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from autotune.runtime.arguments import Call
from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.structs import MOST_OPERANDS
from autotune.runtime.entry.table import Function, Table
from autotune.runtime.jit import Loaded
from autotune.runtime.variant import Variant
from space.frontend.formula.assumptions import Assumptions

# Taking the GIL back from a busy thread costs tens of microseconds or more, so a kernel that may
# finish sooner than that keeps it.
LONG_OPERATIONS = 1 << 18

Report = Callable[[float], None]  # is told the seconds that a call took


def add_case(
    table: Table,
    variant: Variant,
    call: Call,
    counts: Sequence[Any],
    out: object,
    assumptions: Assumptions,
    report: Report | None,
    out_of_bounds: Callable[[int], Exception],
) -> None:
    """`counts` are the integers that came after the inputs. `out_of_bounds` takes a line."""
    program, code, sizes = call.program, variant.code, variant.workload.sizes
    is_number = {name for name, given in call.given.items() if not isinstance(given, np.ndarray)}
    if is_number & program.updated or len(call.arrays) + len(counts) > MOST_OPERANDS:
        return
    pattern = Pattern(len(program.inputs) + len(counts), out, sizes)
    for name in program.inputs:
        _describe(pattern, name, call)
    for given, (_, size) in zip(counts, assumptions.counts, strict=True):
        pattern.size(given, size)
    for name in program.arguments[len(program.inputs) :]:
        _describe(pattern, name, call)
    for condition in assumptions.conditions:
        pattern.require(condition)
    pattern.finish()

    signature = pattern.signature
    operands = [*program.inputs, *[None] * len(counts), *program.arguments[len(program.inputs) :]]
    signature.kernel = code.address if isinstance(code, Loaded) else 0
    signature.out_of_bounds = id(out_of_bounds)
    pattern.kept.append(out_of_bounds)
    signature.inputs, signature.result_count = len(program.inputs), len(program.outputs)
    signature.results = tuple(map(operands.index, program.outputs))
    signature.releases_gil = variant.workload.program.operations >= LONG_OPERATIONS
    function = None if isinstance(code, Loaded) else _without_counts(code, len(program.inputs))
    key = [extent for name in program.inputs for extent in program.tensors[name].shape]
    key += [sizes[size] for _, size in assumptions.counts if size in sizes]
    if report:
        inner = Table(table.fallback, table.sizes)
        inner.add(pattern, variant, function, key)
        function = _timed(inner.function, report)
    table.add(pattern, variant, function, key)


def _describe(pattern: Pattern, name: str, call: Call) -> None:
    given, array = call.given[name], call.arrays[name]
    if given is None:
        pattern.allocated(array.dtype.name, array.shape)
    elif isinstance(given, np.ndarray):
        axes = zip(array.shape, array.strides, strict=True)
        strides = [s // array.itemsize if n > 1 and array.size else None for n, s in axes]
        pattern.array(given, array.shape, strides, name in call.program.outputs)
    else:
        pattern.number(given, array.dtype.name)


def _without_counts(function: Function, inputs: int) -> Function:
    return lambda *arguments, out=None: function(*arguments[:inputs], out=out)


def _timed(function: Function, report: Report) -> Function:
    def timed(*inputs: object, out: object = None) -> Any:
        start = perf_counter()
        results = function(*inputs, out=out)
        report(perf_counter() - start)
        return results

    return timed

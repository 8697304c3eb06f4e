"""Describes to the entry point the calls that a variant serves, given one that Python has run."""

from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from autotune.runtime.arguments import Call, element_strides
from autotune.runtime.constants import address_of
from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.table import Function, Table
from autotune.runtime.jit import Loaded
from autotune.runtime.variant import Variant
from space.frontend.formula.assumptions import Assumptions
from space.frontend.formula.definition import Definition, Parameter
from space.ir.program import Workload
from space.ir.strides import LARGEST_CONSTANT, stride_pattern
from space.reference.pairs import as_pairs

# Taking the GIL back from a busy thread costs tens of microseconds or more, so a kernel that may
# finish sooner than that keeps it.
LONG_OPERATIONS = 1 << 18

Report = Callable[[Sequence[object], object, float], None]  # a call's inputs, results and seconds


def pattern_of(
    definition: Definition,
    assumptions: Assumptions,
    variant: Variant,
    sizes: Mapping[str, int],
    call: Call,
    counts: Sequence[Any],
    out: object,
) -> Pattern:
    """The calls that are like this one but for the workload's run-time sizes.

    `counts` are the integers that came after the inputs. A size that no argument shows is the same
    in every call, even for code that reads it at run time.
    """
    inputs, workload = call.program.inputs, variant.workload
    shown = {size for each in definition.inputs for size in each.dimensions}
    varying = workload.ranges.keys() & {*shown, *[size for _, size in assumptions.counts]}
    exact = {name: size for name, size in sizes.items() if name not in varying}
    pattern = Pattern(len(inputs) + len(counts), out, exact)
    for parameter in definition.inputs:
        _describe(pattern, parameter, workload, call)
    for given, (_, size) in zip(counts, assumptions.counts, strict=True):
        pattern.size(given, size)
    for parameter in definition.outputs:
        if parameter.name not in inputs:
            _describe(pattern, parameter, workload, call)
    for each in workload.parameters:
        pattern.require(each.name, each.low, each.high)
    for condition in (*assumptions.conditions, *workload.program.requires):
        pattern.require(str(condition))
    for buffer in variant.code.buffers if isinstance(variant.code, Loaded) else ():
        for place in buffer.sources:
            pattern.same_constant(place, call.arrays[inputs[place]])
    prepared = map(address_of, variant.prepared(call.arrays.values()))
    pattern.finish([*prepared, *[size.name for size in workload.parameters]])
    return pattern


def add_case(
    table: Table,
    pattern: Pattern,
    variant: Variant,
    key: Sequence[int] | None,
    report: Report | None,
    out_of_bounds: Callable[[int], Exception],
) -> None:
    """Have the table run the variant for these calls.

    `key` is for exact sizes, and `out_of_bounds` takes a line of the formula.
    """
    program, code, signature = variant.workload.program, variant.code, pattern.signature
    inputs = len(program.inputs)
    operands = [
        *program.inputs,
        *[""] * (signature.arguments - inputs),
        *program.arguments[inputs:],
    ]
    signature.kernel = code.address if isinstance(code, Loaded) else 0
    signature.inputs, signature.result_count = inputs, len(program.outputs)
    signature.results = tuple(map(operands.index, program.outputs))
    signature.releases_gil = program.operations >= LONG_OPERATIONS
    signature.is_disjoint, signature.out_of_bounds = True, id(out_of_bounds)
    pattern.kept.append(out_of_bounds)
    function = None if isinstance(code, Loaded) else _without_counts(code, inputs)
    if report:
        inner = Table(table.fallback, table.sizes)
        inner.add(pattern, variant, function, key)
        function = _timed(inner.function, report)
    table.add(pattern, variant, function, key)


def _describe(pattern: Pattern, parameter: Parameter, workload: Workload, call: Call) -> None:
    name, shape = parameter.name, parameter.dimensions
    given, array, is_written = call.given[name], call.arrays[name], name in call.program.outputs
    for extent in shape if workload.dynamic else ():
        pattern.require(extent, 1)  # an empty array gets exact code
    if given is None:
        pattern.allocated(parameter.type, shape)
    elif not isinstance(given, np.ndarray):
        pattern.number(given, parameter.type)
        pattern.is_simple &= not is_written
    elif not workload.dynamic or workload.program.tensors[name].is_constant:
        axes = zip(array.shape, array.strides, strict=True)
        steps = [s // array.real.itemsize if n > 1 and array.size else None for n, s in axes]
        pattern.array(given, shape, steps, is_written)
    else:
        _describe_strided(pattern, parameter, workload, call)


def _describe_strided(
    pattern: Pattern, parameter: Parameter, workload: Workload, call: Call
) -> None:
    """Admit only strides of this call's kind. Others would run too, but have better code of their
    own. An array that is written needs more: its axes must nest, or it might overlap itself."""
    name, shape = parameter.name, (*parameter.dimensions, "2")  # for a complex number's parts
    array, is_written = as_pairs(call.arrays[name]), name in call.program.outputs
    strides = list(map(str, workload.run_time_strides[name]))
    in_elements = element_strides(array.shape, array.strides, array.itemsize)
    kinds = dict(stride_pattern(array.shape, in_elements))
    idle = [axis for axis in kinds if workload.program.tensors[name].shape[axis] == 1]
    checked = [s if n not in idle or kinds[n] == "free" else None for n, s in enumerate(strides)]
    pattern.array(call.given[name], parameter.dimensions, checked[: parameter.rank], is_written)
    dense, least = "", "1"
    for axis, kind in kinds.items() if "free" in kinds.values() else ():
        stride, step = strides[axis], _absolute(strides[axis])
        if kind == "free" and axis not in idle:
            gap = _absolute(f"{stride} - {dense}") if dense else f"{step} - {LARGEST_CONSTANT}"
            pattern.require(gap, 1)
        if kind and axis not in idle:
            pattern.require(f"{step} - {least}")
            least = f"{step} * ({shape[axis]})" if is_written else step
        dense = f"({stride}) * ({shape[axis]})" if kind else dense


def _absolute(size: str) -> str:
    return f"max({size}, -({size}))"


def _without_counts(function: Function, inputs: int) -> Function:
    return lambda *arguments, out=None: function(*arguments[:inputs], out=out)


def _timed(function: Function, report: Report) -> Function:
    def timed(*inputs: object, out: object = None) -> Any:
        start = perf_counter()
        results = function(*inputs, out=out)
        report(inputs, results, perf_counter() - start)
        return results

    return timed

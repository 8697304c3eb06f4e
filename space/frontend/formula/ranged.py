"""Workloads whose sizes are read at run time, each within a range."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import isqrt

from space.analysis.ranges import Ranges
from space.cpu import Cpu
from space.errors import InputError
from space.frontend.formula.declarations import dimension_index
from space.frontend.formula.definition import Definition
from space.frontend.formula.requirements import Requirements
from space.ir.index import Index, Size, constant, of_atom
from space.ir.program import Program, Workload
from space.ir.strides import stride_pattern, strides_for

MOST = 2**31 - 1  # the capacity of a range with no top; positions below it fit an int32
COMMON = (16, 1 << 14)  # where sizes are expected, in a range that is wide open
MOST_ROUNDS = 4  # of narrowing; a bound that comes from a capacity could shrink it without end
MOST_WASTE = 4  # by which factor a loop may be longer than any of exact code
OF_A_CONSTANT = "The constant {} is prepared for one shape."
ON_A_GPU = "Code for a GPU is made for exact sizes."


def ranged(
    definition: Definition,
    exact: Workload,
    ranges: Mapping[str, tuple[int, int]],
    cpu: Cpu | None = None,
    typical: Mapping[str, int] | None = None,
    facts: Sequence[str] = (),
) -> Workload:
    """The workload of all calls like `exact` whose sizes lie in these ranges, ends included.

    A size that cannot be read at run time keeps its value, and `kept_exact` says why. A range is
    narrowed to where the formula is valid. `facts` are dimensions that no call makes negative.
    """
    if not ranges:
        return exact
    sizes = []
    for name, (low, high) in ranges.items():
        definition.check_size_name(name)
        if not 0 <= low <= exact.sizes[name] <= high:
            raise InputError(
                f"The size {name} is {exact.sizes[name]}, which is not in {low}..{high}."
            )
        sizes.append(Size(name, low, min(high, max(MOST, exact.sizes[name])), 0))
    if cpu and cpu.gpu:
        return replace(exact, kept_exact=dict.fromkeys(ranges, ON_A_GPU))
    packed = {
        size: OF_A_CONSTANT.format(each.name)
        for each in definition.inputs
        for size in each.size_names
        if each.name in definition.constants and size in ranges
    }
    if packed:
        others = {name: ends for name, ends in ranges.items() if name not in packed}
        workload = ranged(definition, exact, others, cpu, typical, facts)
        return replace(workload, kept_exact={**workload.kept_exact, **packed})
    sizes.sort(key=lambda size: definition.size_names.index(size.name))

    def attempt(chosen: Sequence[Size]) -> Workload:
        workload = _workload(definition, exact, chosen, typical or {}, facts)
        narrowed = {size.name for size in chosen} - set(workload.dynamic)
        only = {
            name: f"The range has no other valid value than {exact.sizes[name]}."
            for name in narrowed
        }
        return replace(workload, kept_exact=only)

    with suppress(InputError):
        return attempt(sizes)
    workload, reasons, kept = exact, {}, list[Size]()
    for size in sizes:
        try:
            workload = attempt([*kept, size])
            kept.append(size)
        except InputError as error:
            place, _, reason = str(error).rpartition("\n") if error.line else ("", "", str(error))
            line = f" (formula line {error.line})" if place else ""
            reasons[size.name] = f"{reason.partition('. ')[0].removesuffix('.')}{line}."
    return replace(workload, kept_exact={**workload.kept_exact, **reasons})


def _workload(
    definition: Definition,
    exact: Workload,
    sizes: Sequence[Size],
    typical: Mapping[str, int],
    facts: Sequence[str],
) -> Workload:
    """Each round narrows the ranges by what the last one required, which settles more tests."""
    at_call = False  # whether the call's own sizes have to serve as the typical ones
    rounds = itertools.count()
    while sizes := [size for size in sizes if size.low < size.high]:
        usual = exact.sizes if at_call else typical
        sizes = [size._replace(typical=_typical(size, usual.get(size.name))) for size in sizes]
        required, refusal = Requirements(exact.sizes), None
        try:
            program = _program(definition, sizes, facts, required)
        except InputError as error:
            refusal = error
        values = {**exact.sizes, **{size.name: size.typical for size in sizes}}
        narrowed = [_narrowed(size, required.conditions) for size in sizes]
        if narrowed != sizes and next(rounds) < MOST_ROUNDS:
            sizes = narrowed
        elif refusal:
            raise refusal
        elif not at_call and any(each.value(values) < 0 for each in program.requires):
            at_call = True
        else:
            _check_waste(program.at(exact.sizes), exact.program)
            return _with_strides(Workload(program, values, {}, exact.threads), exact)
    return exact


def _program(
    definition: Definition, sizes: Sequence[Size], facts: Sequence[str], required: Requirements
) -> Program:
    indices = {name: constant(size) for name, size in required.call.items()}
    indices |= {size.name: of_atom(size) for size in sizes}
    for fact in facts:
        required.hold(dimension_index(fact, indices))
    program = definition.program_over(indices, required)
    return replace(program, sizes=tuple(sizes), requires=tuple(dict.fromkeys(required.conditions)))


def _check_waste(program: Program, exact: Program) -> None:
    """Where bounds are too involved for a formula of sizes, inference falls back on capacities."""
    largest = max([1, *[extent for stage in exact.stages for extent in stage.domain.values()]])
    largest = max([largest, *[extent for t in exact.tensors.values() for extent in t.shape]])
    for stage in program.stages if exact.operations else ():
        if max(stage.domain.values(), default=0) > MOST_WASTE * (largest + 64):
            raise InputError(f"How much of {stage.name} is needed cannot be told from it.")


def _typical(size: Size, given: int | None) -> int:
    """Above the geometric middle, since the larger calls take most of the time."""
    geometric = isqrt(max(size.low, COMMON[0]) * min(size.high, COMMON[1]))
    middle = min((size.low + size.high) // 2, max(4 * size.low, geometric))
    return min(max(middle if given is None else given, size.low, 2), size.high)


def _narrowed(size: Size, conditions: Iterable[Index]) -> Size:
    own = [condition for condition in conditions if condition.sizes() == {size}]
    low, high = Ranges().assume(own).bounds(of_atom(size))
    return size._replace(low=low, high=high)


def _with_strides(workload: Workload, exact: Workload) -> Workload:
    strides = {}
    for name in workload.program.arguments:
        tensor = exact.program.tensors[name]
        pattern = stride_pattern(tensor.shape, exact.strides_of(tensor))
        strides[name] = strides_for(name, pattern, workload.program.tensors[name].dims)
        if tensor.is_constant:
            strides[name] = tuple(map(constant, exact.strides_of(tensor)))
    usual = {name: tuple([stride.typical for stride in each]) for name, each in strides.items()}
    return replace(workload, strides=usual, run_time_strides=strides)

"""Slices: a smaller workload on which a large one's candidates rank as they would on the whole.

What a schedule keeps in a cache is mostly as long as a reduction or a row, so a slice keeps those.
It has fewer time steps, or fewer of the results that are computed independently.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from autotune.measure.limits import moved_bytes
from space.cpu import Cpu
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.ir.program import Program, Workload
from space.ir.strides import stride_pattern, strides_for

SLICE_S = 0.015  # a call this long costs a trial less than its compile does
LEAST_SAVING = 3.0  # a smaller one does not pay for the slice's error
STEP = 0.8
FEWEST_STEPS = 32  # of a time loop: several of the deepest time tile
ROUND = 240  # a multiple of most tiles, so that a partial one weighs no more than on the whole
# A slice keeps this share of the operations for each byte, or so many that memory does not matter.
INTENSITY_SHARE, AMPLE_INTENSITY = 0.25, 128
OWN_CACHES = 8  # and its arrays stay this many times larger than its threads' own caches
ROWS_FIRST = 1.1  # how much rather it has fewer rows than shorter ones


def slice_of(definition: Definition, whole: Workload, cpu: Cpu, call_s: float) -> Workload | None:
    """For a workload whose calls take so long, unless they are short or no size can be cut."""
    if whole.dynamic or cpu.gpu or call_s < LEAST_SAVING * SLICE_S:
        return None
    least_intensity = min(INTENSITY_SHARE * _intensity(whole), AMPLE_INTENSITY)
    least_bytes = min(_bytes(whole), OWN_CACHES * cpu.l2 * whole.threads)
    tensors = [whole.program.tensors[name] for name in whole.program.arguments]

    def merit(smaller: Workload) -> tuple[int, float] | None:
        """Time steps go first and reductions last. None for one that would behave otherwise."""
        before, after = current.program, smaller.program
        if before.time and after.time and after.time.extent < before.time.extent:
            return (2, 0) if after.time.extent >= FEWEST_STEPS else None
        if _intensity(smaller) < least_intensity or _bytes(smaller) < least_bytes:
            return None
        if _reduced(after) != _reduced(before):
            is_needed = whole.operations < LEAST_SAVING * current.operations
            return (0, _intensity(smaller)) if is_needed else None
        rows = [[p.tensors[t.name].shape[-1:] for t in tensors] for p in (before, after)]
        return 1, _intensity(smaller) * (ROWS_FIRST if rows[0] == rows[1] else 1)

    current = whole
    while call_s * current.operations > SLICE_S * whole.operations:
        options = [(m, each) for each in _cuts(definition, whole, current) if (m := merit(each))]
        if not options:
            break
        current = max(options, key=lambda option: option[0])[1]
    return current if whole.operations >= LEAST_SAVING * current.operations else None


def _cuts(definition: Definition, whole: Workload, current: Workload) -> Iterator[Workload]:
    """One step smaller in each size, where the formula allows that and keeps its stages."""
    for name, size in current.sizes.items():
        sizes = {**current.sizes, name: _smaller(size, whole.sizes[name])}
        with suppress(InputError):
            program = definition.program(sizes)
            is_alike = [s.name for s in program.stages] == [s.name for s in whole.program.stages]
            has_tasks = sizes[name] >= 2 * whole.threads
            if is_alike and has_tasks and 0 < program.operations < current.operations:
                yield replace(whole, program=program, sizes=sizes, strides=_strides(whole, program))


def _smaller(size: int, whole: int) -> int:
    """Rows that long keep their alignment, and compete for the same sets of a cache."""
    power = min(whole & -whole, 1024)
    unit, target = power if power >= 64 else ROUND, int(STEP * size)
    return target // unit * unit - -whole % 16 if target >= unit else target


def _strides(whole: Workload, program: Program) -> dict[str, tuple[int, ...]]:
    strides = {}
    for name in program.arguments:
        tensor = whole.program.tensors[name]
        pattern = stride_pattern(tensor.shape, whole.strides_of(tensor))
        found = strides_for(name, pattern, program.tensors[name].dims)
        strides[name] = tuple([stride.typical for stride in found])
    return strides


def _reduced(program: Program) -> list[int]:
    return [axis.extent for stage in program.stages for axis in stage.reduced]


def _bytes(workload: Workload) -> int:
    return max(1, sum(moved_bytes(workload)))


def _intensity(workload: Workload) -> float:
    """Operations for each byte, in one step of a time loop."""
    return workload.program.first_steps(1).operations / _bytes(workload)

"""Buffer reuse between parts: a tensor that is no longer read leaves its place to the next."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

from space.cpu import CACHE_LINE
from space.ir.index import Index, constant
from space.ir.program import Workload
from space.ir.types import size_of
from space.schedule.parts import Part


def shared_scratch(workload: Workload, parts: Sequence[Part]) -> tuple[dict[str, Index], Index]:
    """The offset of each tensor that passes between parts, and the bytes that they all take."""
    program, arguments = workload.program, set(workload.program.arguments)
    uses = [[a for a in part.workload.program.arguments if a not in arguments] for part in parts]
    last_use = {name: n for n, names in enumerate(uses) for name in names}
    slots: dict[str, int] = {}
    sizes: list[Index] = []
    free: list[int] = []  # the latest comes last, and is the likeliest to be in cache
    for number, names in enumerate(uses):
        for name in [name for name in names if name not in slots]:
            tensor = program.tensors[name]
            size = prod(tensor.dims, start=constant(size_of(tensor.type)))
            size = (size + (CACHE_LINE - 1)) // CACHE_LINE * CACHE_LINE
            fitting = [slot for slot in reversed(free) if sizes[slot].terms == size.terms]
            if fitting:
                slot = min(fitting, key=lambda slot: abs(sizes[slot].const - size.const))
                free.remove(slot)
                sizes[slot] = max(sizes[slot], size, key=lambda each: each.const)
            else:
                slot = len(sizes)
                sizes.append(size)
            slots[name] = slot
        free += [slots[name] for name in names if last_use[name] == number]
    # A line between slots keeps tensors of one size from falling into the same cache sets.
    starts = list(accumulate([size + CACHE_LINE for size in sizes], initial=Index()))
    return {name: starts[slot] for name, slot in slots.items()}, starts[-1]

"""Whether a formula takes far more time or memory than the loops that it was made from."""

from collections.abc import Mapping
from math import prod

from autotune.compiler.target import host_cpu
from space.frontend.loops.stores import Store, greatest
from space.frontend.loops.translate import Translated
from space.ir.index import Index
from space.ir.program import Program, Workload
from space.ir.types import size_of

# Vectors make up for this many times the loops' iterations.
MOST_WORK, FREE_WORK = 16, 1 << 16
MOST_MEMORY, FREE_MEMORY = 4, 32 << 20


def grows_faster(translated: Translated) -> str | None:
    """The reason, if it does at the sizes for which it was translated."""
    formula, recorder = translated.formula, translated.captures.recorder
    sizes, values = formula.sizes, recorder.sizes.constants
    program = formula.definition.program(sizes)
    plain = sum(_iterations(store, values) for store in recorder.stores)
    if sum(prod(x.domain.values()) for x in program.stages) > MOST_WORK * plain + FREE_WORK:
        return "As one kernel it would go over whole arrays to write a few of their elements."
    held = sum(
        size_of(tensor.type) * prod(max(x.substitute(values).const, 1) for x in tensor.extents)
        for tensor in {store.target.tensor for store in recorder.stores}
        | {*translated.captures.arguments}
    )
    limit = MOST_MEMORY * held + FREE_MEMORY
    if sum(x.bytes for x in program.tensors.values()) > limit and _scratch(program, sizes) > limit:
        return "As one kernel it would keep a value for every iteration of its loops."
    return None


def _iterations(store: Store, values: Mapping[str, Index]) -> int:
    loops = store.context.loops
    counts = [greatest(loop.stop - loop.start, loops).substitute(values) for loop in loops]
    return prod(max(count.const, 1) for count in counts)


def _scratch(program: Program, sizes: Mapping[str, int]) -> int:
    """The bytes that the default schedule allocates."""
    from space.lower.lower import lower_schedule
    from space.rules.spaces import default_schedule

    workload, cpu = Workload(program, sizes, {}, 1), host_cpu()
    function = lower_schedule(workload, default_schedule(workload, cpu), cpu)
    own = [each for each in function.buffers.values() if each not in function.arguments]
    return sum(each.span[1] for each in own)

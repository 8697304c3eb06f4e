"""Whether a formula takes far more time or memory than the loops that it was made from."""

from collections.abc import Mapping
from dataclasses import replace
from math import isqrt, prod

from autotune.compiler.target import host_cpu
from space.frontend.formula.assumptions import Assumptions
from space.frontend.loops.stores import RecordedStore, greatest
from space.frontend.loops.translate import Translated
from space.frontend.terms.nodes import variables
from space.ir.index import Index
from space.ir.program import Program, Workload
from space.ir.types import size_of

# Vectors make up for this many times the loops' iterations.
MOST_WORK, FREE_WORK = 16, 1 << 16
MOST_MEMORY, FREE_MEMORY = 4, 32 << 20


def grows_faster(translated: Translated) -> str | None:
    """The reason, if it does at the sizes for which it was translated."""
    program = translated.formula.definition.program(sizes := translated.formula.sizes)
    if _work(program) > _allowed_work(translated):
        return "As one kernel it would go over whole arrays to write a few of their elements."
    limit = _allowed_memory(translated)
    if _memory(program) > limit and _scratch(program, sizes) > limit:
        return "As one kernel it would keep a value for every iteration of its loops."
    return None


def bounded(translated: Translated) -> Assumptions:
    """The translation's own, and if it may grow faster, the sizes up to which it does no harm.

    So a call beyond those is translated again, and `grows_faster` is asked again.
    """
    formula, stores = translated.formula, translated.captures.recorder.stores
    program, factors = formula.definition.program(formula.sizes), []
    if any(x.context.time_loop and x.context.time_loop.name in variables(x.target) for x in stores):
        factors.append(isqrt(_allowed_work(translated) // max(_work(program), 1)))
    largest = max(tensor.bytes for tensor in program.tensors.values())
    if largest > MOST_MEMORY * _held(translated):
        factors.append(isqrt(_allowed_memory(translated) // _memory(program)))
    limits = [
        f"{max(min(factors), 2) * max(n, 1)} - {name}"
        for name, n in formula.sizes.items()
        if factors
    ]
    return replace(formula.assumptions, conditions=(*formula.assumptions.conditions, *limits))


def _work(program: Program) -> int:
    return sum(prod(stage.domain.values()) for stage in program.stages)


def _allowed_work(translated: Translated) -> int:
    recorder = translated.captures.recorder
    plain = sum(_iterations(store, recorder.sizes.constants) for store in recorder.stores)
    return MOST_WORK * plain + FREE_WORK


def _iterations(store: RecordedStore, values: Mapping[str, Index]) -> int:
    loops = store.context.loops
    counts = [greatest(loop.stop - loop.start, loops).substitute(values) for loop in loops]
    return prod(max(count.const, 1) for count in counts)


def _memory(program: Program) -> int:
    return sum(tensor.bytes for tensor in program.tensors.values())


def _held(translated: Translated) -> int:
    """The bytes of the function's own arrays."""
    captures = translated.captures
    stores, values = captures.recorder.stores, captures.recorder.sizes.constants
    return sum(
        size_of(tensor.type) * prod(max(x.substitute(values).const, 1) for x in tensor.extents)
        for tensor in {*captures.arguments, *[store.target.tensor for store in stores]}
    )


def _allowed_memory(translated: Translated) -> int:
    return MOST_MEMORY * _held(translated) + FREE_MEMORY


def _scratch(program: Program, sizes: Mapping[str, int]) -> int:
    """The bytes that the default schedule allocates."""
    from space.lower.lower import lower_schedule
    from space.lower.scratch import shared_scratch
    from space.rules.spaces import default_schedule
    from space.schedule.parts import for_each_part, parts_of

    workload, cpu = Workload(program, sizes, {}, 1), host_cpu()

    def allocated(part: Workload, schedule: str) -> int:
        function = lower_schedule(part, schedule, cpu)
        own = [each for each in function.buffers.values() if each not in function.arguments]
        return sum(each.span[1] for each in own)

    parts = parts_of(workload, default_schedule(workload, cpu))
    return shared_scratch(workload, parts)[1].const + max(for_each_part(parts, allocated))

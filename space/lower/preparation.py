"""Partial evaluation: the stages that depend on constants alone leave the kernel.

Each of their buffers that the kernel reads becomes an argument, which a function of its own fills
once for each set of constants.

def kernel(X, W, Y):                     def prepare(W, W.copy):
    W.copy = ... W ...           ->          W.copy = ... W ...
    Y = ... X ... W.copy ...             def kernel(X, W, Y, W.copy):
                                             Y = ... X ... W.copy ...
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from hashlib import sha256

from space.cpu import Cpu
from space.ir.expr import redirect
from space.ir.index import variable
from space.ir.loops import Buffer, Function, Preparation
from space.ir.program import Workload
from space.lower.apply import place_schedule
from space.lower.buffer_reuse import reused_buffers
from space.lower.lower import Lowering, lower
from space.lower.placed import Placed
from space.schedule.nest import Nest, renamed


def lower_with_preparations(workload: Workload, schedule: str, cpu: Cpu) -> Function:
    nest, stages = place_schedule(workload, schedule, cpu.vector_bytes)
    if not (prepared := prepared_stages(nest, stages)):
        return lower(nest, stages)
    lowering = Lowering(nest, stages, reused=reused_buffers(nest), omitted=prepared)
    function = lowering.function()
    kept = [stage for stage in stages if stage.plan.stage.name not in prepared]
    read = {name for stage in kept for name in stage.plan.stage.reads}
    preparations = [
        _preparation(lowering, stage, function.arguments)
        for stage in stages
        if stage.plan.stage.name in prepared and stage.plan.stage.tensor in read
    ]
    buffers = [each.function.arguments[-1] for each in preparations]
    return replace(
        function, arguments=(*function.arguments, *buffers), preparations=tuple(preparations)
    )


def prepared_stages(nest: Nest, stages: Sequence[Placed]) -> frozenset[str]:
    """The names of the stages that no call runs."""
    sources = nest.constant_sources()
    if not sources:
        return frozenset()
    roots = {stage.plan.stage.name: nest.root(stage.plan).stage.tensor for stage in stages}
    prepared, needed = set[str](), set[str]()
    for stage in reversed([each.plan.stage for each in stages]):
        root = roots[stage.name]
        if root in sources and (sources[root] or root not in needed):
            prepared.add(stage.name)
        else:
            needed.update(stage.reads)
    return frozenset(prepared)


def _preparation(lowering: Lowering, result: Placed, arguments: Sequence[Buffer]) -> Preparation:
    needed, stages = {result.plan.stage.tensor}, list[Placed]()
    for stage in reversed(lowering.stages):
        if stage.plan.stage.tensor in needed:
            needed.update(stage.plan.stage.reads)
            stages.insert(0, stage)
    body = lowering.root(result)
    for stage in reversed(stages[:-1]):
        if stage.plan.at is None:
            body = lowering.allocated(stage, lowering.root(stage) + body)
    named, threads = {each.name: each for each in arguments}, lowering.nest.workload.threads
    read = dict.fromkeys(name for stage in stages for name in stage.plan.stage.reads)
    sources = [named[name] for name in read if name in named]
    function = Function((*sources, lowering.buffer(result)), body, threads, terms=0)
    return Preparation(function, _digest(stages, function.arguments))


def _digest(stages: Sequence[Placed], buffers: Collection[Buffer]) -> str:
    """Of what is computed and how it is stored, whatever the names and the order of the loops."""
    tensors = [*[buffer.name for buffer in buffers], *[s.plan.stage.tensor for s in stages]]
    numbers = {name: str(number) for number, name in enumerate(tensors)}
    parts: list[object] = [[replace(buffer, name="") for buffer in buffers], stages[-1].layout]
    for plan in [stage.plan for stage in stages]:
        axes = {name: f"i{number}" for number, name in enumerate(plan.stage.extents)}
        stage, moved = renamed(plan.stage, axes), {old: variable(new) for old, new in axes.items()}
        guards = [guard.substitute(moved) for guard in plan.guards + plan.needed]
        parts += [stage.axes, stage.reduced, stage.reduction, guards, redirect(stage.body, numbers)]
    return sha256(repr(parts).encode()).hexdigest()[:32]

"""Marks a program's constants, and lifts the work on them alone into stages that can be folded.

Y[i, j] = X[i, j] * exp(W[j])     ->     Y.constant[j] = exp(W[j])
                                         Y[i, j] = X[i, j] * Y.constant[j]
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import prod

from space.analysis.constants import constant_sources
from space.ir.expr import Expr, Load, Op, loads, variables
from space.ir.loops import instructions
from space.ir.program import Program, Stage, Tensor
from space.ir.types import size_of

LEAST_WORK = 4  # instructions, such as one division. Less hides behind the load of its operand


def with_constants(program: Program, names: Collection[str]) -> Program:
    if not names:
        return program
    tensors = dict(program.tensors)
    tensors |= {name: replace(tensors[name], is_constant=True) for name in names}
    program = replace(program, tensors=dict(tensors))
    sources, stages = constant_sources(program, program.stages), list[Stage]()
    for stage in program.stages:
        lifted: dict[Expr, Stage] = {}
        if stage.tensor not in sources and not stage.time:
            stage = replace(stage, body=_lift(program, sources, stage, stage.body, lifted))
        tensors |= {s.name: Tensor(s.name, s.body.type, ()).over(s.axes) for s in lifted.values()}
        stages += [*lifted.values(), stage]
    program = replace(program, tensors=tensors, stages=tuple(stages))
    return program if program.time else replace(program, stages=_sunk(program))


def _sunk(program: Program) -> tuple[Stage, ...]:
    """With each constant stage just before its first reader, so that no cut falls between them."""
    sources = constant_sources(program, program.stages)
    waiting = {stage.tensor: stage for stage in program.stages if stage.tensor in sources}
    stages: list[Stage] = []
    for reader in [stage for stage in program.stages if stage.tensor not in sources]:
        needed, own = set(reader.reads), [reader]
        for stage in reversed(list(waiting.values())):
            if stage.tensor in needed:
                needed.update(stage.reads)
                own.append(waiting.pop(stage.tensor))
        stages += reversed(own)
    return tuple(stages)


def _lift(
    program: Program,
    sources: Mapping[str, frozenset[str]],
    stage: Stage,
    expr: Expr,
    lifted: dict[Expr, Stage],
) -> Expr:
    """It enters no `Where`, whose test may be what keeps a read in bounds."""
    if not isinstance(expr, Op) or expr.name == "gather" or instructions(expr) < LEAST_WORK:
        return expr
    read = {load.tensor for load in loads(expr)}
    if read <= sources.keys() and any(sources[name] for name in read):
        used = variables(expr)
        axes = tuple([axis for axis in stage.axes + stage.reduced if axis.name in used])
        name = f"{stage.name}.constant{len(lifted) + 1 if lifted else ''}"
        own = Stage(name, name, axes, expr, line=stage.line, role="lifted")
        size = prod([axis.extent for axis in axes]) * size_of(expr.type)
        is_small = size <= sum([program.tensors[each].bytes for each in read])
        is_fixed = name in constant_sources(program, [*program.stages, own])
        if is_small and is_fixed and all(stage.extents.values()):
            own = lifted.setdefault(expr, own)
            return Load(own.name, own.element, expr.type)
    args = [_lift(program, sources, stage, arg, lifted) for arg in expr.args]
    return replace(expr, args=tuple(args))

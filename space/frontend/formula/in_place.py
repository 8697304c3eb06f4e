"""Snapshots for updates in place that would read elements that they have already overwritten."""

from dataclasses import replace

from space.analysis.dependence import can_overwrite
from space.ir.expr import Load, redirect
from space.ir.program import Program, Stage


def copy_old_values(program: Program) -> Program:
    """Put a copy `X.old` before a stage that needs more of X than the element it overwrites."""
    stages, tensors = [], dict(program.tensors)
    for stage in program.stages:
        if not can_overwrite(stage, stage.tensor):
            name, tensor = f"{stage.name}.old", tensors[stage.tensor]
            tensors[name] = replace(tensor, name=name)
            copy = Stage(name, name, stage.axes, Load(tensor.name, stage.element, tensor.type))
            stages.append(replace(copy, line=stage.line, time=stage.time, role="snapshot"))
            stage = replace(stage, body=redirect(stage.body, {tensor.name: name}))
        stages.append(stage)
    return replace(program, tensors=tensors, stages=tuple(stages))

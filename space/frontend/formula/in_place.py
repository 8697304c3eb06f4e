"""Updates in place that would otherwise read elements they have already overwritten."""

from dataclasses import replace

from space.ir.expr import Expr, Load, loads, rewrite
from space.ir.index import variable
from space.ir.program import Program, Stage


def copy_old_values(program: Program) -> Program:
    """Put a copy `X.old` before a stage that needs more of X than the element it overwrites."""
    stages, tensors = [], dict(program.tensors)
    for stage in program.stages:
        own = tuple(variable(axis.name) for axis in stage.axes)
        old = [load for load in loads(stage.body) if load.tensor == stage.tensor]
        if any(stage.reduction or load.indices != own for load in old):
            name, tensor = f"{stage.name}.old", tensors[stage.tensor]
            tensors[name] = replace(tensor, name=name)
            copy = Load(tensor.name, own, tensor.type)
            stages.append(Stage(name, name, stage.axes, copy, line=stage.line, time=stage.time))
            stage = replace(stage, body=_redirect(stage.body, tensor.name, name))
        stages.append(stage)
    return replace(program, tensors=tensors, stages=tuple(stages))


def _redirect(body: Expr, old: str, new: str) -> Expr:
    def rule(node: Expr) -> Expr:
        return replace(node, tensor=new) if isinstance(node, Load) and node.tensor == old else node

    return rewrite(body, rule)

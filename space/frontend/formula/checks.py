"""The stages that check indices from data. Each runs as early as its data allows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from space.analysis.dependence import dependents
from space.analysis.domain import axes_for, is_never_empty
from space.frontend.formula.gathers import unchecked
from space.frontend.formula.values import FALSE, TRUE
from space.ir.expr import Const, Expr, Op, Where, cast, children, variables, walk
from space.ir.program import Program, Stage, Tensor


def add_checks(program: Program) -> Program:
    """Give each stage with checked reads a stage before it, which counts the bad ones."""
    stages, tensors = [], dict(program.tensors)
    for stage in program.stages:
        if any(isinstance(node, Op) and node.name == "checked" for node in walk(stage.body)):
            name, failed = f"{stage.name}.check", _failure(stage.body)
            over = axes_for(failed, stage)
            check = Stage(name, name, (), _count(failed), "add" if over else None, over, stage.line)
            tensors[name] = Tensor(name, "int64", ())
            stages.append(replace(check, time=stage.time, role="check"))
            stage = replace(stage, body=unchecked(stage.body))
        stages.append(stage)
    program = replace(program, tensors=tensors, stages=tuple(stages))
    phases = groupby(_out_of_time_loop(program), lambda stage: stage.time)
    return replace(program, stages=tuple(s for _, each in phases for s in _checks_first([*each])))


def _failure(expr: Expr) -> Expr:
    """Whether computing the expression meets an index that is out of bounds."""
    if isinstance(expr, Where):
        then, otherwise = _failure(expr.then), _failure(expr.otherwise)
        return FALSE if then == otherwise == FALSE else Where(expr.conditions, then, otherwise)
    found: list[Expr] = [_failure(child) for child in children(expr)]
    if isinstance(expr, Op) and expr.name == "checked":
        found[1] = expr.args[1]
    failed: Expr = FALSE
    for each in dict.fromkeys(part for whole in found for part in _alternatives(whole)):
        failed = each if failed == FALSE else Op("or", (failed, each), "bool")
    return failed


def _alternatives(test: Expr) -> list[Expr]:
    if isinstance(test, Op) and test.name == "or":
        return [part for arg in test.args for part in _alternatives(arg)]
    return [] if test == FALSE else [test]


def _count(failed: Expr) -> Expr:
    """1 or 0. Tests of indices stay outermost, where they become the bounds of loops."""
    if isinstance(failed, Where):
        return Where(failed.conditions, _count(failed.then), _count(failed.otherwise))
    return (
        Const(int(failed == TRUE), "int64") if isinstance(failed, Const) else cast(failed, "int64")
    )


def _needed_by(check: Stage, stages: Sequence[Stage]) -> list[Stage]:
    """The check, after those of the stages before it that it cannot pass."""
    return dependents(stages[stages.index(check) :: -1], _conflict)[::-1]


def _conflict(first: Stage, second: Stage) -> bool:
    pairs = ((first, second), (second, first))
    return first.tensor == second.tensor or any(a.tensor in b.reads for a, b in pairs)


def _checks_first(stages: list[Stage]) -> list[Stage]:
    early: list[Stage] = []
    for check in [stage for stage in stages if stage.role == "check"]:
        early += (needed := _needed_by(check, stages))
        stages = [stage for stage in stages if stage not in needed]
    return early + stages


def _out_of_time_loop(program: Program) -> list[Stage]:
    """Loop-invariant code motion, of the checks that would find the same in every step."""
    stages, time = list(program.stages), program.time
    for check in [stage for stage in stages if stage.role == "check" and stage.time]:
        steps = [stage for stage in stages if stage.time]
        needed = _needed_by(check, steps)
        changing = program.overwritten.intersection(stage.tensor for stage in steps)
        if (
            time
            and is_never_empty(time)
            and not any(
                time.name in variables(stage.body)
                or changing.intersection([stage.tensor, *stage.reads])
                for stage in needed
            )
        ):
            start = stages.index(steps[0])
            later = [stage for stage in stages[start:] if stage not in needed]
            stages[start:] = [*[replace(stage, time=None) for stage in needed], *later]
    return stages

"""Checks of the time loop: its index has a name of its own, and carried tensors are declared."""

import ast
from collections.abc import Collection, Sequence

from space.analysis.domain import is_never_empty
from space.errors import InputError
from space.frontend.formula.declarations import Parameter
from space.frontend.formula.names import size_uses
from space.frontend.formula.requirements import Requirements
from space.frontend.formula.syntax import Line, SizeError, TimeLoop, located
from space.ir.program import Program


def check_time_loop(lines: Sequence[Line], declared: Sequence[Parameter]) -> None:
    loop = next((line.loop for line in lines if line.loop), None)
    if loop is None:
        return
    _check_index(loop, lines, declared)
    undeclared = carried(lines, ()) - {parameter.name for parameter in declared}
    for line in lines:
        if line.loop and line.target in undeclared:
            shape = f"[{', '.join(['N'] * len(line.indices))}]" if line.indices else ""
            with located(line.number, line.text):
                raise InputError(
                    f"{line.target} is carried from step to step, so it needs one type and shape. "
                    f'Declare it under intermediates, as in {line.target} = "float32{shape}".'
                )


def carried(lines: Sequence[Line], inputs: Collection[str]) -> set[str]:
    """The tensors that have a value before the time loop, and get another in each step."""
    before, block, _ = phases(lines)
    return {*inputs, *[line.target for line in before]} & {line.target for line in block}


def phases(lines: Sequence[Line]) -> tuple[Sequence[Line], Sequence[Line], Sequence[Line]]:
    """The lines before the time loop, in it and after it."""
    inside = [at for at, line in enumerate(lines) if line.loop] or [len(lines)]
    return lines[: inside[0]], lines[inside[0] : inside[-1] + 1], lines[inside[-1] + 1 :]


def check_steps(program: Program, lines: Sequence[Line], required: Requirements) -> None:
    """Refuse a loop of no steps, if only its steps would define something that is needed."""
    if program.time is None or is_never_empty(program.time):
        return
    once = [stage for stage in program.stages if not stage.time]
    known, missing = set(program.inputs), list[str]()
    for stage in once:
        missing += [name for name in stage.reads if name not in known]
        known.add(stage.tensor)
    missing += [name for name in program.outputs if name not in known]
    if missing and not required.hold(program.time.stop - 1):
        name = {s.tensor: s.version_of for s in program.stages}.get(missing[0]) or missing[0]
        loop = next(line.loop for line in lines if line.loop)
        with located(loop.number, loop.text):
            raise SizeError(
                f"The loop has no steps at these sizes, so {name} gets no value. "
                f"Define {name} before the loop too, or take at least one step."
            )


def _check_index(loop: TimeLoop, lines: Sequence[Line], declared: Sequence[Parameter]) -> None:
    taken = {name for parameter in declared for name in (parameter.name, *parameter.size_names)}
    if loop.index in taken or any(line.target == loop.index for line in lines):
        with located(loop.number, loop.text):
            raise InputError(f"{loop.index} is a size or a tensor. Give the loop another index.")
    if outside := size_uses(lines, declared).get(loop.index):
        with located(outside.number, outside.text):
            raise InputError(f"{loop.index} has a value only in the lines indented under its loop.")
    for line in lines:
        clauses = [node for node in ast.walk(line.value) if isinstance(node, ast.comprehension)]
        if line.loop and loop.index in (*line.indices, *[ast.unparse(c.target) for c in clauses]):
            with located(line.number, line.text):
                raise InputError(
                    f"{loop.index} is the time loop's index, so this one needs another name. To "
                    f"write one element a step: Y[i] = value if i == {loop.index} else Y[i]."
                )

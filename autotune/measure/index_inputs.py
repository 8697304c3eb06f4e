"""The inputs from which indices are computed. Most values that could be drawn are out of bounds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from autotune.measure.operands import Array
from space.ir.expr import Op, loads, walk
from space.ir.program import Program
from space.reference.reference import reference


def index_inputs(program: Program) -> list[str]:
    """Those on which an index from data, or a check, depends."""
    names = set(program.checks)
    for stage in program.stages:
        gathers = [e for e in walk(stage.body) if isinstance(e, Op) and e.name == "gather"]
        names.update(load.tensor for e in gathers for index in e.args[1:] for load in loads(index))
    for _ in range(len(program.stages) if program.time else 1):  # a step reads the one before
        for stage in reversed(program.stages):
            names.update(stage.reads if stage.tensor in names else ())
    return [name for name in program.inputs if name in names]


def index_limits(program: Program) -> Iterator[int]:
    """Limits below which to draw integers: the least extent that is indexed, and then less."""
    extents = [
        atom.last.typical + 1
        for stage in program.stages
        for load in loads(stage.body)
        for atom in load.indirect
    ]
    limit = min(extents, default=1)
    while limit > 1:
        yield limit
        limit = min(limit // 2, max(limit // 8, 64))
    yield 1


def failed_line(program: Program, inputs: Mapping[str, Array]) -> int | None:
    """The first line that may have an index out of bounds on these inputs."""
    if not program.checks:
        return None
    once = replace(program, stages=tuple(program.unrolled()))
    for number, stage in enumerate(once.stages):
        if stage.role == "check":
            so_far = replace(once, stages=once.stages[: number + 1], outputs=(stage.tensor,))
            if reference(so_far, inputs)[stage.tensor].bounds.high:
                return stage.line
    return None

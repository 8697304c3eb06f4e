"""What a schedule's rewrites do to the formula, and how much arithmetic they leave."""

from space.ir.expr import Where
from space.ir.program import Workload, operations_of
from space.lower.apply import apply_line
from space.schedule.nest import Nest
from space.schedule.parts import for_each_part, parts_of
from space.schedule.rewrites.names import REWRITES, rewrites_in
from space.schedule.text import parse


def rewrite_remarks(workload: Workload, schedule: str) -> list[str]:
    remarks = [f"rewrite {line}: {REWRITES[line.step]}" for line in rewrites_in(schedule)]
    is_unused = workload.program.fastmath and not remarks
    return ["rewrite: none, though fastmath allows them"] if is_unused else remarks


def operations_left(workload: Workload, schedule: str) -> int:
    """Of an exact workload. Like copies, the transforms around a product count for nothing."""
    if not rewrites_in(schedule):
        return workload.operations
    return sum(for_each_part(parts_of(workload, schedule), _operations))


def _operations(workload: Workload, schedule: str) -> int:
    nest, lines = Nest.plain(workload), parse(schedule)
    last = max([n for n, line in enumerate(lines) if line.step in REWRITES], default=-1)
    for line in lines[: last + 1]:
        nest = apply_line(nest, line)
    stages = [plan.stage for plan in nest.plans]
    kept = [
        s for s in stages if s.reduction or s.role != "rewritten" or not isinstance(s.body, Where)
    ]
    return operations_of(kept, workload.program.whole)

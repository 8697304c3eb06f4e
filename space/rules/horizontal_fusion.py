"""Horizontal fusion: run sibling stages that read the same tensor in one loop."""

from collections.abc import Sequence
from math import prod

from space.errors import ScheduleError
from space.rules.groups import Group, Sibling
from space.schedule.compute_with import paired_indices, run_before
from space.schedule.nest import Nest, StagePlan

MOST_REUSE = 4  # a stage that reads each element more often is not waiting for memory


def streamed_tensors(nest: Nest, plans: Sequence[StagePlan], least: int) -> list[str]:
    """The tensors that are read about once, largest first. Inputs under `least` bytes are not."""
    if any(plan.stage.role == "check" for plan in plans):  # it shares its pass with no writer
        return []
    tensors = [
        tensor
        for tensor in nest.tensors.values()
        if (tensor.bytes >= least or tensor.name not in nest.workload.program.inputs)
        and any(
            prod(plan.stage.extents.values()) <= MOST_REUSE * prod(tensor.shape)
            for plan in plans
            if plan.reads(tensor.name)
        )
    ]
    return [tensor.name for tensor in sorted(tensors, key=lambda tensor: -tensor.bytes)]


def fuse_siblings(
    nest: Nest, groups: Sequence[Group], least: int
) -> tuple[Nest, dict[str, Sibling]]:
    """Fuse each group's root into another group that walks the same tensor in the same order.

    The nest is returned with its stages in the order that this needs.
    """
    siblings: dict[str, Sibling] = {}
    hosts: list[tuple[Group, list[str]]] = []
    streamed = [(group, streamed_tensors(nest, group.plans, least)) for group in groups]
    for group, tensors in sorted(
        streamed, key=lambda pair: (not pair[0].is_column_sum, -len(pair[1]))
    ):
        plan = group.root.plan
        for host, others in () if group.is_column_sum else hosts:
            shared = next((name for name in tensors if name in others), None)
            if shared and (follows := _shared_axes(nest, plan, host, shared)):
                try:
                    nest = run_before(nest, plan, host.root.plan)
                except ScheduleError:
                    continue
                siblings[plan.stage.name] = Sibling(host.root.plan.stage.name, shared, follows)
                break
        else:
            hosts.append((group, tensors))
    return nest, siblings


def _shared_axes(nest: Nest, plan: StagePlan, group: Group, tensor: str) -> dict[str, str]:
    """The stage's axis for each of the group's. There are none if the group needs its results."""
    host = group.root.plan
    if nest.needs(host, plan):
        return {}
    follows: dict[str, str] = {}
    for axis, index in zip(plan.stage.axes, paired_indices(nest, plan, host, tensor), strict=True):
        if index is not None and axis.extent > 1:
            alike = host.stage.extents.get(index.name or "") == axis.extent
            cut = group.is_column_sum and host.parts in index.variables()
            follows |= {
                name: axis.name for name in group.axes if (alike or cut) and index.stride(name)
            }
    return follows

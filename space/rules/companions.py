"""Groups that go over the same data, and so should share one pass over it."""

from collections.abc import Sequence
from math import prod

from space.errors import ScheduleError
from space.rules.groups import Companion, Group
from space.schedule.compute_with import paired_indices, run_before
from space.schedule.nest import Nest, Plan

MOST_REUSE = 4  # a stage that reads each element more often is not waiting for memory


def swept_tensors(nest: Nest, plans: Sequence[Plan], least: int) -> list[str]:
    """What the stages read about once, largest first: intermediates, and inputs of some bytes."""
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


def find_companions(
    nest: Nest, groups: Sequence[Group], least: int
) -> tuple[Nest, dict[str, Companion]]:
    """Seat each group's root in another group that it can keep step with, if there is one.

    The nest comes back in the order that this gives the stages.
    """
    companions: dict[str, Companion] = {}
    hosts: list[tuple[Group, list[str]]] = []
    swept = [(group, swept_tensors(nest, group.plans, least)) for group in groups]
    for group, tensors in sorted(swept, key=lambda pair: (not pair[0].sweeps, -len(pair[1]))):
        plan = group.root.plan
        for host, others in () if group.sweeps else hosts:
            shared = next((name for name in tensors if name in others), None)
            if shared and (follows := _in_step(nest, plan, host, shared)):
                try:
                    nest = run_before(nest, plan, host.root.plan)
                except ScheduleError:
                    continue
                companions[plan.stage.name] = Companion(host.root.plan.stage.name, shared, follows)
                break
        else:
            hosts.append((group, tensors))
    return nest, companions


def _in_step(nest: Nest, plan: Plan, group: Group, tensor: str) -> dict[str, str]:
    """A host that needs the stage's results is not a companion, but at best its reader."""
    host = group.root.plan
    if nest.needs(host, plan):
        return {}
    follows: dict[str, str] = {}
    for axis, index in zip(plan.stage.axes, paired_indices(nest, plan, host, tensor), strict=True):
        if index is not None and axis.extent > 1:
            alike = host.stage.extents.get(index.name or "") == axis.extent
            cut = group.sweeps and host.parts in index.variables()
            follows |= {
                name: axis.name for name in group.axes if (alike or cut) and index.stride(name)
            }
    return follows

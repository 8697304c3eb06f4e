"""Which of a tensor's earlier versions can lie in the tensor itself, with no buffer of their own.

X[i] = exp(X[i])                  X.version0 is written over X, and X over that
X[i] /= sum(X[k] for k in ...)
"""

from space.analysis.dependence import can_overwrite
from space.ir.program import row_major
from space.schedule.nest import Nest, Plan


def find_homes(nest: Nest) -> dict[str, str]:
    """For each such version, its tensor."""
    homes: dict[str, str] = {}
    for at, plan in enumerate(nest.plans):
        version, home = plan.stage.tensor, plan.stage.version_of
        last = next((later for later in nest.plans[at + 1 :] if later.stage.tensor == home), None)
        if plan.at or home is None or last is None or last.stage.time != plan.stage.time:
            continue
        residents = [home, *[other for other in homes if homes[other] == home]]
        if (
            _is_dense(nest, home)
            and not any(other.at and other.stage.tensor == home for other in nest.plans[:at])
            and all(_is_spent(nest, other, plan, last) for other in residents)
            and _is_spent(nest, version, last, nest.plans[-1])
        ):
            homes[version] = home
    return homes


def _is_dense(nest: Nest, name: str) -> bool:
    """Whether all of it is stored, in the order that the rules assume of an intermediate."""
    tensor = nest.tensors[name]
    is_whole = name in nest.workload.program.whole
    return is_whole and nest.workload.strides_of(tensor) == row_major(tensor.shape)


def _is_spent(nest: Nest, tensor: str, writer: Plan, until: Plan) -> bool:
    """Whether the stages up to `until` have read each element before `writer` replaces it."""
    readers = [plan for plan in nest.plans[: nest.position(until) + 1] if plan.reads(tensor)]
    return all(
        can_overwrite(plan.stage, tensor) if plan is writer else nest.ends_before(plan, writer)
        for plan in readers
    )

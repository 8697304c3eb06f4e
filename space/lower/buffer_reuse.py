"""Buffer reuse: an earlier version of a tensor is stored in the tensor's own buffer where safe.

X[i] = exp(X[i])                  X.version0 is written over X, and X over that
X[i] /= sum(X[k] for k in ...)
"""

from space.analysis.dependence import can_overwrite
from space.ir.expr import Load, Where
from space.ir.program import Stage, row_major
from space.schedule.nest import Nest, StagePlan


def reused_buffers(nest: Nest) -> dict[str, str]:
    """For each version that needs no buffer of its own, the tensor whose buffer it uses."""
    reused: dict[str, str] = {}
    for at, plan in enumerate(nest.plans):
        version, buffer = plan.stage.tensor, plan.stage.version_of
        last = next((later for later in nest.plans[at + 1 :] if later.stage.tensor == buffer), None)
        if plan.at or buffer is None or last is None or last.stage.time != plan.stage.time:
            continue
        sharers = [buffer, *[other for other in reused if reused[other] == buffer]]
        if (
            _is_dense(nest, buffer)
            and not any(other.at and other.stage.tensor == buffer for other in nest.plans[:at])
            and all(_is_dead(nest, other, plan, last) for other in sharers)
            and _is_dead(nest, version, last, nest.plans[-1])
        ):
            reused[version] = buffer
    return reused


def _is_dense(nest: Nest, name: str) -> bool:
    """Whether all of it is stored, in the order that the rules assume of an intermediate."""
    tensor = nest.tensors[name]
    is_whole = name in nest.workload.program.whole
    return is_whole and nest.workload.strides_of(tensor) == row_major(
        tuple([dim.typical for dim in tensor.dims])
    )


def _is_dead(nest: Nest, tensor: str, writer: StagePlan, until: StagePlan) -> bool:
    """Liveness: whether no stage up to `until` reads an element after `writer` replaces it."""
    readers = [plan for plan in nest.plans[: nest.position(until) + 1] if plan.reads(tensor)]
    return all(
        can_overwrite(plan.stage, tensor) or _is_mirror(plan.stage)
        if plan is writer
        else nest.ends_before(plan, writer)
        for plan in readers
    )


def _is_mirror(stage: Stage) -> bool:
    """Whether it copies one triangle to the other, and so changes no element that it reads."""
    match stage.reduction, stage.body:
        case None, Where((test,), Load(kept, indices, _, None), Load() as other):
            same = dict(zip([axis.name for axis in stage.axes], other.indices, strict=False))
            is_own = indices == stage.element and other == Load(kept, other.indices, other.type)
            return is_own and test.substitute(same) == -test
    return False

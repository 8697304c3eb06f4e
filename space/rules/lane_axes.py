"""Which axis of a reduction to put in the lanes."""

from space.rules.access_summary import AccessSummary
from space.rules.tiled import across_axis

WORST_AXIS = 2.0  # an axis that looks this many times slower than the best is not worth a space
SHORTER_SUMS = 4  # a range has calls with this many times fewer terms to pay for each scatter


def lane_axes(stage: AccessSummary) -> list[str]:
    """The axes of a reduction that are worth putting in lanes, best first."""
    costs = {
        axis: _lane_cost(stage, axis) for axis in (*stage.tileable[::-1], *stage.reduced[::-1])
    }
    worst = WORST_AXIS * min(costs.values())
    return sorted([axis for axis in costs if costs[axis] <= worst], key=costs.__getitem__)


def _lane_cost(stage: AccessSummary, axis: str) -> float:
    """Rough cycles for a vector's worth of terms, with lanes along an axis."""
    extent, lanes = max(1, stage.extents[axis]), stage.lanes
    cost = 0.5
    across = None if axis in stage.reduced else across_axis(stage, axis)
    # A block of dot products shares each load and each horizontal reduction among several.
    is_block = axis in stage.reduced and all(stage.reuse(each) >= 4 for each in stage.operands)
    is_block = is_block and not any(each.constant or each.gathered(axis) for each in stage.operands)
    for operand in stage.operands:
        if operand.gathered(axis) and not operand.constant:
            cost += lanes / 2 / max(1, stage.reuse(operand))  # copied once, if it is reused
        if operand.moves(axis) and (across is None or operand.moves(across)):
            cost += 0.06 if is_block else 0.15
    if axis in stage.reduced:
        cost += (1 if is_block else 4) * lanes / max(1, stage.terms)
    elif stage.result.gathered(axis):
        varies = not stage.capacities.keys().isdisjoint(stage.reduced)
        cost += lanes / max(1, stage.terms // (SHORTER_SUMS if varies else 1))
    idle = lanes // 2 if axis in stage.capacities else -extent % lanes
    return cost * (extent + idle) / extent

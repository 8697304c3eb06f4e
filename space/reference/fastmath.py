"""How far the rewrites of `fastmath` may move a value from the formula's."""

from collections.abc import Iterator
from itertools import islice

from space.analysis.factors import factors_of
from space.ir.expr import Expr, Load, loads, variables
from space.ir.program import Program, Stage
from space.ir.triangles import term_guards
from space.ir.types import is_float

QUOTIENT_ULPS = 2  # a reciprocal and a product, each rounded, against a quotient that is too
TANH_ULPS = 8  # of 1, whatever the value: `logistic` rounds 1 + tanh(u) as a whole
# Of the stage's greatest sum of absolute terms. A transform mixes neighbours, so an element's
# error does not shrink with its own terms.
SUM_ULPS = 512
MOST_FACTORS = 64


def may_be_rewritten(program: Program, stage: Stage) -> bool:
    """Whether a sum has a factor to take out, or is a convolution or a product of matrices."""
    if not (program.fastmath and stage.reduction == "add" and is_float(stage.body.type)):
        return False
    factors = list(islice(_factors(program, stage.body), MOST_FACTORS))
    free, reduced = ({axis.name for axis in axes} for axes in (stage.axes, stage.reduced))
    sums = [i.variables() for factor in factors for load in loads(factor) for i in load.indices]
    slides = any(names & free and names & reduced for names in sums)
    has_invariant = any(not reduced <= variables(factor) for factor in factors)
    return slides or has_invariant or len(factors) > 2 or (len(factors) > 1 and len(free) > 1)


def _factors(program: Program, body: Expr) -> Iterator[Expr]:
    """Seen through the stages that a schedule may inline."""
    between = {
        s.tensor: s for s in program.stages if not s.reduction and s.tensor not in program.whole
    }
    for value, _ in factors_of(term_guards(body, "add")[1]):
        if isinstance(value, Load) and value.tensor in between:
            yield from _factors(program, between[value.tensor].body_at(value.indices))
        else:
            yield value

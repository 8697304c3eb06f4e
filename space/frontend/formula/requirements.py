"""What run-time sizes must satisfy: the checks that exact code makes when it is translated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from space.analysis.domain import Domain
from space.analysis.ranges import Ranges
from space.frontend.formula.folding import MAX_COEFFICIENT
from space.frontend.formula.syntax import SizeError
from space.frontend.formula.unsized import UnsizedStage
from space.frontend.formula.values import is_derived
from space.ir.expr import Expr, IndexValue, Load, Op, Where, indices_in, rewrite, walk
from space.ir.index import Index, of_atom
from space.ir.program import Program, Tensor
from space.ir.types import is_float, limits


@dataclass
class Requirements:
    """A check that not every size in the range passes becomes a condition that each call tests."""

    call: Mapping[str, int] = field(default_factory=dict)  # sizes that have to meet them all
    conditions: list[Index] = field(default_factory=list)  # each is >= 0

    def hold(self, condition: Index, where: Domain | None = None) -> bool:
        """Whether a condition holds throughout a domain, if need be at fewer sizes."""
        where = where or Domain()
        if replace(where, facts=(*where.facts, *self.conditions)).proves(condition):
            return True
        worst = where.span(condition)[0]
        if worst.value(self.call) < 0:
            return False
        self.conditions += [worst] * bool(worst.terms)
        return True

    def of_numbers(self, stage: UnsizedStage) -> None:
        """Sizes behave as Python's integers only where they fit their types and divide."""
        loops = (*stage.loops, *filter(None, [stage.time]))
        indices = [end for loop in loops for end in loop.starts + loop.stops]
        exprs = stage.body, stage.keep, stage.guard
        indices += [index for expr in exprs for index in indices_in(expr)]
        for node in [node for expr in exprs for node in walk(expr)]:
            match node:
                case Load(tensor):
                    reason = f"{tensor} is empty, and is read at indices from data."
                    for data in node.indirect:
                        self._need(data.last, reason)
                case IndexValue(index, type) if not index.variables():
                    least, greatest = map(int, limits(type))
                    self._need(index - least, f"{index} does not fit {type}.")
                    self._need(-index + greatest, f"{index} does not fit {type}.")
        for index in indices:
            self.of_index(index)

    def of_index(self, index: Index) -> None:
        for piece in index.pieces():
            if piece.op in ("//", "%"):
                self._need(piece.right - 1, f"The divisor {piece.right} is not positive.")
            elif piece.op == "*" and not piece.variables:
                for sign in (1, -1):
                    self._need(of_atom(piece) * sign + MAX_COEFFICIENT, f"{piece} is too large.")

    def _need(self, condition: Index, reason: str) -> None:
        if not Ranges().decide(condition) and condition not in self.conditions:
            if condition.value(self.call) < 0:
                raise SizeError(reason)
            self.conditions.append(condition)


def with_derived_scalars(program: Program) -> Program:
    """Take floats that depend on run-time sizes alone, such as `sqrt(N)`, out of the stages."""
    names: dict[Expr, str] = {}

    def taken(expr: Expr) -> Expr:
        if isinstance(expr, Op | Where) and is_float(expr.type) and is_derived(expr):
            return Load(names.setdefault(expr, f"sizes.value{len(names)}"), (), expr.type)
        match expr:
            case Op(name, args, type):
                return Op(name, tuple(map(taken, args)), type)
            case Where(conditions, then, otherwise):
                return Where(conditions, taken(then), taken(otherwise))
        return expr

    def rounded(expr: Expr) -> Expr:
        return (
            Op("round", (expr,), expr.type) if isinstance(expr, Op) and expr.name == "mul" else expr
        )

    stages = tuple([replace(stage, body=taken(stage.body)) for stage in program.stages])
    tensors = {**program.tensors, **{name: Tensor(name, e.type, ()) for e, name in names.items()}}
    derived = {name: rewrite(expr, rounded) for expr, name in names.items()}
    return replace(program, tensors=tensors, stages=stages, derived=derived)

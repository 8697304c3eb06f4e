"""Takes complex numbers out of a program, so that schedules and code see only reals.

    Y[i] = Z[i] * 2j    ->    Y.real[i] = Z[i, 0] * 0 - Z[i, 1] * 2
                              Y.imag[i] = Z[i, 0] * 2 + Z[i, 1] * 0
                              Y[i, part] = Y.real[i] if part == 0 else Y.imag[i]

An argument, or a tensor that is overwritten, keeps its parts side by side as NumPy does. Any other
becomes two tensors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from space.analysis.domain import axes_for
from space.frontend.formula.complex_parts import ComplexArithmetic, Pair, Real
from space.frontend.formula.node_count import MAX_STAGES
from space.frontend.formula.syntax import refuse_over
from space.ir.expr import Const, Expr, Load, Op, Where, substitute, variables, walk
from space.ir.index import Index, constant, variable
from space.ir.loops import instructions
from space.ir.names import underscored
from space.ir.program import Axis, Program, Stage, Tensor
from space.ir.types import PARTS, is_complex

# An expression is a tree, so each product doubles its operands. One of more instructions than this
# gets a stage of its own. In a reduction that stage would be as large as all the terms.
MOST_REPEATED, MOST_REPEATED_IN_A_TERM = 6, 300


def expand_complex(program: Program) -> Program:
    if not any(is_complex(e.type) for e in (*program.tensors.values(), *_nodes(program))):
        return program
    paired = program.whole.union(program.inputs)
    tensors = {
        name: _paired(each) if name in paired else each for name, each in program.tensors.items()
    }
    stages = [new for stage in program.stages for new in _Expansion(stage, paired).stages()]
    stages = _live(stages, {*program.outputs, *program.checks})
    refuse_over(MAX_STAGES, len(stages), "stages once its complex numbers are taken apart")
    for stage in stages:
        if stage.tensor not in paired:
            tensors[stage.tensor] = Tensor(stage.tensor, stage.body.type, ()).over(stage.axes)
    kept = dict.fromkeys([*program.arguments, *[stage.tensor for stage in stages]])
    return replace(program, tensors={name: tensors[name] for name in kept}, stages=tuple(stages))


def _nodes(program: Program) -> list[Expr]:
    return [node for stage in program.stages for node in walk(stage.body)]


def _paired(tensor: Tensor) -> Tensor:
    if not is_complex(tensor.type):
        return tensor
    actual = tensor.actual and (*tensor.actual, constant(2))
    shape = (*tensor.shape, 2)
    return replace(tensor, type=PARTS[tensor.type], shape=shape, actual=actual, is_complex=True)


def _live(stages: Sequence[Stage], needed: set[str]) -> list[Stage]:
    """A step of the time loop may need what a later stage wrote in the step before."""
    while more := {name for s in stages if s.tensor in needed for name in s.reads} - needed:
        needed |= more
    return [stage for stage in stages if stage.tensor in needed]


def _along_pairs(stage: Stage, even: Real, odd: Real) -> Stage:
    """A sum of real parts as one over both parts, each times a factor: a plain real dot product."""
    assert isinstance(stage.body, Load)
    *outer, axis = stage.reduced
    own = variable(axis.name)
    halved = {axis.name: own // 2}
    element = [index.substitute(halved) for index in stage.body.indices[:-1]]
    factor = Where((-(own % 2),), substitute(even.expr, halved), substitute(odd.expr, halved))
    term = Real(replace(stage.body, indices=(*element, own % 2))) * Real(factor)
    twice = Axis(axis.name, 2 * axis.extent, axis.actual and axis.actual * 2)
    return replace(stage, body=term.expr, reduced=(*outer, twice))


class _Expansion:
    """The real stages that stand for one stage."""

    def __init__(self, stage: Stage, paired: frozenset[str]) -> None:
        self.stage, self.paired = stage, paired
        self.math = ComplexArithmetic(self._shared)
        self.before: dict[Expr, Stage] = {}  # the values that are shared, by their bodies
        self.guards: list[tuple[tuple[Index, ...], bool]] = []  # the tests around this place

    def stages(self) -> list[Stage]:
        stage = self.stage
        if not is_complex(stage.body.type):
            own = [replace(stage, body=self._real(stage.body))]
        elif stage.tensor in self.paired:
            own = self._both_parts(stage.name)
            own.append(self._interleaved())
        else:
            own = self._both_parts(stage.tensor)
        return [*self.before.values(), *own]

    def _both_parts(self, tensor: str) -> list[Stage]:
        stage = self.stage

        def part(name: str, body: Real) -> Stage:
            named = replace(stage, name=f"{stage.name}.{name}", tensor=f"{tensor}.{name}")
            return replace(named, body=body.expr, version_of=None)

        match stage.reduction, stage.body:
            case "add", Op("mul", sides) if all(stage.extents.keys() - variables(s) for s in sides):
                # A product of matrices is four real ones, each in the form that the rules know.
                (a, b), (c, d) = map(self._pair, sides)
                sums = list(map(part, ("rr", "ii", "ri", "ir"), (a * c, b * d, a * d, b * c)))
                rr, ii, ri, ir = (Real(Load(s.tensor, s.element, s.body.type)) for s in sums)
                totals = map(part, ("real", "imag"), (rr - ii, ri + ir))
                return [*sums, *[replace(each, reduction=None, reduced=()) for each in totals]]
            case "add", Op("mul", (left, right)) if self._is_row(left) or self._is_row(right):
                row, other = (left, right) if self._is_row(left) else (right, left)
                (a, _), (c, d) = self._pair(row), self._pair(other)
                pairs = {"real": (c, -d), "imag": (d, c)}
                return [_along_pairs(part(name, a), *each) for name, each in pairs.items()]
        return list(map(part, ("real", "imag"), self._pair(stage.body)))

    def _is_row(self, factor: Expr) -> bool:
        """Whether it reads interleaved parts, and the innermost sum runs along its last axis."""
        return (
            isinstance(factor, Load)
            and factor.tensor in self.paired
            and not factor.border
            and factor.indices[-1:] == (variable(self.stage.reduced[-1].name),)
        )

    def _interleaved(self) -> Stage:
        stage, type = self.stage, PARTS[self.stage.body.type]
        part = underscored("part", stage.domain)
        reads = [Load(f"{stage.name}.{name}", stage.element, type) for name in ("real", "imag")]
        body, axes = Where((-variable(part),), *reads), (*stage.axes, Axis(part, 2))
        return replace(stage, axes=axes, body=body, reduction=None, reduced=())

    def _real(self, expr: Expr) -> Expr:
        match expr:
            case Op(name, (first, *rest)) if is_complex(first.type):
                a, b = self._pair(first)
                if name in ("eq", "ne"):
                    c, d = self._pair(rest[0])
                    return a.test(name, c).op("and" if name == "eq" else "or", b.test(name, d)).expr
                return (self.math.size(a, b) if name == "abs" else a if name == "real" else b).expr
            case Op(name, args, type):
                return Op(name, tuple(map(self._real, args)), type)
            case Where(conditions, then, otherwise):
                with self._guarded(conditions, True):
                    then = self._real(then)
                with self._guarded(conditions, False):
                    return Where(conditions, then, self._real(otherwise))
        return expr

    def _pair(self, expr: Expr) -> Pair:
        type = PARTS.get(expr.type, expr.type)
        if isinstance(expr, Const) or not is_complex(expr.type):
            real = Const(float(expr.value), type) if isinstance(expr, Const) else self._real(expr)
            return Real(real), Real(Const(0.0, type))
        match expr:
            case Load():
                a, b = self._loads(expr)
            case Where(conditions, then, otherwise):
                with self._guarded(conditions, True):
                    inside = self._pair(then)
                with self._guarded(conditions, False):
                    pairs = zip(inside, self._pair(otherwise), strict=True)
                a, b = (Real(Where(conditions, x.expr, y.expr)) for x, y in pairs)
            case Op("gather", (Load() as load, *indices)):
                shared = [self._shared(Real(self._real(index))).expr for index in indices]
                a, b = (Real(Op("gather", (x.expr, *shared), type)) for x in self._loads(load))
            case Op("select", (condition, then, otherwise)):
                test = self._shared(Real(self._real(condition)))
                pairs = zip(self._pair(then), self._pair(otherwise), strict=True)
                a, b = (y.where(test, x) for x, y in pairs)
            case Op("cast", (inner,)):
                a, b = (
                    x if x.expr.type == type else x.op("cast", type=type) for x in self._pair(inner)
                )
            case Op("complex", parts):
                a, b = (Real(self._real(part)) for part in parts)
            case Op("pow", (base, Const(count))):
                a, b = self.math.power(self._pair(base), int(count))
            case Op(name, args):
                a, b = self.math.apply(name, list(map(self._pair, args)))
        return a, b

    def _loads(self, load: Load) -> Iterator[Real]:
        type = PARTS[load.type]
        for number, name in enumerate(("real", "imag")):
            border = load.border
            if isinstance(border, Const):
                border = Const(0.0 if number else border.value, type)
            if load.tensor in self.paired:
                yield Real(Load(load.tensor, (*load.indices, constant(number)), type, border))
            else:
                yield Real(Load(f"{load.tensor}.{name}", load.indices, type, border))

    @contextmanager
    def _guarded(self, conditions: tuple[Index, ...], outcome: bool) -> Iterator[None]:
        self.guards.append((conditions, outcome))
        yield
        self.guards.pop()

    def _shared(self, value: Real) -> Real:
        stage, body = self.stage, value.expr
        if instructions(body) <= (MOST_REPEATED_IN_A_TERM if stage.reduction else MOST_REPEATED):
            return value
        for conditions, outcome in reversed(self.guards):  # so it reads no more than it would have
            nothing = Const(0, body.type)
            body = Where(conditions, *((body, nothing) if outcome else (nothing, body)))
        if body not in self.before:
            name, axes = f"{stage.name}.shared{len(self.before) + 1}", axes_for(body, stage)
            self.before[body] = Stage(name, name, axes, body, line=stage.line, time=stage.time)
        shared = self.before[body]
        return Real(Load(shared.tensor, shared.element, body.type))

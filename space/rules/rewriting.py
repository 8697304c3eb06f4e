"""Which rewrites to make: those that clearly pay, or also those that only a trial can judge."""

from collections.abc import Callable, Iterator
from itertools import combinations
from math import prod

from space.analysis.factors import factors_of
from space.ir.loops import instructions
from space.ir.triangles import share
from space.lower.placement import lanes_of
from space.rules.builder import SpaceBuilder
from space.rules.groups import epilogue_of
from space.rules.inlining import try_inline
from space.rules.strassen import SevenProducts
from space.rules.tiled import across_axis, depth_axis
from space.rules.winograd import Convolution, convolutions
from space.schedule.nest import Nest, StagePlan

# A rewrite's estimated time over the stage's own: up to the first it is the default, and up to the
# second it is offered to the search.
CLEAR, WORTH_A_TRIAL = 0.8, 1.1
LEAST_WORK = 1 << 12  # instructions on elements; with fewer, another stage costs more than it saves
STORE, MIRROR = 2, 20  # instructions that storing an element is worth, and transposing it too
DIAGONAL = 4  # vectors by which tiles overhang a triangle's long side
LEAST_STRASSEN = 768  # in each dimension; below it the sums of quarters cost over an eighth
MOST_AXES = 4  # whose subsets are tried


def rewrite_stages(
    space: SpaceBuilder, inline: Callable[[], None], doubtful: bool
) -> list[Convolution | SevenProducts]:
    """Returns those whose stages have a rule of their own."""
    chooser = _Chooser(space, doubtful)
    if space.nest.workload.program.fastmath:
        lines = len(space.lines)
        for name in _names(space):
            chooser.factorize(name)
        for name in _names(space):
            chooser.reciprocal(name)
            chooser.logistic(name)
        if len(space.lines) > lines:
            inline()  # what has become cheap
        for name in _names(space):
            chooser.winograd(name)
    for name in _names(space):
        if not (name in chooser.taken or chooser.triangle(name) or chooser.symmetric(name)):
            chooser.strassen(name)
    return chooser.found


def _names(space: SpaceBuilder) -> Iterator[str]:
    """Of the stages that are there now and have not been inlined meanwhile, readers first."""
    for name in [plan.stage.name for plan in reversed(space.nest.plans)]:
        if any(plan.stage.name == name for plan in space.nest.plans):
            yield name


class _Chooser:
    def __init__(self, space: SpaceBuilder, doubtful: bool) -> None:
        self.space, self.doubtful = space, doubtful
        self.found: list[Convolution | SevenProducts] = []

    @property
    def taken(self) -> set[str]:
        return {name for each in self.found for name in each.stages}

    def accepts(self, ratio: float) -> bool:
        self.space.has_doubts |= CLEAR < ratio <= WORTH_A_TRIAL
        return ratio <= (WORTH_A_TRIAL if self.doubtful else CLEAR)

    def factorize(self, name: str) -> None:
        space, before, plan = self.space, self.space.nest, self.space.nest.plan(name)
        if _work(plan) < LEAST_WORK or not plan.reduced:
            return
        axes = [axis.name for axis in reversed(plan.stage.reduced)]
        costs: dict[tuple[str, ...], int] = {}  # by the lines that would be written
        sizes = range(1, len(axes) + 1) if len(axes) <= MOST_AXES else (1, len(axes))
        for first in dict.fromkeys([(), _inlined_products(before, plan)]):
            for inner in [each for size in sizes for each in combinations(axes, size)]:
                lines = (*first, space.spelled("factorize", name, *inner))
                if trial := space.tried(*lines):
                    work, storing = _costs(before, trial.nest, name)
                    if work <= CLEAR * _work(plan):
                        costs[lines] = work + storing
        best = min(costs, key=costs.__getitem__, default=())
        if best and self.accepts(costs[best] / _work(plan)):
            for line in best:
                space.restructure(line)
            for each in (name, *[plan.stage.name for plan in _added(before, space.nest)]):
                self.factorize(each)

    def reciprocal(self, name: str) -> None:
        space, plan = self.space, self.space.nest.plan(name)
        line = f"reciprocal({name})"
        if _work(plan) >= LEAST_WORK and (trial := space.tried(line)):
            after = [trial.nest.plan(name), *_added(space.nest, trial.nest)]
            saved = _work(plan) - sum(map(_work, after))
            if saved >= prod(plan.stage.extents.values()):
                space.restructure(line)

    def logistic(self, name: str) -> None:
        line = f"logistic({name})"
        if _work(self.space.nest.plan(name)) >= LEAST_WORK and self.space.tried(line):
            self.space.restructure(line)

    def winograd(self, name: str) -> None:
        """If the best guess is the default, the doubtful space has the second best."""
        ways = [way for way in convolutions(self.space, name) if way.ratio <= WORTH_A_TRIAL]
        if len(ways) > 1 and ways[0].ratio <= CLEAR:
            self.space.has_doubts, ways = True, ways[self.doubtful :]
        if ways and self.accepts(ways[0].ratio):
            self.found.append(ways[0].applied(self.space, self.taken))

    def symmetric(self, name: str) -> bool:
        space, plan = self.space, self.space.nest.plan(name)
        mirroring = MIRROR * prod([axis.extent for axis in plan.stage.axes]) / max(1, _work(plan))
        for rows, columns in combinations(plan.stage.axes, 2) if _work(plan) >= LEAST_WORK else ():
            if rows.extent != columns.extent or rows.extent < 2:
                continue
            overhang = DIAGONAL * lanes_of(plan.stage.body, space.cpu.vector_bytes) / rows.extent
            if (ratio := (1 + overhang) / 2 + mirroring) > WORTH_A_TRIAL:
                continue
            line = space.spelled("symmetric", name, rows.name, columns.name)
            if space.tried(line) and self.accepts(ratio):
                epilogue = epilogue_of(space.nest, plan)
                space.restructure(line)
                if epilogue:
                    try_inline(space, name)
                return True
        return False

    def triangle(self, name: str) -> bool:
        space, line = self.space, f"triangle({name})"
        if _work(space.nest.plan(name)) < LEAST_WORK or not (trial := space.tried(line)):
            return False
        plan = trial.nest.plan(name)
        if is_taken := self.accepts(share(plan.needed, plan.stage.extents)):
            space.restructure(line)
        return is_taken

    def strassen(self, name: str) -> None:
        """It saves an eighth at most, and only where memory keeps up with the sums."""
        space, plan = self.space, self.space.nest.plan(name)
        if not (space.nest.workload.program.fastmath and plan.reduced and plan.stage.axes):
            return
        stage = space.summary(plan)
        columns, depth = stage.free[-1], depth_axis(stage)
        axes = [across_axis(stage, columns) or columns, columns, depth]
        line = space.spelled("strassen", name, *axes)
        is_large = min([stage.extents[axis] for axis in axes]) >= LEAST_STRASSEN
        if not (is_large and space.tried(line) and self.accepts(1)):
            return
        before = space.nest
        space.restructure(line)
        self.found.append(SevenProducts(tuple([p.stage.name for p in _added(before, space.nest)])))


def _work(plan: StagePlan) -> int:
    """Instructions on elements. A product is fused with its sum."""
    return prod(plan.stage.extents.values()) * max(1, instructions(plan.stage.body))


def _inlined_products(nest: Nest, plan: StagePlan) -> tuple[str, ...]:
    """The steps that show a sum the factors of its own factors, as of an outer product."""
    made = [
        p.stage
        for p in nest.plans
        if plan.reads(p.stage.tensor) and len(nest.readers(p.stage.tensor)) == 1
    ]
    products = [s for s in made if not s.reduction and len(factors_of(s.body)) > 1]
    return tuple([f"inline({s.name})" for s in products if s.tensor not in nest.whole])


def _added(before: Nest, after: Nest) -> Iterator[StagePlan]:
    return (plan for plan in after.plans if plan.stage.tensor not in before.tensors)


def _costs(before: Nest, after: Nest, name: str) -> tuple[int, int]:
    """The work of a rewritten stage with those that it has added, and that of storing them."""
    added = list(_added(before, after))
    stored = sum([prod(after.tensors[plan.stage.tensor].shape) for plan in added])
    return sum(map(_work, [after.plan(name), *added])), STORE * stored

"""Where to cut a program into parts: wherever fusion would cost more than it saves.

Fusion saves writing a tensor out and reading it back. It computes a product a few rows at a time,
so the product's other operand is read again for every block, and has no cache blocks of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod

from space.analysis.constants import constant_sources
from space.cpu import Cpu
from space.ir.expr import Load, Where, variables, walk
from space.ir.loops import instructions
from space.ir.parts import LONGEST_PART
from space.ir.program import Stage, Workload
from space.ir.types import size_of

FEWEST_TERMS = 16  # of a product; a shorter sum is a stencil, or a few elementwise operations
DEEP = 768  # terms; with more, a pass of its own for the epilogue costs next to nothing
THIN = 128  # with no more terms or columns, a product's rows take longer to move than the rest
NEARBY = 8  # stages; a tensor that is read further on is stored, even if it is cheap to compute
# A run of stages is cut if it is longer than the first, into parts between the other two. Longer
# parts store less, and shorter ones compile sooner and are more often equal.
LONG_RUN, SHORTEST, LONGEST = 64, 12, 36


@dataclass(frozen=True)
class _Product:
    """A reduction that uses one operand for each row of its result, and another for all rows."""

    at: int
    runs_alone: bool  # it would lose more by sharing its loops than its neighbours gain
    is_deep: bool  # its terms want cache blocks, which a tile with an epilogue cannot have


def cut(workload: Workload, cpu: Cpu) -> list[range]:
    """The rules' best guess at the parts."""
    flow = _Dataflow(workload, cpu)
    return flow.spans(flow.around([each for each in flow.products if each.runs_alone]))


def lone_in_time(workload: Workload, cpu: Cpu) -> list[str]:
    """The products that should run alone, but lie in the time loop, where no cut can."""
    if not workload.program.time:
        return []
    flow = _Dataflow(workload, cpu)
    stages = [flow.stages[each.at] for each in flow.products if each.runs_alone]
    return [stage.name for stage in stages if stage.time]


def cut_finely(workload: Workload, cpu: Cpu) -> list[range]:
    """Each product with its epilogue, and each stencil, on its own."""
    flow = _Dataflow(workload, cpu)
    if max(flow.crossing) <= cpu.l1:  # it all stays in the first cache, however it is cut
        return cut(workload, cpu)
    stencils = [n for n, stage in enumerate(flow.stages) if flow.is_stencil(stage)]
    return flow.spans([*flow.around(flow.products), *filter(flow.is_free, stencils)])


def cut_out_products(workload: Workload, cpu: Cpu) -> list[range]:
    """Each product on its own, without even its epilogue, as a library would take it."""
    flow = _Dataflow(workload, cpu)
    return flow.spans(filter(flow.is_free, [p.at + n for p in flow.products for n in (0, 1)]))


class _Dataflow:
    """A cut at position n lies just before stage n."""

    def __init__(self, workload: Workload, cpu: Cpu) -> None:
        self.program, self.cpu = workload.typical.program, cpu
        self.stages, tensors = self.program.stages, self.program.tensors
        self.readers: dict[str, list[int]] = defaultdict(list)
        for n, stage in enumerate(self.stages):
            for name in stage.reads:
                self.readers[name].append(n)
        self.arguments = set(self.program.arguments)
        self.giant = max(cpu.l3, 4 * sum([tensors[name].bytes for name in self.arguments]))
        sources = constant_sources(workload.program, workload.program.stages)
        self.constants = {name for name in sources if sources[name]}
        self.crossing = self._at_each_cut(lambda n: tensors[self.stages[n].tensor].bytes)
        self.unstored = self._at_each_cut(self._stays_unstored)
        self.products = [p for n in range(len(self.stages)) if (p := self._product(n))]

    def spans(self, cuts: Iterable[int]) -> list[range]:
        ends = sorted({0, *cuts, len(self.stages)})
        ends += [at for start, stop in pairwise(ends) for at in self._shorten(start, stop)]
        return [range(*pair) for pair in pairwise(sorted(ends))]

    def is_possible(self, at: int) -> bool:
        around = self.stages[max(0, at - 1) : at + 1]
        return len(around) < 2 or not all(stage.time for stage in around)

    def is_free(self, at: int) -> bool:
        return self.is_possible(at) and not self.unstored[at]

    def is_stencil(self, stage: Stage) -> bool:
        """Whether blocks of it would overlap in what they need of another stage."""
        reduced = {axis.name for axis in stage.reduced}
        return any(
            len(set(reads)) > 1
            or any(reduced & i.variables() and i.variables() - reduced for i in reads[0].indices)
            for name, reads in stage.reads.items()
            if name not in self.arguments
        )

    def around(self, products: Iterable[_Product]) -> list[int]:
        """The cuts before each product and after its epilogue, moved out to where they are free."""
        cuts = [0]
        for product in products:
            before = range(product.at, max(cuts[-1], product.at - 2 * NEARBY), -1)
            end = self._epilogue_end(product.at)
            is_packed = not self.constants.isdisjoint(self.stages[product.at].reads)
            if product.is_deep and not (is_packed or self._is_masked(product.at + 1, end)):
                end = product.at + 1
            after = range(end, min(end + 2 * NEARBY, len(self.stages)))
            for places in (before, after):
                cuts += [at for at in places if self.is_free(at)][:1]
        return cuts

    def _at_each_cut(self, weight: Callable[[int], int]) -> list[int]:
        """The total weight of the stages before it whose results are read after it."""
        changes = [0] * (len(self.stages) + 2)
        for n, stage in enumerate(self.stages):
            last = max(self.readers[stage.tensor][-1:], default=n)
            if stage.tensor not in self.program.whole and last > n:
                changes[n + 1] += (amount := weight(n))
                changes[last + 1] -= amount
        return list(accumulate(changes))

    def _stays_unstored(self, at: int) -> bool:
        """Whether storing a stage's result would cost more than computing it where it is read."""
        stage, tensors = self.stages[at], self.program.tensors
        size = tensors[stage.tensor].bytes
        if stage.tensor in self.constants:  # only in its readers' part is it computed just once
            return self.readers[stage.tensor][-1] <= at + LONGEST
        is_near = self.readers[stage.tensor][-1] <= at + NEARBY
        if stage.version_of in self.arguments and is_near:  # in one part it needs no buffer
            return True
        if stage.reduction or not is_near:
            return size > self.giant
        read = sum([tensors[name].bytes for name in stage.reads])
        return size > min(self.giant, max(self.cpu.l1, 1.5 * read)) or not instructions(stage.body)

    def _product(self, at: int) -> _Product | None:
        stage, tensors, cpu = self.stages[at], self.program.tensors, self.cpu
        reads = [load for each in stage.reads.values() for load in dict.fromkeys(each)]
        terms = prod([axis.extent for axis in stage.reduced])
        if terms < FEWEST_TERMS or len(reads) < 2 or tensors[stage.tensor].is_complex:
            return None
        long = {name for name, extent in stage.extents.items() if extent > 1}
        axes = {load: variables(load) & long for load in reads}
        reads = [load for load in reads if any(axis.name in axes[load] for axis in stage.reduced)]
        free = [axis.name for axis in stage.axes if axis.name in long]
        batch = {name for name in free if all(name in axes[load] for load in reads)}
        if not (sides := [name for name in free if name not in batch]):
            return None

        def size(load: Load) -> int:
            count = prod([stage.extents[name] for name in axes[load] - batch])
            return min(count * size_of(load.type), tensors[load.tensor].bytes)

        if whole := [load for load in reads if axes[load] == long]:  # a matrix times a vector
            # Stages that go over the same matrix, or one that makes it, share their pass with it.
            name = whole[0].tensor
            is_own = name in self.arguments and len(self.readers[name]) == 1
            return _Product(at, size(whole[0]) > cpu.l1, True) if is_own and not batch else None
        shared = [load for load in reads if sides[0] not in axes[load]]
        again = sum(map(size, shared))  # bytes that every block of rows would read again
        rows = [tensors[load.tensor].bytes for load in reads if sides[0] in axes[load]]
        columns = prod([stage.extents[name] for name in sides[1:]])
        is_thin = min(terms, columns) <= (THIN // 2 if again > 2 * cpu.l2 else THIN)
        spills = max([tensors[stage.tensor].bytes, *rows]) > cpu.l2 // 4
        waits = (
            not batch and not {load.tensor for load in shared} <= self.arguments | self.constants
        )
        return _Product(at, again > cpu.l1 and (waits or not (is_thin and spills)), terms > DEEP)

    def _epilogue_end(self, at: int) -> int:
        """Past the stages that go on with a product's result, element by element."""
        tensors, made = self.program.tensors, {self.stages[at].tensor}
        count = prod(tensors[self.stages[at].tensor].shape)
        for end in range(at + 1, min(at + NEARBY, len(self.stages))):
            stage = self.stages[end]
            reads = [set(stage.reads[name]) for name in made.intersection(stage.reads)]
            is_alike = prod(tensors[stage.tensor].shape) == count and not stage.reduction
            if not (is_alike and reads and all(len(each) == 1 for each in reads)):
                return end
            made.add(stage.tensor)
        return min(at + NEARBY, len(self.stages))

    def _is_masked(self, start: int, stop: int) -> bool:
        """Whether these stages test their indices, and so may need only some of a result."""
        bodies = [stage.body for stage in self.stages[start:stop]]
        return any(isinstance(node, Where) for body in bodies for node in walk(body))

    def _shorten(self, start: int, stop: int) -> Iterator[int]:
        """Cuts in a long run, where the fewest bytes cross. Like stages give like parts."""
        while stop - start > LONG_RUN:
            near = range(start + SHORTEST, start + LONGEST + 1)
            usual = max([self.program.tensors[self.stages[n].tensor].bytes for n in near])
            places = [at for at in near if self.is_free(at) and self.crossing[at] <= 3 * usual]
            if not places and stop - start > LONGEST_PART:
                far = range(start + SHORTEST, start + LONGEST_PART + 1)
                ends = filter(self.is_possible, range(start + 1, stop + 1))  # of the time loop
                places = [*filter(self.is_possible, far)] or [next(ends)]
            if not places or places[0] == stop:
                return
            start = min(places, key=lambda at: (self.unstored[at], self.crossing[at], -at))
            yield start

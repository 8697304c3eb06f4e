"""Marks the loop nests, and the runs of them, that may become kernels.

Whether one does is found out when the program reaches it, since a kernel is made for the extents
and strides that it has then. If it does not, the regions inside it get their turn.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations, groupby, pairwise

from space.frontend.loops.logic import all_of
from space.frontend.programs.code import (
    Allocate,
    Assign,
    Bind,
    Block,
    Body,
    For,
    If,
    Jump,
    Locate,
    Memory,
    Region,
    Repeat,
    Statement,
    Store,
    accesses,
    assigned,
    map_bodies,
    map_terms,
    names_in,
    operands,
    statements,
)
from space.frontend.programs.lanes import in_lanes
from space.frontend.programs.rounds import Rounds
from space.frontend.programs.triangles import squared
from space.frontend.programs.windows import Loops, extreme, windows
from space.frontend.terms.nodes import (
    Number,
    Position,
    Read,
    Term,
    Test,
    map_reads,
    position,
    reads,
    variables,
    walk,
)
from space.frontend.terms.operations import build
from space.frontend.terms.promotion import number
from space.ir.index import Index, constant, minimum, variable

# Iterations of one nest. Below it, a kernel gains too little to be worth its compile.
LEAST_WORK = 1 << 16
STEPS_A_CALL = 240  # of a time loop's kernel; between calls, Ctrl-C is heard

Mentions = Counter[str | Memory]


def with_regions(body: Body) -> Body:
    return _Finder(body).block(body, set())


class _Finder:
    def __init__(self, program: Body) -> None:
        self.mentions = _mentions(program)
        self.types = {
            each.name: each.value.type for each in statements(program) if isinstance(each, Assign)
        }

    def block(self, body: Body, moving: set[str]) -> Body:
        """`moving` are the variables that the loops around it change."""
        result: Body = []
        groups = [(is_plain, list(group)) for is_plain, group in groupby(body, _is_plain)]
        for is_plain, run in [(x, run) for x, group in groups for run in _cut_at_products(group)]:
            nests = [n for n, each in enumerate(run) if isinstance(each, For)]
            if not is_plain or len(nests) < 2:
                named = {each.memory for each in result if isinstance(each, Bind)}
                result += self._each(run, moving, is_plain, named)
                continue
            first = next(n for n, each in enumerate(run) if isinstance(each, For | Allocate))
            whole = self._run(run[first : nests[-1] + 1], moving)
            result += [*run[:first], *whole, *run[nests[-1] + 1 :]]
        return result

    def _each(
        self, run: Body, moving: set[str], is_plain: bool = True, named: Collection[Memory] = ()
    ) -> Body:
        result: Body = []
        for each in run:
            inner = moving | assigned([each]) if isinstance(each, For | Repeat) else moving
            named = {*named, each.memory} if isinstance(each, Bind) else named
            if isinstance(each, For) and (stepped := self._time_loop(each, moving, named)):
                result += stepped
                continue
            if not (is_plain and isinstance(each, For)):
                result.append(map_bodies(each, partial(self.block, moving=inner)))
                continue
            # The rows of an array statement can do nothing that the whole cannot.
            inline: Body | None = (
                [each] if each.kind == "free" else in_lanes(each, self._shared([each]))
            )
            inline = inline or [replace(each, body=self.block(each.body, inner))]
            region = self._region([each], inline, moving)
            result += [region] if region else inline
        return result

    def _time_loop(self, loop: For, moving: set[str], named: Collection[Memory]) -> Body | None:
        """A kernel takes whole rounds of steps, and the loop as written takes any that are left."""
        first, count = variable(f"{loop.name}_first"), variable(f"{loop.name}_count")
        inside = _mentions([loop])
        used = [each for each in inside if self.mentions[each] > inside[each]]
        rounds = None if loop.kind == "free" else Rounds.of(loop, first, count, named, used)
        if rounds is None or not all(map(_is_plain, rounds.nests)):
            return None
        tests = [Test(each, exact=True) for each in rounds.differences]
        if names_in(*operands(loop), *tests) & assigned([loop]):
            return None
        declined, moving = f"{loop.name}_declined", moving | {str(first)}
        shared = self._shared([loop])
        region = self._region(rounds.nests, [Jump(declined)], moving, shared, rounds.differences)
        if region is None:
            return None
        most = STEPS_A_CALL // rounds.steps
        left = (loop.stop - rounds.leaves_last - first) // rounds.steps
        is_large = build("least <= work", least=position(count * LEAST_WORK), work=region.work)
        test = all_of([region.test, is_large, *tests])
        calls = [
            Assign(str(count), Position(minimum(left, constant(most)))),
            If(Test(-count), [Jump(declined)], []),
            *rounds.before,
            replace(region, test=test, is_time_loop=True),
            *rounds.after,
            Assign(str(first), Position(first + count * rounds.steps)),
        ]
        rest = replace(loop, start=first, body=self.block(loop.body, moving | assigned([loop])))
        return [Assign(str(first), Position(loop.start)), Block(declined, [Repeat(calls)]), rest]

    def _shared(self, body: Body) -> set[str]:
        """The variables that it assigns, and that are used elsewhere too."""
        inside = _mentions(body)
        return {name for name in assigned(body) if self.mentions[name] > inside[name]}

    def _run(self, run: Body, moving: set[str]) -> Body:
        """The arrays that outlive it are allocated first."""
        inside, changed = _mentions(run), assigned(run)
        early: Body = [
            each
            for each in run
            if isinstance(each, Allocate) and self.mentions[each.memory] > inside[each.memory]
        ]
        if any(names_in(*operands(each)) & changed for each in early):
            return self._each(run, moving)
        rest = [each for each in run if not any(each is other for other in early)]
        inline = self._each(rest, moving)
        region = self._region(rest, inline, moving)
        return [*early, *([region] if region else inline)]

    def _region(
        self,
        nests: Body,
        inline: Body,
        moving: set[str],
        shared: set[str] | None = None,
        zeros: Sequence[Index] = (),
    ) -> Region | None:
        changed, shared = assigned(nests), self._shared(nests) if shared is None else shared
        moving = moving - changed
        work = _work(nests, [], changed | moving)
        if work is None or (isinstance(work, Number) and work.value < LEAST_WORK):
            return None
        own = {each.memory for each in statements(nests) if isinstance(each, Allocate)}
        placed = [(read, loops) for read, loops in _placed(nests, []) if read.tensor not in own]
        found = windows(placed, moving, changed)
        if found is None or not _locates_only_subscripts(nests, shared, zeros):
            return None

        def moved(read: Read) -> Term:
            return found[read].read(read) if read in found else read

        nests = [map_terms(each, lambda term: map_reads(term, moved)) for each in nests]
        nests = nests if any(isinstance(x, Locate) for x in statements(nests)) else squared(nests)
        arrays = {window.memory: window.view for window in found.values()}
        terms = [term for each in statements(nests) for term in operands(each)]
        indexing = [term for each in statements(nests) for term in _indexing(each)]
        indexing += [node for term in terms for node in walk(term) if isinstance(node, Test)]
        sizes = names_in(*indexing) - changed - moving
        types = self.types | {x.tensor.name: x.type for term in terms for x in reads(term)}
        scalars = sorted((names_in(*terms) - changed - sizes) | shared)
        written = {each.target.tensor for each in statements(nests) if isinstance(each, Store)}
        pairs = [
            (arrays[one], arrays[other])
            for one, other in combinations(arrays, 2)
            if {one, other} & written and one.roots & other.roots
        ]
        within = dict.fromkeys(Test(x) for window in found.values() for x in window.conditions)
        return Region(
            inline,
            nests,
            arrays,
            tuple(sorted(sizes)),
            {name: types.get(name, "int64") for name in scalars},
            all_of([build("least <= work", least=LEAST_WORK, work=work), *within]),
            tuple(pairs),
            work,
        )


def _is_plain(statement: Statement) -> bool:
    return all(
        isinstance(each, Assign | Store | For | If)
        or (isinstance(each, Allocate) and not each.keeps)
        or (isinstance(each, Locate) and each.failure is not None)
        for each in statements([statement])
    )


def _cut_at_products(run: Body) -> list[Body]:
    """A product of matrices starts a run, since blocks that suit its producers would starve it."""
    starts = {0}
    for n, each in enumerate(run):
        for read, loops in _placed([each], []) if _is_plain(each) else ():
            names = {loop.name for loop in loops if (loop.stop - loop.start).terms}
            if _is_product(read, loops[-1].body if loops else [], names):
                made = (m for m in range(n) if getattr(run[m], "memory", None) is read.tensor)
                starts.add(next(made, n))
    return [run[start:stop] for start, stop in pairwise([*sorted(starts), len(run)])]


def _is_product(target: Read, body: Body, loops: set[str]) -> bool:
    """Whether it sums into the target, and every array that it touches is reused by some loop."""
    stores = [each for each in body if isinstance(each, Store) and each.target == target]
    touched = {*accesses(stores)}
    return min(len(touched), len(loops)) > 2 and all(loops - names_in(read) for read in touched)


def _mentions(body: Body) -> Mentions:
    found = Mentions()
    for each in statements(body):
        terms = operands(each)
        found.update(names_in(*terms))
        found.update(
            x.tensor for term in terms for x in reads(term) if isinstance(x.tensor, Memory)
        )
        if isinstance(each, Assign):
            found[each.name] += 1
    return found


def _indexing(statement: Statement) -> list[Term]:
    if isinstance(statement, For | Allocate):
        return operands(statement)
    if isinstance(statement, Locate):
        return [statement.value]
    return [read for term in operands(statement) for read in reads(term) if read.subscripts]


def _placed(body: Body, loops: Loops) -> Iterator[tuple[Read, Loops]]:
    """Each access, with the loops around it."""
    for each in body:
        if isinstance(each, For):
            yield from _placed(each.body, [*loops, each])
        elif isinstance(each, If):
            yield from _placed([Assign("", each.test), *each.body, *each.otherwise], loops)
        else:
            yield from ((read, loops) for read in accesses([each]))


def _locates_only_subscripts(nests: Body, shared: set[str], zeros: Sequence[Index]) -> bool:
    """A kernel counts from the end and checks as `Locate` does, but only along a whole axis."""
    extents = {each.name: each.extent for each in statements(nests) if isinstance(each, Locate)}
    uses = {
        (index, extent)
        for read in accesses(nests)
        for index, extent in zip(read.indices, read.tensor.extents, strict=True)
        if index.variables() & extents.keys()
    }
    nodes = [node for each in statements(nests) for term in operands(each) for node in walk(term)]
    as_values = variables(*[node for node in nodes if isinstance(node, Position | Test)])
    is_whole = {index for index, _ in uses} == {*map(variable, extents)} and all(
        extent - extents[str(index)] in (Index(), *zeros, *[-each for each in zeros])
        for index, extent in uses
    )
    return is_whole and extents.keys().isdisjoint(as_values | shared)


def _work(body: Sequence[Statement], loops: Loops, unknown: set[str]) -> Term | None:
    """The iterations of its longest nest, or None unless each call has the same."""
    most: list[Term] = []
    for each in body:
        if isinstance(each, For):
            count = extreme(each.stop - each.start, loops, is_upper=True)
            inner = _work(each.body, [*loops, each], unknown)
            if inner is None or count.variables() & unknown:
                return None
            most.append(_times(count, inner))
        elif isinstance(each, If):
            if (inner := _work([*each.body, *each.otherwise], loops, unknown)) is None:
                return None
            most += [] if inner == number(1) else [inner]
    return reduce(_larger, dict.fromkeys(most)) if most else number(1)


def _times(count: Index, inner: Term) -> Term:
    if isinstance(inner, Number):
        return position(count * int(inner.value))
    return build("a * b", a=Position(count), b=inner)


def _larger(one: Term, other: Term) -> Term:
    if isinstance(one, Number) and isinstance(other, Number):
        return number(max(one.value, other.value))
    return build("max(a, b)", a=one, b=other)

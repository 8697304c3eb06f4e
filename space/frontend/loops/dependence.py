"""The one test that lets loops become lines of a formula.

A formula runs each store for all of its iterations before the next store begins, and a line reads
the values from before it. That is what the loops do, unless an earlier iteration of a later store
touches the same element, or a store reads what it wrote itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product, starmap, takewhile

from space.analysis.inequalities import can_hold
from space.errors import InputError
from space.frontend.loops.accumulation import accumulation
from space.frontend.loops.logic import Case
from space.frontend.loops.stores import Context, ForLoop, RecordedStore, context_of
from space.frontend.terms.nodes import Read, reads, stem, variables
from space.ir.index import Index, variable


@dataclass(frozen=True)
class Access:
    store: RecordedStore
    element: Read
    writes: bool
    reduction: str | None = None  # with which it accumulates


@dataclass(frozen=True)
class Dependence:
    """`source` may touch an element in one iteration of `loop`, and `sink` in a later one."""

    source: Access
    sink: Access
    loop: ForLoop

    def refusal(self) -> InputError:
        source, sink, loop = self.source, self.sink, stem(self.loop.name)
        tensor = sink.element.tensor
        what = f"an element of {stem(tensor.name)}" if tensor.shape else stem(tensor.name)
        kind = "This is a recurrence: it" if not sink.writes else "The order matters here: it"
        if tensor.shape and self.loop.name not in variables(sink.element):
            fix = f"If {stem(tensor.name)} is scratch space, allocate it inside the loop."
        elif tensor.shape:
            fix = "Write the results to another array, or in a loop of their own."
        else:
            fix = "Only sums, products, minima and maxima can be carried, and read after the loop."
        return sink.store.place.error(
            f"{kind} may {'write' if sink.writes else 'read'} {what} that line "
            f"{source.store.place.line} {'wrote' if source.writes else 'read'} in an earlier "
            f"iteration of {loop}, so the iterations cannot be reordered.\n{fix} "
            "A short loop can be unrolled with autotune.static(range(n))."
        )


def dependences(stores: Sequence[RecordedStore]) -> Iterator[Dependence]:
    """Those that the formula would break. It keeps the order of the time loop."""
    by_tensor: dict[object, list[Access]] = {}
    for store in stores:
        for access in _accesses(store) if store.context.loops else ():
            if not access.element.tensor.is_final:
                key = access.element.tensor, store.context.loops[0]
                by_tensor.setdefault(key, []).append(access)
    for accesses in by_tensor.values():
        for sink, source in combinations_with_replacement(accesses, 2):
            if _conflict(source, sink) and (loop := _carrier(source, sink)):
                yield Dependence(source, sink, loop)


def can_be_time_loop(dependence: Dependence, stores: Sequence[RecordedStore]) -> bool:
    """Whether the loop repeats sweeps over whole arrays, as opposed to stepping along one."""
    loop = dependence.loop
    inside = [store for store in stores if store.context.loops[:1] == (loop,)]
    stepped = {
        store.target.tensor
        for store in inside
        if loop.name in variables(store.target)
        and loop not in context_of(store.target.tensor).loops
    }
    return (
        any(len(store.context.loops) > 1 for store in inside)
        and dependence.sink.element.tensor not in stepped
        # A step rewrites all of a tensor, which is cheap only for one number a step.
        and all(len(tensor.shape) == 1 for tensor in stepped)
    )


def _accesses(store: RecordedStore) -> list[Access]:
    """A store's reads, and then its write."""
    found = accumulation(store)
    terms = (found.term if found else store.value, *store.tests)
    elements = dict.fromkeys(read for term in terms for read in reads(term))
    write = Access(store, store.target, True, found.reduction if found else None)
    return [*[Access(store, element, False) for element in elements], write]


def _conflict(source: Access, sink: Access) -> bool:
    if source.store is sink.store:
        return source.writes and not sink.writes
    commute = source.reduction is not None and source.reduction == sink.reduction
    return (source.writes or sink.writes) and not commute


def _carrier(source: Access, sink: Access) -> ForLoop | None:
    """The outermost loop across whose iterations the two may meet, the source coming first."""
    early, late = source.store.context, sink.store.context
    primed = {loop.name: variable(loop.name + "'") for loop in late.loops}
    pairs = zip(source.element.indices, sink.element.indices, strict=False)  # a gather has none
    equal = [one - other.substitute(primed) for one, other in pairs]
    shared = takewhile(lambda pair: pair[0] is pair[1], zip(early.loops, late.loops, strict=False))
    for loop, _ in shared:
        distance = primed[loop.name] - variable(loop.name)
        meet = (*equal, *[-difference for difference in equal], distance - 1)
        if not loop.serial and -distance not in equal and _can_meet(meet, early, late, primed):
            return loop
        equal.append(distance)
    return None


def _can_meet(meet: Case, early: Context, late: Context, primed: Mapping[str, Index]) -> bool:
    def holds(one: Case, other: Case) -> bool:
        return can_hold((*meet, *one, *[condition.substitute(primed) for condition in other]))

    in_loops = holds(early.bounds, late.bounds)
    return in_loops and any(starmap(holds, product(early.cases, late.cases)))

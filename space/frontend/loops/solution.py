"""Which iterations of a store write a given element: its subscripts, solved for its loops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from space.analysis.inequalities import implies
from space.frontend.loops.stores import RecordedStore
from space.frontend.terms.nodes import Term, map_positions
from space.ir.index import Index, Piece, variable


@dataclass(frozen=True)
class Solution:
    """If the conditions hold, the iterations with these values write the element."""

    values: Mapping[str, Index]  # a loop that has none here is reduced over
    conditions: tuple[Index, ...]

    def index(self, index: Index) -> Index:
        """In terms of the element. Where `i % 2` has to be 0, `2 * (i // 2)` is just `i`."""
        solved = index.substitute(self.values)
        for atom, c in solved.terms:
            if isinstance(atom, Piece) and atom.op == "//":
                times, rest = divmod(c, atom.right.const)
                if not rest and -(atom.left % atom.right.const) in self.conditions:
                    solved += atom.left * times - Index(((atom, c),))
        return solved

    def term(self, term: Term) -> Term:
        return map_positions(term, lambda leaf: replace(leaf, index=self.index(leaf.index)))


def solve(store: RecordedStore, axes: Sequence[str]) -> Solution:
    """Each subscript gives its innermost variable, so that those which remain keep their ranges."""
    unknown = [loop.name for loop in store.loops]
    subscripts = store.target.indices[len(store.target.indices) - len(axes) :]
    equations = [
        digit
        for index, axis in zip(subscripts, axes, strict=True)
        for digit in _digits(index, variable(axis), store)
    ]
    solved: dict[str, Index] = {}
    conditions: list[Index] = []
    for index, value in sorted(equations, key=lambda pair: len(pair[0].variables() & {*unknown})):
        gap = index.substitute(solved) - value
        names = [name for name in unknown if name in gap.variables()]
        if not names:
            conditions += [gap, -gap]
            continue
        stride = gap.stride(names[-1])
        if not stride:
            raise store.place.error(
                "The index of this write can wrap around, or has //, %, min or max in it. "
                "Loop over the elements that are written, and put the arithmetic in the reads."
            )
        multiple = (variable(names[-1]) * stride - gap) * (1 if stride > 0 else -1)
        remainder, found = multiple % abs(stride), {names[-1]: multiple // abs(stride)}
        conditions += [-remainder, remainder] if remainder != Index() else []
        solved = {name: known.substitute(found) for name, known in solved.items()} | found
    solved |= _tiles(store, solved)
    return Solution(solved, tuple(each.substitute(solved) for each in conditions))


def _tiles(store: RecordedStore, solved: Mapping[str, Index]) -> dict[str, Index]:
    """In loops that are tiled by hand, `8 * tile <= i < 8 * tile + 8` gives the tile."""
    bounds = [bound.substitute(solved) for loop in store.loops for bound in loop.bounds]
    unknown = {loop.name for loop in store.loops} - solved.keys()
    found = {}
    for bound in bounds:
        for name in unknown & bound.variables():
            width = -(bound.stride(name) or 0)
            element = bound + variable(name) * width
            is_free = not any(name in value.variables() for value in solved.values())
            is_tile = width > 1 and -bound + (width - 1) in bounds
            if is_tile and is_free and not unknown & element.variables():
                found[name] = element // width
    return found


def _digits(index: Index, value: Index, store: RecordedStore) -> list[tuple[Index, Index]]:
    """The equation `8 * i + j == value` as one for i and one for j, if j stays below 8."""
    base = max([c for atom, c in index.terms if atom in store.context.axes], default=0)
    if base > 1:
        low = Index(tuple([term for term in index.terms if term[1] % base]), index.const % base)
        known = store.context.bounds
        if low.terms and implies(known, low) and implies(known, -low + (base - 1)):
            return [((index - low) // base, value // base), *_digits(low, value % base, store)]
    return [(index, value)]

"""Whether conditions on indices can hold together, by Fourier-Motzkin elimination.

A condition is an `Index`, and means `index >= 0`. "Cannot" is a proof, and "can" only the lack
of one.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from math import gcd

from space.analysis.ranges import Ranges
from space.ir.index import (
    Atom,
    Index,
    Indirect,
    Piece,
    Terms,
    atom_variables,
    of_atom,
    variable,
)
from space.ir.polynomials import expanded

MOST_CONDITIONS = 400  # each elimination can square their number
MOST_SPLITS = 5  # into cases, each of which doubles the work
_GOAL = ":bound"

Bounds = list[list[Index]]


def implies(facts: Iterable[Index], condition: Index) -> bool:
    return not can_hold((*facts, -condition - 1))


def essential(conditions: Sequence[Index], facts: Sequence[Index]) -> list[Index]:
    """The conditions without those that follow from the facts and the others."""
    kept = list(dict.fromkeys(conditions))
    for condition in reversed(kept.copy()):
        others = [other for other in kept if other != condition]
        if implies([*facts, *others], condition):
            kept = others
    return kept


@lru_cache(4096)
def can_hold(conditions: tuple[Index, ...]) -> bool:
    return _project(_rows(conditions), lambda atom: True) is not None


def proves(facts: Sequence[Index], condition: Index, splits: int = MOST_SPLITS) -> bool:
    """As `implies`, but where that fails it tries each side of a `min` or a `max` apart."""
    rows = (*facts, -condition - 1)
    if not can_hold(rows):
        return True
    cases = _cases(rows, lambda piece: True) if splits else []
    return bool(cases) and all(proves(case[:-1], -case[-1] - 1, splits - 1) for case in cases)


@lru_cache(1024)
def upper_bounds(facts: tuple[Index, ...], index: Index, splits: int = MOST_SPLITS) -> Bounds:
    """For each case that can occur, values without variables that the index does not exceed."""
    cases = _cases((*facts, index), lambda piece: bool(piece.variables)) if splits else []
    if cases:
        return [found for case in cases for found in upper_bounds(case[:-1], case[-1], splits - 1)]
    rows = _rows((*facts, index - variable(_GOAL)), of_sizes=False)
    left = _project(
        rows,
        lambda atom: atom != _GOAL and (isinstance(atom, Indirect) or bool(atom_variables(atom))),
    )
    if left is None:
        return []
    sloped = [(row, -row.coefficient(_GOAL)) for row in left if row.variables() == {_GOAL}]
    return [[(row + variable(_GOAL) * slope) // slope for row, slope in sloped if slope > 0]]


def _cases(rows: Sequence[Index], wanted: Callable[[Piece], bool]) -> list[tuple[Index, ...]]:
    """The rows with either side in place of one `min` or `max`, after the test that picks it."""
    for piece in [piece for row in reversed(rows) for piece in row.pieces()]:
        if piece.op in ("min", "max") and wanted(piece):
            sign = 1 if piece.op == "max" else -1
            return [
                ((side - other) * sign, *[row.replaced({piece: side}) for row in rows])
                for side, other in ((piece.left, piece.right), (piece.right, piece.left))
            ]
    return []


def _project(rows: list[Index], wanted: Callable[[Atom], bool]) -> list[Index] | None:
    """What follows from the rows without the wanted atoms, or None if they cannot hold."""
    while len(rows) <= MOST_CONDITIONS:
        if any(not row.terms for row in rows):
            return None
        if not (atoms := {atom for row in rows for atom, _ in row.terms if wanted(atom)}):
            break
        rows = tightest(eliminate(rows, atoms))
    return rows


def eliminate(rows: Sequence[Index], atoms: Collection[Atom]) -> list[Index]:
    """What follows from the rows without one of these atoms: that which loses least."""
    atom = _cheapest(rows, atoms)
    sloped = [(row, row.coefficient(atom)) for row in rows]
    combined = [
        low * -down + high * up for low, up in sloped if up > 0 for high, down in sloped if down < 0
    ]
    return [row for row, slope in sloped if not slope] + combined


def _rows(conditions: Sequence[Index], of_sizes: bool = True) -> list[Index]:
    """The conditions with all that is known of their atoms, and with `of_sizes` of their sizes."""
    rows = [*conditions, *facts_of_pieces(conditions)]
    for data in [atom for row in rows for atom, _ in row.terms if isinstance(atom, Indirect)]:
        rows += [of_atom(data), data.last - of_atom(data)]
    for size in sorted({size for row in rows for size in row.sizes()} if of_sizes else ()):
        rows += [of_atom(size) - size.low, -of_atom(size) + size.high]
    if any(piece.op == "*" for row in rows for piece in row.pieces()):
        rows = _multiplied(list(map(expanded, rows)))
    return tightest(rows)


def _multiplied(rows: list[Index]) -> list[Index]:
    """A product counts as a variable. `i < H` times `W` is what bounds `i * W + j` by `H * W`."""
    atoms = {atom for row in rows for atom, _ in row.terms}
    products = [p for row in rows for p in row.pieces() if p.op == "*"]
    factors = dict.fromkeys([side for p in products for side in (p.left, p.right)])
    for factor in factors:
        if not factor.variables() and Ranges().decide(factor):
            scaled = [expanded(row * factor) for row in rows]
            rows = rows + [row for row in scaled if sum([a not in atoms for a, _ in row.terms]) < 2]
    return rows


def facts_of_pieces(conditions: Iterable[Index]) -> Iterator[Index]:
    """A term that is not affine counts as a variable, of which this much is known."""
    for piece in dict.fromkeys(piece for row in conditions for piece in row.pieces()):
        own, left, right = Index(((piece, 1),)), piece.left, piece.right
        if piece.op in ("min", "max"):
            sign = 1 if piece.op == "max" else -1
            yield from ((own - left) * sign, (own - right) * sign)
        elif piece.op == "%" and right.terms:
            yield from (own, right - 1 - own) if Ranges().decide(right - 1) else (own,)
        elif piece.op != "*" and Ranges().decide(right - 1):
            remainder = left - (left // right) * right
            yield from (remainder, right - 1 - remainder)
            if piece.op == "%":
                yield from (own - remainder, remainder - own)


def tightest(rows: Iterable[Index]) -> list[Index]:
    """One row for each direction, rounded to the integers, and none that is plainly true."""
    least: dict[Terms, int] = {}
    for row in rows:
        scale = gcd(*[c for _, c in row.terms]) or 1
        terms, const = tuple([(atom, c // scale) for atom, c in row.terms]), row.const // scale
        if terms or const < 0:
            least[terms] = min(const, least.get(terms, const))
    return [Index(terms, const) for terms, const in least.items()]


def _cheapest(rows: Sequence[Index], atoms: Collection[Atom]) -> Atom:
    """Elimination loses nothing where the coefficients are 1, so those atoms go first."""
    signs = Counter((atom, c > 0) for row in rows for atom, c in row.terms)
    scaled = {atom for row in rows for atom, c in row.terms if abs(c) > 1}
    return min(
        (atom for atom, _ in signs if atom in atoms),
        key=lambda atom: (atom in scaled, signs[atom, True] * signs[atom, False]),
    )

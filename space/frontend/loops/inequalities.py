"""Whether conditions on indices can hold together, by Fourier-Motzkin elimination.

A condition is an `Index`, and means `index >= 0`. "Cannot" is a proof, and "can" only the lack
of one.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from math import gcd

from space.ir.index import Atom, Index, Terms

MOST_CONDITIONS = 400  # each elimination can square their number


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
    rows = tightest([*conditions, *facts_of_pieces(conditions)])
    while 0 < len(rows) <= MOST_CONDITIONS:
        if any(not row.terms for row in rows):
            return False
        rows = tightest(eliminate(rows, {atom for row in rows for atom, _ in row.terms}))
    return True


def eliminate(rows: Sequence[Index], atoms: Collection[Atom]) -> list[Index]:
    """What follows from the rows without one of these atoms."""
    atom = _cheapest(rows, atoms)
    sloped = [(row, row.coefficient(atom)) for row in rows]
    combined = [
        low * -down + high * up for low, up in sloped if up > 0 for high, down in sloped if down < 0
    ]
    return [row for row, slope in sloped if not slope] + combined


def facts_of_pieces(conditions: Iterable[Index]) -> Iterator[Index]:
    """A term that is not affine counts as a variable, of which this much is known."""
    for piece in dict.fromkeys(piece for row in conditions for piece in row.pieces()):
        own, left, right = Index(((piece, 1),)), piece.left, piece.right
        if piece.op in ("min", "max"):
            sign = 1 if piece.op == "max" else -1
            yield from ((own - left) * sign, (own - right) * sign)
            continue
        remainder = left - (left // right.const) * right.const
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

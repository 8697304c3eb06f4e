"""From a proof at one call's sizes to the conditions on sizes under which it goes through.

Eliminating the loops' variables from some conditions leaves conditions on the sizes alone. The
first cannot hold together wherever one of the second fails.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import gcd

from space.analysis.inequalities import MOST_CONDITIONS, eliminate, facts_of_pieces, tightest
from space.frontend.terms.nodes import Position
from space.frontend.terms.sizes import Sizes
from space.ir.index import Index, atom_variables

MOST_SPLITS = 6  # each `min` or `max` doubles the cases


def record_answer(sizes: Sizes, conditions: tuple[Index, ...], can_hold: bool) -> None:
    """Admit only the sizes at which `can_hold` is still the answer for these conditions."""
    if can_hold:  # no result depends on this side, but the formula's text does
        rows = _projection(conditions, frozenset(sizes.values))
        guards: Sequence[Index] | None = [r for r in rows if sizes.concrete(r).const >= 0]
    else:
        guards = _refutation(sizes, conditions, 0)
    if guards is None:
        sizes.hold(*map(Position, conditions))
    for guard in guards or ():
        sizes.require(Position(guard))


def _refutation(sizes: Sizes, conditions: tuple[Index, ...], splits: int) -> list[Index] | None:
    """Conditions on sizes, true in this call, under which the given ones cannot hold."""
    rows = _projection(conditions, frozenset(sizes.values))
    if failing := [row for row in rows if sizes.concrete(row).const < 0]:
        # That a loop is empty is a proof too, but one from its end and a shape serves more calls.
        return [-max(failing, key=lambda row: (not row.terms, len(row.variables()))) - 1]
    pieces = dict.fromkeys(piece for row in conditions for piece in row.pieces())
    owns = [(p, Index(((p, 1),))) for p in pieces if p.op in ("min", "max")]
    owns = [(piece, own) for piece, own in owns if not sizes.is_size(own)]
    if splits >= min(len(owns), MOST_SPLITS):
        return None
    (piece, own), guards = owns[splits], []
    for side in (piece.left, piece.right):
        if (found := _refutation(sizes, (*conditions, own - side, side - own), splits + 1)) is None:
            return None
        guards += found
    return guards


@lru_cache(4096)
def _projection(conditions: tuple[Index, ...], sizes: frozenset[str]) -> list[Index]:
    moving = [row for row in facts_of_pieces(conditions) if not row.variables() <= sizes]
    rows = _rounded([*conditions, *moving], sizes)
    while len(rows) <= MOST_CONDITIONS:
        atoms = {atom for row in rows for atom, _ in row.terms if atom_variables(atom) - sizes}
        if not atoms:
            break
        rows = _rounded(eliminate(rows, atoms), sizes)
    return [row for row in rows if row.variables() <= sizes]


def _rounded(rows: Iterable[Index], sizes: frozenset[str]) -> list[Index]:
    """As rounding would leave them if the sizes were numbers: `n - 2 * i` becomes `n // 2 - i`."""
    return tightest(
        row // (gcd(*[c for atom, c in row.terms if atom_variables(atom) - sizes]) or 1)
        for row in rows
    )

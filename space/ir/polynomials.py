"""Indices with products of run-time sizes in them: their normal form, and addresses."""

from collections.abc import Mapping
from functools import reduce

from space.ir.index import Atom, Index, Piece, atom_variables, constant, of_atom

Monomial = tuple[tuple[Atom, ...], int]  # its factors, and its coefficient


def expanded(index: Index) -> Index:
    """With products multiplied out and their factors in order, so that equal ones compare equal."""
    total = Index()
    for factors, c in _monomials(index):
        ordered = map(of_atom, sorted(factors, key=lambda f: (not atom_variables(f), str(f))))
        total += reduce(lambda a, b: of_atom(Piece("*", a, b)), ordered) * c if factors else c
    return total


def _monomials(index: Index) -> list[Monomial]:
    found: list[Monomial] = [((), index.const)] if index.const else []
    for atom, c in index.terms:
        if isinstance(atom, Piece) and atom.op == "*":
            left, right = _monomials(atom.left), _monomials(atom.right)
            found += [(a + b, c * j * k) for a, j in left for b, k in right]
        else:
            found.append(((atom,), c))
    return found


def flattened_at_run_time(indices: tuple[Index, ...], strides: tuple[Index, ...]) -> Index:
    """An element's offset, where some strides are known only to the call.

    As `flattened` does, it undoes `fuse` where it can: `N * (x // N) + x % N` is `x`.
    """
    scales: dict[Atom, Index] = {}
    pending, offset = list(zip(indices, strides, strict=True)), constant(0)
    while pending:
        index, stride = pending.pop()
        offset += stride * index.const
        for atom, c in index.terms:
            scales[atom] = scales.get(atom, Index()) + stride * c
        if not pending and (remainder := _fused(scales)):
            del scales[Piece("//", remainder.left, remainder.right)]
            pending.append((remainder.left, scales.pop(remainder)))
    return sum([of_atom(atom) * scale for atom, scale in scales.items()], offset)


def _fused(scales: Mapping[Atom, Index]) -> Piece | None:
    """An `x % d` that makes `x` with the `x // d` beside it."""
    for atom, scale in scales.items():
        if isinstance(atom, Piece) and atom.op == "%":
            above = scales.get(Piece("//", atom.left, atom.right))
            if above is not None and expanded(above - scale * atom.right) == Index():
                return atom
    return None

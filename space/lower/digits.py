"""Proves that boxes partition a tensor at every run-time size, where counting them cannot.

Boxes do if each one's start is a number whose digits are the loops around it, every loop is one
digit, and the digits reach the end of the tensor.
"""

from collections.abc import Sequence

from space.analysis.domain import Domain
from space.ir.index import Index
from space.ir.polynomials import expanded
from space.lower.placed import Loop
from space.lower.region import Region


def digits_partition(
    box: Region, dims: Sequence[Index], around: Sequence[Loop], guards: Sequence[Index]
) -> bool:
    digits = [digit for loop in around for digit in loop.digits]
    facts = [side for value, count in digits for side in (value, count - 1 - value)]
    for start, size, dim in zip(box.starts, box.dims, dims, strict=True):
        rest, unit = expanded(start), size
        while digit := next((d for d in digits if _is_part(expanded(d[0] * unit), rest)), None):
            digits.remove(digit)
            rest, unit = rest - expanded(digit[0] * unit), unit * digit[1]
        if rest != Index() or not Domain().proves(unit - dim):
            return False
        facts.append(dim - 1 - start)
    inside = Domain.below({loop.name: loop.stop for loop in around}, facts)
    return not digits and all(map(inside.proves, guards))


def _is_part(part: Index, whole: Index) -> bool:
    return bool(part.terms) and set(part.terms) <= set(whole.terms)

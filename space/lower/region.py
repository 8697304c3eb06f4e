"""Required regions: the box of a tensor that one iteration of a loop touches."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from space.analysis.ranges import Ranges
from space.ir.index import Index, Indirect, Piece, atom_variables, constant, piece


@dataclass(frozen=True, slots=True)
class Access:
    indices: tuple[Index, ...]
    ranges: Ranges  # what holds where it happens
    loops: tuple[str, ...]  # those around it, outermost first


@dataclass(frozen=True, slots=True)
class Region:
    """A box that moves with the outer loops and keeps its shape. It may overhang the tensor."""

    starts: tuple[Index, ...]
    shape: tuple[int, ...]

    def relative(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple([index - start for index, start in zip(indices, self.starts, strict=True)])


def region(accesses: Sequence[Access], outer: Collection[str], shape: tuple[int, ...]) -> Region:
    """The least box that holds the accesses while the `outer` loops stand still."""
    starts, sizes = [], []
    for dim, size in enumerate(shape):
        start, extent = constant(0), size
        for span in (_span, _span_unclamped) if outer else ():
            spans = [span(access.indices[dim], outer, access.ranges) for access in accesses]
            if len({low.terms for low, _ in spans}) == 1:
                first = min([low.const for low, _ in spans])
                needed = max([low.const + width for low, width in spans]) - first + 1
                if needed < size:
                    start, extent = Index(spans[0][0].terms, first), max(1, needed)
                    break
        starts.append(start)
        sizes.append(extent)
    return Region(tuple(starts), tuple(sizes))


def _span(index: Index, outer: Collection[str], ranges: Ranges) -> tuple[Index, int]:
    """The least value over the inner loops, and how far above that the index can go."""
    fixed, moving = [], []
    start, width = constant(index.const), 0
    for atom, c in index.terms:
        inner = [name not in outer for name in atom_variables(atom)]
        if not (any(inner) or isinstance(atom, Indirect)):
            fixed.append((atom, c))
        elif isinstance(atom, Piece) and not all(inner) and atom.op != "%" and not atom.right.terms:
            # These pieces rise with their left side, and never faster.
            low, rise = _span(atom.left, outer, ranges)
            if atom.op == "//":
                rise = -(-rise // atom.right.const)
            start += (piece(atom.op, low, atom.right) + (rise if c < 0 else 0)) * c
            width += abs(c) * rise
        else:
            moving.append((atom, c))
    least, most = ranges.bounds(Index(tuple(moving)))
    return start + Index(tuple(fixed), least), width + most - least


def _span_unclamped(index: Index, outer: Collection[str], ranges: Ranges) -> tuple[Index, int]:
    """A wider span that starts at no clamp, so that `min(i + 1, 9)` can share a box with `i`."""
    match index.terms:
        case ((Piece("min" | "max" as op, left, right), 1),) if not (left.terms and right.terms):
            inner, limit = (left, right.const) if left.terms else (right, left.const)
            low, width = _span_unclamped(inner, outer, ranges)
            least, most = ranges.bounds(inner)
            below, above = (max(0, most - limit), 0) if op == "min" else (0, max(0, limit - least))
            return low + index.const - below, width + below + above
    return _span(index, outer, ranges)

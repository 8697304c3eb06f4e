"""Required regions: the box of a tensor that one iteration of a loop touches."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from space.analysis.domain import Domain, axis_to, count, greatest, least
from space.analysis.ranges import Ranges
from space.ir.index import (
    Index,
    Indirect,
    Piece,
    as_index,
    atom_variables,
    constant,
    piece,
    variable,
)
from space.ir.program import Axis

WIDEST_RIM = 64  # beyond a run-time limit; what intervals put further may be a whole capacity

Side = tuple[Index, Axis]  # where a box starts along one dimension, and its length


@dataclass(frozen=True, slots=True)
class Access:
    indices: tuple[Index, ...]
    ranges: Ranges  # what holds where it happens
    loops: tuple[str, ...]  # those around it, outermost first
    actual: Mapping[str, Index] = field(default_factory=dict)  # the ends of run-time loops
    guards: tuple[Index, ...] = ()  # given only with those


@dataclass(frozen=True, slots=True)
class Region:
    """A box that moves with the outer loops and keeps its shape. It may overhang the tensor."""

    starts: tuple[Index, ...]
    shape: tuple[int, ...]  # at most
    actual: tuple[Index, ...] | None = None  # the shape, if it depends on run-time sizes

    @property
    def dims(self) -> tuple[Index, ...]:
        return self.actual or tuple(map(constant, self.shape))

    def relative(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple([index - start for index, start in zip(indices, self.starts, strict=True)])


def region(
    accesses: Sequence[Access], outer: Collection[str], shape: Sequence[Index | int]
) -> Region:
    """The least box that holds the accesses while the `outer` loops stand still."""
    starts, axes = [], []
    for dim, size in enumerate(shape):
        whole = axis_to("", as_index(size))
        reads = [(access.indices[dim], access) for access in accesses]
        grows = any(_grows(index, outer, access) for index, access in reads)
        found = (_growing_side if grows else _side)(reads, outer, whole) if outer else None
        start, axis = found or (Index(), whole)
        starts.append(start)
        axes.append(axis)
    actual = tuple([axis.stop for axis in axes]) if any(axis.actual for axis in axes) else None
    return Region(tuple(starts), tuple([axis.extent for axis in axes]), actual)


def _side(
    reads: Sequence[tuple[Index, Access]], outer: Collection[str], whole: Axis
) -> Side | None:
    for span in (_span, _span_unclamped):
        spans = [span(index, outer, access.ranges) for index, access in reads]
        if len({low.terms for low, _ in spans}) == 1:
            first = min([low.const for low, _ in spans])
            needed = max([low.const + width for low, width in spans]) - first + 1
            if needed < whole.extent:
                return Index(spans[0][0].terms, first), Axis("", max(1, needed))
    return None


def _grows(index: Index, outer: Collection[str], access: Access) -> bool:
    """Whether run-time sizes decide how far the inner loops move an index."""
    scaled = [p for p in index.pieces() if p.op not in ("min", "max") and p.right.terms]
    names = {
        *index.variables().intersection(access.actual),
        *[n for p in scaled for n in p.variables],
    }
    is_data = any(isinstance(atom, Indirect) and atom.last.terms for atom, _ in index.terms)
    return is_data or not names.issubset(outer)


def _growing_side(
    reads: Sequence[tuple[Index, Access]], outer: Collection[str], whole: Axis
) -> Side | None:
    bases, spans = set(), []
    for index, access in reads:
        base = Index(tuple([t for t in index.terms if set(atom_variables(t[0])) & set(outer)]))
        if index.indirect or not (base.terms and base.variables().issubset(outer)):
            return None
        inner = {
            name: access.ranges.bounds(variable(name))[1] + 1
            for name in access.loops
            if name not in outer
        }
        stops = {name: access.actual.get(name) or constant(most) for name, most in inner.items()}
        guards = [guard for guard in access.guards if guard.variables().isdisjoint(outer)]
        bases.add(base)
        spans.append(Domain.below(stops, guards).span(index - base))
    low, high = least(span[0] for span in spans), greatest(span[1] for span in spans)
    side = axis_to("", count((low, high)))
    is_less = side.stop.typical < whole.stop.typical
    return (bases.pop() + low, side) if len(bases) == 1 and is_less else None


def _span(index: Index, outer: Collection[str], ranges: Ranges) -> tuple[Index, int]:
    """The least value over the inner loops, and how far above that the index can go."""
    fixed, moving = [], []
    start, width = constant(index.const), 0
    for atom, c in index.terms:
        inner = [name not in outer for name in atom_variables(atom)]
        if not (any(inner) or isinstance(atom, Indirect)):
            fixed.append((atom, c))
        elif (
            isinstance(atom, Piece)
            and not all(inner)
            and atom.op not in ("%", "*")
            and not atom.right.variables()
        ):
            # These pieces rise with their left side, and never faster.
            low, rise = _span(atom.left, outer, ranges)
            if atom.op == "//" and not atom.right.terms:
                rise = -(-rise // atom.right.const)
            start += (piece(atom.op, low, atom.right) + (rise if c < 0 else 0)) * c
            width += abs(c) * rise
        else:
            moving.append((atom, c))
    lowest, most = ranges.bounds(Index(tuple(moving)))
    return start + Index(tuple(fixed), lowest), width + most - lowest


def _span_unclamped(index: Index, outer: Collection[str], ranges: Ranges) -> tuple[Index, int]:
    """A wider span that starts at no clamp, so that `min(i + 1, 9)` can share a box with `i`."""
    match index.terms:
        case ((Piece("min" | "max" as op, left, right), 1),) if not (
            left.variables() and right.variables()
        ):
            inner, limit = (left, right) if left.variables() else (right, left)
            low, width = _span_unclamped(inner, outer, ranges)
            under, over = ranges.bounds(inner - limit)
            below, above = (max(0, over), 0) if op == "min" else (0, max(0, -under))
            if not limit.terms or below + above <= WIDEST_RIM:
                return low + index.const - below, width + below + above
    return _span(index, outer, ranges)

"""Size classes: boxes of sizes, each of which one variant serves."""

from bisect import bisect_left
from collections.abc import Collection, Mapping

from space.frontend.formula.ranged import MOST

Sizes = Mapping[str, int]
Box = Mapping[str, tuple[int, int]]  # each size's least and greatest value

# Shorter axes, such as channels or coordinates, stay exact: their loops are unrolled.
LEAST_EXTENT = 5
# The greatest size of each class. One schedule suits sizes up to about eight times apart.
TOPS = (16, 64, 512, 4096, 1 << 15, 1 << 20, MOST)
# The classes multiply, so with more sizes than this the two commonest become one.
MOST_FINE_SIZES = 3
COARSE_TOPS = (16, *TOPS[2:])


def class_of(sizes: Sizes, extents: Collection[str], counts: Collection[str]) -> Box:
    """The box around these sizes, in which `extents` and `counts` vary."""
    tops = TOPS if len({*extents, *counts}) <= MOST_FINE_SIZES else COARSE_TOPS
    box = dict(point(sizes))
    for name in {*extents, *counts}:
        least, place = LEAST_EXTENT * (name in extents), bisect_left(tops, sizes[name])
        if least <= sizes[name] <= MOST:
            box[name] = (tops[place - 1] + 1 if place else least), tops[place]
    return box


def joined_classes(size: int, reach: int, is_extent: bool) -> tuple[int, int] | None:
    """All the classes that end by `reach`, if some of them lie above that of `size`."""
    tops = [top for top in TOPS if size <= top <= reach]
    return (LEAST_EXTENT * is_extent, tops[-1]) if len(tops) > 1 else None


def point(sizes: Sizes) -> Box:
    return {name: (size, size) for name, size in sizes.items()}


def ranges_in(box: Box) -> Box:
    """Its sizes that have more than one value."""
    return {name: (low, high) for name, (low, high) in box.items() if low < high}


def contains(box: Box, sizes: Sizes) -> bool:
    return all(low <= sizes[name] <= high for name, (low, high) in box.items())


def around(box: Box, factor: int) -> Box:
    """The sizes within a factor of the box. 0 counts as 1."""
    return {
        name: (-(-low // factor) if low > factor else 0, max(1, high) * factor)
        for name, (low, high) in box.items()
    }


def narrowed(box: Box, other: Box, sizes: Sizes) -> Box:
    """A part of the box that holds these sizes, and is wholly inside `other` or wholly outside."""
    both = {n: (max(low, other[n][0]), min(high, other[n][1])) for n, (low, high) in box.items()}
    if any(low > high for low, high in both.values()):
        return box
    for name, (low, high) in both.items():
        if sizes[name] < low:
            return {**box, name: (box[name][0], low - 1)}
        if sizes[name] > high:
            return {**box, name: (high + 1, box[name][1])}
    return both

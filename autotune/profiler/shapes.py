"""The shapes that one variant was called with."""

import random
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from autotune.measure.samples import TIMED
from autotune.runtime.size_classes import Sizes
from space.ir.program import Workload

MOST_SHAPES = 1024  # beyond these, half are forgotten; a common one is soon back


@dataclass
class Shape:
    sizes: Sizes
    count: int = 0
    total_s: float = 0.0


class Shapes:
    def __init__(self) -> None:
        self._shapes: dict[tuple[int, ...], Shape] = {}
        self._ends: dict[str, tuple[int, int]] = {}

    def add(self, sizes: Sizes, seconds: float) -> None:
        if (shape := self._shapes.get(key := tuple(sizes.values()))) is None:
            if len(self._shapes) >= MOST_SHAPES:
                kept = random.Random(0).sample(list(self._shapes.items()), MOST_SHAPES // 2)
                self._shapes = dict(kept)
            shape = self._shapes[key] = Shape(dict(sizes))
            for name, size in sizes.items():
                low, high = self._ends.get(name, (size, size))
                self._ends[name] = min(low, size), max(high, size)
        shape.count += 1
        shape.total_s += seconds

    @property
    def stated(self) -> dict[str, int | str]:
        """Each size's one value, or the range from its least to its greatest."""
        return {n: f"{low}..{high}" if low < high else low for n, (low, high) in self._ends.items()}

    def by_time(self) -> list[Shape]:
        """The greatest total time first."""
        return sorted(self._shapes.values(), key=lambda shape: -shape.total_s)

    def representatives(self, workload: Workload) -> list[Sizes]:
        """A few that stand for equal shares of the time, from the smallest calls to the largest."""
        shapes = sorted(self.by_time(), key=lambda shape: workload.at(shape.sizes).operations)
        ends = list(accumulate(shape.total_s for shape in shapes))
        places = [bisect_left(ends, ends[-1] * (n + 0.5) / TIMED) for n in range(TIMED)]
        return [shapes[place].sizes for place in dict.fromkeys(places)]

"""Loop normalization: `for k in range(start, stop, step)` as a loop of step 1."""

from dataclasses import dataclass
from math import inf

from space.analysis.ranges import operands_of
from space.frontend.formula.unsized import LoopBounds
from space.ir.index import Index, constant, variable


@dataclass(frozen=True)
class Range:
    loop: LoopBounds
    value: Index  # what the formula's index stands for
    position: Index  # how many iterations came before this one
    count: Index  # negative if the range is empty

    @property
    def conditions(self) -> tuple[Index, ...]:
        """What a box around the loop does not ensure."""
        own, loop = variable(self.loop.name), self.loop
        above = [own - start for start in loop.starts if start.variables()]
        return (*above, *[stop - own - 1 for stop in loop.stops if stop.variables()])


def unit_range(name: str, start: Index, stop: Index, step: int) -> Range:
    own = variable(name)
    if step != 1:
        length = stop - start if step > 0 else start - stop
        count = (length + (abs(step) - 1)) // abs(step)
        return Range(LoopBounds(name, (constant(0),), (count,)), start + own * step, own, count)
    starts, stops = operands_of("max", start), operands_of("min", stop)
    # Counting from the start of a sliding window keeps its box as small as the window, unless the
    # ends that stand still are closer: those of a filter whose taps beyond a border are left out.
    spans = [
        (high.const - low.const, low) for low in starts for high in stops if low.terms == high.terms
    ]
    fixed = min([length for length, low in spans if not low.terms], default=inf)
    base = next((low for length, low in spans if low.terms and length <= fixed), constant(0))
    loop = LoopBounds(
        name, tuple(low - base for low in starts), tuple(high - base for high in stops)
    )
    return Range(loop, base + own, base + own - start, stop - start)

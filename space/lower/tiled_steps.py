"""Writes the loops over the tiles of a time loop, around its sweeps.

Along the outermost dimension the tiles follow each other closely: a wavefront. Threads, or a
dimension that wraps around, call for split tiling along that one. Each slab first does what needs
no other slab, which shrinks with every sweep, and then the gaps are filled in.

    sweep ^   1  /   \\  1  /   \\  1        0: the slabs
          |     /  0  \\   /  0  \\          1: the gaps
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from space.ir.index import Index, constant, maximum, minimum, variable
from space.ir.loops import Body, For, counted
from space.lower.narrowed_loops import Leading, narrowed
from space.lower.time_tiles import Skew, Tiling, tiles_in

Interval = tuple[Index, Index]  # a start and a stop
Shape = Callable[[Index], Interval]  # what a tile takes of a sweep that has this lag


@dataclass(frozen=True)
class TiledSteps:
    tiling: Tiling
    bodies: Sequence[Body]  # of the sweeps
    with_inputs: Callable[[Body], Body]  # computes a step's inputs before its sweeps

    def loops(self) -> Body:
        tiling, front = self.tiling, self.tiling.skews[0]
        most = front.most(tiling.steps)
        if tiling.parts == 1 and not front.wraps:
            tiles = self._wavefront(Index(), front.length + most, None)
        else:
            tiles = self._split(most)
        return _serial(self._loop("block"), tiles_in(tiling.time.stop, tiling.steps), tiles)

    def _loop(self, role: str) -> Index:
        return variable(f"{self.tiling.time.name}:{role}")

    @property
    def _step(self) -> Index:
        """Its number in the tile."""
        return variable(self.tiling.time.name) - self._loop("block") * self.tiling.steps

    def _split(self, most: int) -> Body:
        """No slab is narrower than the two halves of a gap, unless it is the only one."""
        parts, length = self.tiling.parts, self.tiling.skews[0].length
        slab, first, last, side = map(self._loop, ("slab", "from", "to", "side"))
        count = maximum(minimum(length // max(1, 2 * most), constant(parts)), constant(1))

        def core(lag: Index) -> Interval:
            return first + lag, last - lag

        def gap(lag: Index) -> Interval:
            """After the last slab, its second side lies at the start of the grid."""
            start = maximum(last - lag, minimum(first + lag, last))
            return start - side * length, last + lag - side * length

        def in_slabs(body: Body) -> For:
            body = _let(last, (slab + 1) * length // count, body)
            body = _let(first, slab * length // count, body)
            return counted(str(slab), count, "parallel" if parts > 1 else "serial", body)

        gaps = [self._sweep(number, body, gap) for number, body in enumerate(self.bodies)]
        filling = self._columns(self._steps([_serial(side, constant(2), each) for each in gaps]))
        return in_slabs(self._wavefront(first, last, core)), in_slabs(filling)

    def _wavefront(self, start: Index, stop: Index, limits: Shape | None) -> Body:
        size, turn = self.tiling.skews[0].size, self._loop("front")

        def tile(lag: Index) -> Interval:
            low = start + turn * size - lag
            if limits is None:
                return low, low + size
            return maximum(low, limits(lag)[0]), minimum(low + size, limits(lag)[1])

        sweeps = [self._sweep(number, body, tile) for number, body in enumerate(self.bodies)]
        return self._columns(_serial(turn, tiles_in(stop - start, size), self._steps(sweeps)))

    def _columns(self, body: Body) -> Body:
        """The loops over the tiles along the other dimensions."""
        for skew in reversed(self.tiling.skews[1:]):
            count = tiles_in(skew.length + skew.most(self.tiling.steps), skew.size)
            body = _serial(self._loop(f"tile{skew.dim}"), count, body)
        return body

    def _steps(self, sweeps: Sequence[Body]) -> Body:
        time, start = self.tiling.time, self._loop("block") * self.tiling.steps
        stop = minimum(start + self.tiling.steps, time.stop)
        return (For(time.name, start, stop, "serial", self.with_inputs(sum(sweeps, ()))),)

    def _sweep(self, number: int, body: Body, shape: Shape) -> Body:
        """A tile's part of one sweep."""
        front, *columns = self.tiling.skews
        for skew in columns:
            low = self._loop(f"tile{skew.dim}") * skew.size - skew.lag(self._step, number)
            body = self._slice(body, number, skew, (low, low + skew.size))
        return self._slice(body, number, front, shape(front.lag(self._step, number)))

    def _slice(self, body: Body, number: int, skew: Skew, interval: Interval) -> Body:
        """The bounds get names, so that the passes can still cut the loop that has them."""
        stem, leading = f"{self.tiling.stages[number].plan.stage.name}:", skew.loops[number]
        start, stop = (variable(f"{stem}{end}{skew.dim}") for end in ("from", "to"))
        if leading is None:
            leading = Leading(f"{stem}all{skew.dim}", skew.unit)
            body = (counted(leading.loop, 1, "serial", body),)
        turns = skew.unit // leading.unit
        body = narrowed(body, leading.loop, start * turns, stop * turns)
        return _let(start, interval[0], _let(stop, interval[1], body))


def _serial(name: Index, count: Index, body: Body) -> Body:
    return (counted(str(name), count, "serial", body),)


def _let(name: Index, value: Index, body: Body) -> Body:
    """A loop of one iteration gives a value a name, and a range that every pass knows."""
    return (For(str(name), value, value + 1, "serial", body),)

"""A pool that draws only recorded schedules, so that any strategy runs on a recording unchanged."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.measure.outcome import Failure
from autotune.search.pool import Draw, Pool
from benchmarks.search.recording import Recording, Timed
from space.rules.analysis import Analysis
from space.schedule.holes import Hole, Point, Space

NEIGHBOURHOOD = 20  # about as many points as differ from one in a single hole


@dataclass(frozen=True)
class RecordedSpace:
    holes: tuple[Hole, ...]
    size: int
    schedules: dict[Point, str]

    def fill(self, point: Point) -> str:
        return self.schedules[point]


class Landscape:
    """A recording, indexed once for all of its replays."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.timed = {timed.schedule: timed for timed in recording.schedules}
        self.best = min(timed.time for timed in recording.schedules if timed.time)
        self.analyses = {
            prior: {timed.schedule: _analysis(timed, prior) for timed in recording.schedules}
            for prior in (False, True)
        }
        self.spaces = {}
        for name, text in recording.spaces.items():
            space = Space.parse(text)
            if own := {t.point: t.schedule for t in recording.schedules if t.space == name}:
                self.spaces[name] = RecordedSpace(space.holes, space.size, own)
        self.points = {name: list(space.schedules) for name, space in self.spaces.items()}
        self._tables = {name: np.array(points).T.copy() for name, points in self.points.items()}
        self._nearest: dict[Draw, list[int]] = {}

    def near(self, draw: Draw, rng: random.Random) -> Draw:
        """A recorded point that differs from this one in few holes."""
        if draw not in self._nearest:
            distances = (self._tables[draw.space] != np.array(draw.point)[:, None]).sum(axis=0)
            self._nearest[draw] = np.argsort(distances, kind="stable")[: 8 * NEIGHBOURHOOD].tolist()
        nearest = self._nearest[draw]
        place = int(rng.expovariate(1 / NEIGHBOURHOOD)) % len(nearest)
        return Draw(draw.space, self.points[draw.space][nearest[place]])


class RecordedPool(Pool):
    """Without the `prior`, every schedule has the same modelled cost."""

    def __init__(self, landscape: Landscape, prior: bool, rng: random.Random) -> None:
        super().__init__({}, self._look_up, True, rng)
        self.spaces = landscape.spaces
        self.analysed = 0
        self._landscape = landscape
        self._analysed = landscape.analyses[prior]
        self._listed = {name: rng.sample(own, len(own)) for name, own in landscape.points.items()}

    def first_draws(self) -> list[Draw]:
        return [d for d in super().first_draws() if d.point in self.spaces[d.space].schedules]

    def neighbour(self, parent: Draw) -> Draw:
        return self._landscape.near(parent, self.rng)

    def _look_up(self, schedules: Sequence[str]) -> list[Analysis | Failure]:
        self.analysed += len(schedules)
        return [self._analysed[schedule] for schedule in schedules]


def _analysis(timed: Timed, prior: bool) -> Analysis:
    cost, correction = (timed.cost, timed.correction) if prior else (0, 0)
    return Analysis(timed.features, True, cost, timed.parallel, str(id(timed)), correction)

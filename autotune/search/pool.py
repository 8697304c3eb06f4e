"""The schedules that have been drawn from the spaces and not yet tried."""

import random
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import inf

from space.cpu import Cpu
from space.errors import ScheduleError
from space.ir.program import Workload
from space.rules.features import Analysis, analyse
from space.schedule.holes import Point, Space

SMALL_SPACE = 4096  # points; up to here a space is listed in full, so its end is exact
PATIENCE = 500  # a larger one counts as exhausted after this many useless draws in a row


@dataclass(frozen=True, eq=False)
class Candidate:
    schedule: str
    analysis: Analysis
    space: str | None = None  # None unless it is a point of one of this run's spaces
    point: Point = ()


@dataclass(frozen=True)
class Illegal:
    schedule: str
    error: str


class Pool:
    """No schedule enters twice, nor one that gives the same loops as another."""

    def __init__(
        self,
        workload: Workload,
        cpu: Cpu,
        spaces: Mapping[str, Space],
        generated: bool,
        rng: random.Random,
    ) -> None:
        self.spaces = spaces
        self.rng = rng
        self.waiting: list[Candidate] = []
        self.illegal: list[Illegal] = []  # only of a user's spaces
        self.has_legal_points = False  # as far as the draws so far show
        self.deadline = inf  # on the monotonic clock; nothing is drawn after it
        self._workload = workload
        self._cpu = cpu
        self._generated = generated
        self._texts: set[str] = set()
        self._refused: set[str] = set()
        self._keys: set[str] = set()
        self._draws = {name: self._random_draws(name) for name in spaces}

    @property
    def exhausted(self) -> bool:
        return not (self._draws or self.waiting or self.illegal)

    def claim(self, schedule: str, space: str | None = None, point: Point = ()) -> Candidate | None:
        """Keep a schedule from being drawn. Returns it if it is legal."""
        self._texts.add(schedule)
        try:
            analysis = analyse(self._workload, schedule, self._cpu)
        except ScheduleError:
            self._refused.add(schedule)
            return None
        self._keys.add(analysis.key)
        for twin in self.take([c for c in self.waiting if c.analysis.key == analysis.key]):
            space, point = twin.space, twin.point  # so that it has neighbours
        return Candidate(schedule, analysis, space, point)

    def take(self, candidates: list[Candidate]) -> list[Candidate]:
        taken = set(candidates)
        self.waiting = [candidate for candidate in self.waiting if candidate not in taken]
        return candidates

    def forget(self, candidates: list[Candidate]) -> None:
        """Make room. They may be drawn again, if only as neighbours."""
        for candidate in self.take(candidates):
            self._texts.discard(candidate.schedule)
            self._keys.discard(candidate.analysis.key)

    def add(self, space: str, point: Point) -> Candidate | None:
        """The candidate at a point, if it is new and worth a trial."""
        schedule = self.spaces[space].fill(point)
        if schedule in self._texts:
            self.has_legal_points |= schedule not in self._refused
            return None
        self._texts.add(schedule)
        try:
            analysis = analyse(self._workload, schedule, self._cpu)
        except ScheduleError as error:
            self._refused.add(schedule)
            if not self._generated:
                self.illegal.append(Illegal(schedule, str(error)))
            return None
        self.has_legal_points = True
        if analysis.key in self._keys or (self._generated and not analysis.sensible):
            return None
        self._keys.add(analysis.key)
        self.waiting.append(Candidate(schedule, analysis, space, point))
        return self.waiting[-1]

    def add_first_points(self) -> list[Candidate]:
        firsts = [self.add(name, (0,) * len(space.holes)) for name, space in self.spaces.items()]
        return [candidate for candidate in firsts if candidate]

    def add_random(self, draws: int, until_waiting: int) -> None:
        """Make `draws` draws, and more until enough candidates wait or the spaces run out."""
        while self._draws and (draws > 0 or len(self.waiting) < until_waiting):
            if time.monotonic() > self.deadline:
                return
            space = self.rng.choice(list(self._draws))
            if not next(self._draws[space], False):
                del self._draws[space]
            draws -= 1

    def add_neighbour(self, parent: Candidate) -> None:
        """Change one of the parent's choices, or with falling odds a few."""
        if parent.space is None or time.monotonic() > self.deadline:
            return
        holes = self.spaces[parent.space].holes
        open_holes = [index for index, hole in enumerate(holes) if hole.options > 1]
        changes = min(len(open_holes), self.rng.choice((1, 1, 1, 2, 2, 3)))
        point = list(parent.point)
        for index in self.rng.sample(open_holes, changes):
            options = holes[index].options
            point[index] = (point[index] + self.rng.randrange(1, options)) % options
        self.add(parent.space, tuple(point))

    def _random_draws(self, name: str) -> Iterator[bool]:
        """Makes one draw for each True that it yields."""
        space = self.spaces[name]
        if space.size <= SMALL_SPACE:
            points = list(product(*(range(hole.options) for hole in space.holes)))
            self.rng.shuffle(points)
            for point in points:
                self.add(name, point)
                yield True
            return
        misses = 0
        while misses < PATIENCE:
            point = tuple(self.rng.randrange(hole.options) for hole in space.holes)
            misses = 0 if self.add(name, point) else misses + 1
            yield True

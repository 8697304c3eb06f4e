"""The schedules that have been drawn from the spaces and not yet tried."""

import random
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import inf
from typing import NamedTuple

from autotune.measure.outcome import Failure
from space.rules.analysis import Analysis
from space.schedule.holes import Point, Space

Analyse = Callable[[Sequence[str]], list[Analysis | Failure]]

SMALL_SPACE = 4096  # points; up to here a space is listed in full, so its end is exact
PATIENCE = 500  # a larger one counts as exhausted after this many useless draws in a row
DRAWS_AT_ONCE = 8  # at least, since each request to the workers costs as much as a few analyses


class Draw(NamedTuple):
    space: str
    point: Point


@dataclass(frozen=True, eq=False)
class Candidate:
    schedule: str
    analysis: Analysis
    draw: Draw | None = None  # None unless it is a point of one of this run's spaces


Times = Mapping[Candidate, float]  # of those that were tried; infinite for a failure


class Pool:
    """No schedule enters twice, nor one that gives the same loops as another."""

    def __init__(
        self, spaces: Mapping[str, Space], analyse: Analyse, generated: bool, rng: random.Random
    ) -> None:
        self.spaces = spaces
        self.rng = rng
        self.waiting: list[Candidate] = []
        # To be logged: analyses that crashed or hung, and the illegal points of a user's spaces.
        self.failed: dict[str, Failure] = {}
        self.has_legal_points = False  # as far as the draws so far show
        self.deadline = inf  # on the monotonic clock; `top_up` draws nothing after it
        self._analyse = analyse
        self._generated = generated
        self._has_warned = False
        # Hashes, since a long run meets many more schedules than it keeps.
        self._seen: set[int] = set()  # of draws, texts and loops
        self._refused: set[int] = set()
        self._misses: Counter[str] = Counter()
        self._listed = {
            name: rng.sample(list(product(*(range(h.options) for h in space.holes))), space.size)
            for name, space in spaces.items()
            if space.size <= SMALL_SPACE
        }

    @property
    def exhausted(self) -> bool:
        return not (self.waiting or self.failed or self._open_spaces())

    def is_new(self, draw: Draw) -> bool:
        return hash(draw) not in self._seen

    def skip(self, schedule: str, legal: bool) -> None:
        """Keep a text from being drawn, without the cost of analysing it."""
        self._seen.add(hash(schedule))
        if not legal:
            self._refused.add(hash(schedule))

    def claim(self, schedules: Mapping[str, Draw | None]) -> list[Candidate]:
        """Keep schedules, and any with the same loops, from being drawn. Returns the legal ones."""
        claimed = []
        for (schedule, draw), analysis in zip(
            schedules.items(), self._analyses(list(schedules)), strict=True
        ):
            self.skip(schedule, legal=isinstance(analysis, Analysis))
            if isinstance(analysis, Analysis):
                self._seen.add(hash(analysis.key))
                twins = self.take([c for c in self.waiting if c.analysis.key == analysis.key])
                claimed.append(Candidate(schedule, analysis, twins[0].draw if twins else draw))
        return claimed

    def take(self, candidates: list[Candidate]) -> list[Candidate]:
        taken = set(candidates)
        self.waiting = [candidate for candidate in self.waiting if candidate not in taken]
        return candidates

    def forget(self, candidates: list[Candidate]) -> None:
        """Make room. They may be drawn again."""
        for each in self.take(candidates):
            self._seen -= {hash(each.draw), hash(each.schedule), hash(each.analysis.key)}
            if each.draw and each.draw.space in self._listed:
                self._listed[each.draw.space].insert(0, each.draw.point)

    def add(self, draws: Iterable[Draw]) -> list[Candidate]:
        """The candidates at these points that are new and worth a trial."""
        fresh: dict[str, Draw] = {}
        for draw in draws:
            schedule = self.spaces[draw.space].fill(draw.point)
            if hash(schedule) not in self._seen:
                fresh[schedule] = draw
            elif schedule not in fresh:
                self.has_legal_points |= hash(schedule) not in self._refused
            self._seen |= {hash(draw), hash(schedule)}
        before = len(self.waiting)
        for (schedule, draw), found in zip(fresh.items(), self._analyses(list(fresh)), strict=True):
            self._admit(schedule, draw, found)
        return self.waiting[before:]

    def first_draws(self) -> list[Draw]:
        return [Draw(name, (0,) * len(space.holes)) for name, space in self.spaces.items()]

    def random_draws(self, count: int) -> list[Draw]:
        """A space and then a point, both uniformly. Fewer once the spaces run out."""
        draws: list[Draw] = []
        while len(draws) < count and (names := self._open_spaces()):
            name = self.rng.choice(names)
            self._misses[name] += 1
            point = tuple(self.rng.randrange(hole.options) for hole in self.spaces[name].holes)
            draws.append(Draw(name, self._listed[name].pop() if name in self._listed else point))
        return draws

    def top_up(self, count: int) -> None:
        """Draw at random until so many wait, or the spaces run out."""
        while len(self.waiting) < count and self._open_spaces():
            if time.monotonic() > self.deadline:
                return
            self.add(self.random_draws(max(count, DRAWS_AT_ONCE)))

    def neighbour(self, parent: Draw) -> Draw:
        """Change one of the parent's choices, or with falling odds a few."""
        holes = self.spaces[parent.space].holes
        open_holes = [index for index, hole in enumerate(holes) if hole.options > 1]
        changes = min(len(open_holes), self.rng.choice((1, 1, 1, 2, 2, 3)))
        point = list(parent.point)
        for index in self.rng.sample(open_holes, changes):
            options = holes[index].options
            point[index] = (point[index] + self.rng.randrange(1, options)) % options
        return Draw(parent.space, tuple(point))

    def _analyses(self, schedules: Sequence[str]) -> list[Analysis | Failure]:
        """Warns of the first crash or hang, since the run may end before that one is logged."""
        analyses = self._analyse(schedules)
        for schedule, found in zip(schedules, analyses, strict=True):
            if isinstance(found, Failure) and found.status != "invalid" and not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The analysis of a schedule failed ({found.status}), so the search goes on "
                    f"without it: {found.error}\n{schedule}",
                    RuntimeWarning,
                    stacklevel=2,
                )
        return analyses

    def _admit(self, schedule: str, draw: Draw, analysis: Analysis | Failure) -> None:
        if isinstance(analysis, Failure):
            self._refused.add(hash(schedule))
            if analysis.status != "invalid" or not self._generated:
                self.failed[schedule] = analysis
            return
        self.has_legal_points = True
        if hash(analysis.key) not in self._seen and (analysis.sensible or not self._generated):
            self._seen.add(hash(analysis.key))
            self._misses[draw.space] = 0
            self.waiting.append(Candidate(schedule, analysis, draw))

    def _open_spaces(self) -> list[str]:
        return [n for n in self.spaces if self._listed.get(n, self._misses[n] < PATIENCE)]

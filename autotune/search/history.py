"""The search's memory: one workload's trials, from the log and from this run."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from math import inf
from typing import TypeVar

from autotune.compiler.compile import COMPILER_VERSION
from autotune.log import reader
from autotune.log.rows import Trial
from autotune.log.writer import Writer
from autotune.measure.measurer import Outcome
from autotune.measure.outcome import Failure
from autotune.search.job import Job
from autotune.search.pool import Candidate, Draw, Pool
from space.schedule.holes import Space

Item = TypeVar("Item")

REMEMBERED = 300  # trials, which bounds a long run's memory and the cost of its model


class History:
    """Reads the earlier trials, keeps the pool from drawing them, and logs each new one."""

    def __init__(self, job: Job, log: Writer, pool: Pool) -> None:
        self.times: dict[Candidate, float] = {}  # infinite for a failure
        self.logged_best: Candidate | None = None  # the log's best before this run
        self.added: Counter[tuple[str, str]] = Counter()  # in this run, by origin and status
        self.first_errors: dict[str, str] = {}  # by origin
        self._log = log
        self._spaces = pool.spaces
        self._candidates: dict[str, Candidate] = {}
        self._ids: dict[int, int | None] = {}  # by the schedule's hash; None for a failure

        definition, operations = job.definition.to_json(), job.workload.operations
        self._workload = log.add_workload(job.label, definition, job.key, operations)
        self._recall(job, pool)

    def knows(self, schedule: str) -> bool:
        """Whether this version of the compiler has tried it."""
        return hash(schedule) in self._ids

    def find(self, schedule: str) -> Candidate | None:
        return self._candidates.get(schedule)

    def time_of(self, schedule: str) -> float:
        return self.times[found] if (found := self.find(schedule)) else inf

    def ranked(self) -> list[Candidate]:
        """Those that passed, the fastest first."""
        passed = [candidate for candidate, time_s in self.times.items() if time_s < inf]
        return sorted(passed, key=self.times.__getitem__)

    @property
    def failures(self) -> Counter[str]:
        return Counter(status for _, status in self.added.elements() if status != "ok")

    def together(self) -> AbstractContextManager[object]:
        """Log some trials in one commit, each of which waits for the disk."""
        return self._log.transaction()

    def record(self, candidate: Candidate, outcome: Outcome, origin: str) -> None:
        """A logged schedule that passes again is no new trial. Only its time is brought up."""
        if isinstance(outcome, Failure) or self._ids.get(hash(candidate.schedule)) is None:
            self.log(candidate.schedule, outcome, origin, candidate.draw)
        self._remember(candidate, inf if isinstance(outcome, Failure) else outcome)

    def log(self, schedule: str, outcome: Outcome, origin: str, draw: Draw | None = None) -> None:
        place = (draw.space, space_hash(self._spaces[draw.space]), draw.point) if draw else ()
        if isinstance(outcome, Failure):
            trial = Trial(schedule, outcome.status, None, outcome.error, origin, *place)
            self.first_errors.setdefault(origin, outcome.error)
        else:
            trial = Trial(schedule, "ok", outcome, None, origin, *place)
        id = self._log.add_trial(self._workload, trial)
        self._ids[hash(schedule)] = id if trial.status == "ok" else None
        self.added[origin, trial.status] += 1

    def confirm(self, times: Mapping[str, float]) -> None:
        by_id = {id: time_s for text, time_s in times.items() if (id := self._ids[hash(text)])}
        self._log.confirm(self._workload, by_id)

    def outrank_estimates(self, schedule: str) -> None:
        """Until a re-measurement, calls get a confirmed trial. See that there is one."""
        if not self._has_confirmed:
            self.confirm({schedule: self.time_of(schedule)})

    def trim(self, needed: Collection[Candidate]) -> list[Candidate]:
        """Forget some trials once there are too many. Returns them."""
        if len(self.times) <= REMEMBERED:
            return []
        ranked = sorted(self.times, key=self.times.__getitem__)
        kept = {*needed, *telling(ranked, REMEMBERED * 3 // 4)}
        dropped = [candidate for candidate in ranked if candidate not in kept]
        for candidate in dropped:
            del self.times[candidate], self._candidates[candidate.schedule]
        return dropped

    def _recall(self, job: Job, pool: Pool) -> None:
        trials: dict[str, Trial] = {}
        for logged in reader.trials(job.db, job.key):
            trial = logged.trial
            if logged.compiler == COMPILER_VERSION:  # an older time says little about today's code
                self._ids[hash(trial.schedule)] = logged.id if trial.status == "ok" else None
                pool.skip(trial.schedule, legal=trial.status != "invalid")
                trials[trial.schedule] = trial
        records = [r for r in reader.lookup(job.db, job.key) if r.threads == job.key.threads]
        self._has_confirmed = any(record.confirmed for record in records)
        best = [record.schedule for record in records]
        ranked = sorted(trials, key=lambda schedule: trials[schedule].time_s or inf)
        defaults = [schedule for schedule in trials if trials[schedule].origin == "default"]
        wanted = {
            schedule: draw_of(trials[schedule], self._spaces) if schedule in trials else None
            for schedule in best + defaults + telling(ranked, REMEMBERED // 2)
        }
        for candidate in pool.claim(wanted):
            if candidate.schedule in trials:
                self._remember(candidate, trials[candidate.schedule].time_s or inf)
            if candidate.schedule in best:
                self.logged_best = candidate

    def _remember(self, candidate: Candidate, time_s: float) -> None:
        self.times[self._candidates.setdefault(candidate.schedule, candidate)] = time_s


def telling(ranked: Sequence[Item], count: int) -> list[Item]:
    """The best, and as many again from all through the rest, which show what to avoid."""
    best, rest = ranked[: count // 2], ranked[count // 2 :]
    spread = min(len(rest), count - len(best))
    return [*best, *(rest[place * len(rest) // spread] for place in range(spread))]


def space_hash(space: Space) -> str:
    return sha256(space.text.encode()).hexdigest()[:16]


def draw_of(trial: Trial, spaces: Mapping[str, Space]) -> Draw | None:
    """A logged trial's point, if it is one of these spaces'."""
    space = spaces.get(trial.space or "")
    if trial.space is None or space is None or space_hash(space) != trial.space_hash:
        return None
    point = trial.point or ()
    fits = len(point) == len(space.holes) and all(
        0 <= option < hole.options for option, hole in zip(point, space.holes, strict=True)
    )
    return Draw(trial.space, point) if fits else None

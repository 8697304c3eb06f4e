"""Warm start: candidates and observations for a new workload, from similar ones in the log."""

from contextlib import suppress
from dataclasses import dataclass, field

from autotune.log import reader
from autotune.log.rows import Neighbour
from autotune.runtime.kernel_file import KernelFile
from autotune.search.history import draw_of, telling
from autotune.search.job import Job
from autotune.search.pool import Analyse, Candidate, Draw, Pool, Times
from space.errors import Error
from space.rules.adapt import Winner, adapt, refit
from space.rules.analysis import Analysis

NEIGHBOURS = 3
WINNERS = 2  # of each
OBSERVATIONS = 48  # of the nearest; each costs an analysis


@dataclass
class WarmStart:
    draws: list[Draw] = field(default_factory=list)  # winners, refitted to this workload's spaces
    schedules: list[str] = field(default_factory=list)  # winners, as a call would run them
    slowdowns: dict[str, float] = field(default_factory=dict)  # trials' times over their best's

    def hints(self, analyse: Analyse) -> Times:
        """The slowdowns of the schedules that are legal for this workload too."""
        analysed = zip(self.slowdowns, analyse(list(self.slowdowns)), strict=True)
        return {Candidate(s, a): self.slowdowns[s] for s, a in analysed if isinstance(a, Analysis)}


def find_warm_start(job: Job, pool: Pool) -> WarmStart:
    """What the nearest workloads offer. A record that this version cannot read is skipped."""
    warm_start = WarmStart()
    operations = job.workload.operations
    neighbours = reader.nearest(job.db, job.key, operations, NEIGHBOURS, WINNERS)
    for place, neighbour in enumerate(neighbours):
        if not job.spaces:
            with suppress(Error):
                _add_winners(warm_start, neighbour, job, pool, nearest=place == 0)
        if place == 0:
            _add_trials(warm_start, neighbour, job, pool)
    return warm_start


def _add_winners(
    warm_start: WarmStart, neighbour: Neighbour, job: Job, pool: Pool, nearest: bool
) -> None:
    best, here = neighbour.records[0], neighbour.key.machine == job.key.machine
    theirs = KernelFile(job.label, job.definition).workload(best.sizes, best.threads)
    winner = Winner(theirs, best.schedule, neighbour.speedup, here)
    space, point = refit(winner, job.workload, job.cpu)
    warm_start.draws += [Draw(name, point) for name in pool.spaces if pool.spaces[name] == space]
    if nearest and (adapted := adapt(winner, job.workload, job.cpu)) is not None:
        warm_start.schedules.append(adapted)
    warm_start.schedules += [record.schedule for record in neighbour.records]


def _add_trials(warm_start: WarmStart, neighbour: Neighbour, job: Job, pool: Pool) -> None:
    logged, compiler = reader.trials(job.db, neighbour.key), neighbour.records[0].compiler
    trials = {each.trial.schedule: each.trial for each in logged if each.compiler == compiler}
    times = {schedule: trial.time_s for schedule, trial in trials.items() if trial.time_s}
    ranked = sorted(times, key=times.__getitem__)
    warm_start.slowdowns = {
        each: times[each] / times[ranked[0]] for each in telling(ranked, OBSERVATIONS)
    }
    # A user's space has the same text at every size, so its points carry over as they are.
    warm_start.draws += [
        draw for s in ranked[:WINNERS] if (draw := draw_of(trials[s], pool.spaces))
    ]

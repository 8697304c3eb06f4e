"""The search's memory: one workload's trials, from the log and from this run."""

from collections import Counter
from hashlib import sha256
from math import inf

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import machine_key
from autotune.log import reader
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
from autotune.measure.judge import Outcome
from autotune.measure.outcome import Failure
from autotune.search.job import Job
from autotune.search.pool import Candidate, Pool


class History:
    """Reads the earlier trials, keeps the pool from drawing them, and logs each new one."""

    def __init__(self, job: Job, log: Writer, pool: Pool) -> None:
        self.times: dict[Candidate, float] = {}  # infinite for a failure
        self.added: list[Trial] = []  # in this run
        self.champion: Candidate | None = None  # the log's best before this run
        self._log = log
        self._hashes = {
            name: sha256(space.text.encode()).hexdigest()[:16]
            for name, space in pool.spaces.items()
        }
        self._candidates: dict[str, Candidate] = {}
        self._passed: dict[str, int] = {}  # the trial's id, by schedule

        key = WorkloadKey.of(job.definition.identity, job.workload, machine_key(job.cpu))
        operations = job.workload.program.operations
        self._workload = log.add_workload(job.label, job.definition.to_json(), key, operations)
        self._recall(job, key, pool)

    def find(self, schedule: str) -> Candidate | None:
        """The candidate, if this version of the compiler has tried it."""
        return self._candidates.get(schedule)

    def ranked(self) -> list[Candidate]:
        """Those that passed, the fastest first."""
        passed = [candidate for candidate, time_s in self.times.items() if time_s < inf]
        return sorted(passed, key=self.times.__getitem__)

    @property
    def failures(self) -> Counter[str]:
        return Counter(trial.status for trial in self.added if trial.status != "ok")

    def record(self, candidate: Candidate, outcome: Outcome, origin: str) -> None:
        """A logged schedule that passes again is no new trial. Only its time is brought up."""
        schedule, space = candidate.schedule, candidate.space
        failure = outcome if isinstance(outcome, Failure) else None
        time_s = None if isinstance(outcome, Failure) else outcome
        if failure or schedule not in self._passed:
            trial = Trial(
                schedule,
                failure.status if failure else "ok",
                time_s,
                failure.error if failure else None,
                origin,
                space,
                self._hashes[space] if space is not None else None,
                candidate.point if space is not None else None,
            )
            self._note(trial, self._log.add_trial(self._workload, trial))
            self.added.append(trial)
        self.times[self._candidates.setdefault(schedule, candidate)] = time_s or inf

    def record_illegal(self, schedule: str, error: str) -> None:
        trial = Trial(schedule, "invalid", error=error)
        self._log.add_trial(self._workload, trial)
        self.added.append(trial)

    def confirm(self, times: dict[str, float]) -> None:
        self._log.confirm(self._workload, {self._passed[s]: time_s for s, time_s in times.items()})

    def _recall(self, job: Job, key: WorkloadKey, pool: Pool) -> None:
        for logged in reader.trials(job.db, key):
            trial = logged.trial
            if logged.compiler != COMPILER_VERSION:
                continue  # its time says little about today's code
            if trial.space and trial.point and self._hashes.get(trial.space) == trial.space_hash:
                candidate = pool.claim(trial.schedule, trial.space, trial.point)
            else:
                candidate = pool.claim(trial.schedule)
            if candidate:
                self._note(trial, logged.id)
                candidate = self._candidates.setdefault(trial.schedule, candidate)
                self.times[candidate] = trial.time_s or inf
        for record in reader.lookup(job.db, key):
            if record.threads == key.threads:
                self.champion = self.find(record.schedule) or pool.claim(record.schedule)

    def _note(self, trial: Trial, id: int) -> None:
        if trial.status == "ok":
            self._passed[trial.schedule] = id
        else:
            self._passed.pop(trial.schedule, None)

"""Writes a log. Each method is one transaction, so a run that is killed loses nothing reported."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from time import time
from typing import Self
from uuid import uuid4

from sqlite_utils import Database

from autotune.log.format import APPLICATION_ID, FORMAT, MIGRATIONS, explained, format_of
from autotune.log.rows import Trial, WorkloadKey
from autotune.system.forks import fork_guard

PATIENCE_S = 60.0  # for other writers, each of which holds the lock for about a millisecond


class Writer:
    """One run's hold on a log, which is created or brought up to date as needed."""

    def __init__(self, path: Path, compiler: int) -> None:
        self.path = path
        self.run = uuid4().hex
        self._compiler = compiler
        self._added = 0
        with explained(path, "written"):
            path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(path, timeout=PATIENCE_S, isolation_level=None)
            connection.execute("PRAGMA trusted_schema = OFF")
            self._db = Database(connection, execute_plugins=False)
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @fork_guard  # closing takes a lock of SQLite's that opening needs
    def close(self) -> None:
        self._db.close()

    def add_workload(self, label: str, definition: str, key: WorkloadKey, operations: int) -> int:
        """Return the workload's id. From now on, `label` means this kernel."""
        with self.transaction() as db:
            db.table("kernels").insert({"id": key.kernel, "definition": definition}, ignore=True)
            (last,) = db.execute("SELECT max(used_at) FROM labels").fetchone()
            use = {"label": label, "kernel": key.kernel, "used_at": _now_after(last)}
            db.table("labels").insert(use, replace=True)
            return workload_id(db, key, operations)

    def add_trial(self, workload: int, trial: Trial) -> int:
        """Return the trial's id."""
        self._added += 1
        row = asdict(trial) | {
            "workload": workload,
            "time_s": None if trial.time_s is None else float(trial.time_s),
            "point": None if trial.point is None else json.dumps(list(map(int, trial.point))),
            "compiler": self._compiler,
            "run": self.run,
            "number": self._added,
            "created_at": time(),
        }
        with self.transaction() as db:
            return int(db.table("trials").insert(row).last_rowid or 0)

    def confirm(self, workload: int, times: Mapping[int, float]) -> None:
        """Store one round of retiming, by trial id.

        It outranks every earlier round, so the workload's best so far should be one of its trials.
        """
        with self.transaction() as db:
            (last,) = db.execute(
                "SELECT max(confirmed_at) FROM trials WHERE workload = ? AND status = 'ok'",
                [workload],
            ).fetchone()
            now = _now_after(last)
            db.conn.executemany(
                "UPDATE trials SET confirmed_s = ?, confirmed_at = ? WHERE id = ? AND workload = ?",
                [(float(time_s), now, int(trial), workload) for trial, time_s in times.items()],
            )

    def set_library_speedup(self, trial: int, speedup: float) -> None:
        """Store how many times faster than this trial NumPy's BLAS ran beside it."""
        with self.transaction() as db:
            db.execute(
                "UPDATE trials SET library_speedup = ? WHERE id = ?", [float(speedup), trial]
            )

    def vacuum(self) -> None:
        """Give the room of deleted rows back."""
        with explained(self.path, "written"):
            self._db.conn.execute("VACUUM")

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        """Within another, it is part of that one."""
        if self._db.conn.in_transaction:
            yield self._db
            return
        # A deferred transaction that reads first fails at once beside another writer.
        with explained(self.path, "written"), self._db.conn:
            self._db.conn.execute("BEGIN IMMEDIATE")
            yield self._db

    def _migrate(self) -> None:
        with self.transaction() as db:
            found = format_of(db.conn, self.path)
            for migration in MIGRATIONS[found:]:
                for statement in migration:
                    db.execute(statement)
            if found < FORMAT:
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")


def workload_id(db: Database, key: WorkloadKey, operations: int) -> int:
    """The workload is added if it is new."""
    workloads = db.table("workloads")
    workloads.insert(asdict(key) | {"operations": int(operations)}, ignore=True)
    where = " AND ".join(f"{column} = :{column}" for column in asdict(key))
    (row,) = workloads.rows_where(where, asdict(key))
    return int(row["id"])


def _now_after(earlier: float | None) -> float:
    """The time, or just past `earlier` if the clock that wrote that was ahead of this one."""
    return max(time(), (earlier or 0) + 0.001)

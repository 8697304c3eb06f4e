"""Copies one log's trials into another."""

import sqlite3
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from autotune.log.connection import reading
from autotune.log.format import RANK
from autotune.log.reader import key_of
from autotune.log.writer import Writer, workload_id

Row = dict[str, Any]


def merge(source: Path, log: Writer, kernels: Collection[str] | None = None) -> int:
    """Add the trials that the log lacks, of all kernels or of these. Returns how many."""
    if source.samefile(log.path):
        return 0
    with reading(source) as theirs, log.transaction() as db:
        theirs.execute("BEGIN")  # one state of a log that a run may be adding to
        before = db.table("trials").count
        for kernel in theirs.execute("SELECT id, definition FROM kernels").fetchall():
            if kernels is None or kernel["id"] in kernels:
                _merge_kernel(theirs, db, dict(kernel))
        return int(db.table("trials").count - before)


def _merge_kernel(theirs: sqlite3.Connection, db: Database, kernel: Row) -> None:
    db.table("kernels").insert(kernel, ignore=True)
    db.conn.executemany(
        """INSERT INTO labels VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET used_at = max(used_at, excluded.used_at)""",
        theirs.execute("SELECT label, kernel, used_at FROM labels WHERE kernel = :id", kernel),
    )
    for row in theirs.execute("SELECT * FROM workloads WHERE kernel = :id ORDER BY id", kernel):
        workload = workload_id(db, key_of(row), row["operations"])
        winners = [(_best(db.conn, workload), theirs), (_best(theirs, row["id"]), db.conn)]
        unmet = [best for best, other in winners if best and not _holds(other, best)]
        trials = theirs.execute("SELECT * FROM trials WHERE workload = ? ORDER BY id", [row["id"]])
        _add_trials(db, [dict(trial) | {"workload": workload} for trial in trials])
        for best in unmet:
            _promote_if_faster(db, workload, best)


def _add_trials(db: Database, trials: list[Row]) -> None:
    """A trial that is there already takes the later of its two confirmations."""
    columns = [name for name in db.table("trials").columns_dict if name != "id"]
    db.conn.executemany(
        f"""INSERT INTO trials ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})
        ON CONFLICT (run, number) DO UPDATE SET
            confirmed_s = excluded.confirmed_s, confirmed_at = excluded.confirmed_at,
            library_speedup = coalesce(excluded.library_speedup, library_speedup)
        WHERE excluded.confirmed_at >= coalesce(confirmed_at, 0)""",
        ([trial.get(name) for name in columns] for trial in trials),
    )


def _promote_if_faster(db: Database, workload: int, best: Row) -> None:
    """The latest round ranks first because a run enters the winner before it in its own round.

    A run with another log could not, so against that log's winner the two rounds' times decide.
    """
    top = _best(db.conn, workload)
    if top and top["confirmed_at"] and best["confirmed_at"] and _is_faster(best, top):
        db.execute(
            "UPDATE trials SET confirmed_at = ? WHERE workload = ? AND confirmed_at = ?",
            [top["confirmed_at"] + 0.001, workload, best["confirmed_at"]],
        )


def _is_faster(one: Row, other: Row) -> bool:
    """A default that both have met cancels what differs between two days, or two hosts."""
    if one["compiler"] != other["compiler"]:
        return bool(one["compiler"] > other["compiler"])
    ratio = one["confirmed_s"] / other["confirmed_s"]
    if one["rival"] is not None and one["rival"] == other["rival"]:
        ratio *= other["rival_s"] / one["rival_s"]
    return bool(ratio < 1)


def _best(log: sqlite3.Connection, workload: int) -> Row | None:
    """With the default of its round, if that had one, as `rival` and `rival_s`."""
    found = log.execute(
        f"""SELECT best.*, rival.schedule AS rival, rival.confirmed_s AS rival_s
        FROM (SELECT * FROM passed WHERE workload = ? ORDER BY {RANK} LIMIT 1) AS best
        LEFT JOIN trials AS rival ON rival.origin = 'default'
            AND (rival.workload, rival.confirmed_at) = (best.workload, best.confirmed_at)""",
        [workload],
    )
    row = found.fetchone()
    return row and dict(zip([column[0] for column in found.description], row, strict=True))


def _holds(log: sqlite3.Connection, trial: Row) -> bool:
    found = log.execute("SELECT 1 FROM trials WHERE run = :run AND number = :number", trial)
    return found.fetchone() is not None

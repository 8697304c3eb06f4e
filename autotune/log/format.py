"""The log's file format, and what to say when a file is not in it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autotune.system import descriptors
from autotune.system.forks import fork_guard
from space.errors import Error, InputError

APPLICATION_ID = int.from_bytes(b"atun")
OLDEST_SQLITE = (3, 37)  # the first with strict tables
ELSEWHERE = "Name another file with --db or AUTOTUNE_DB."

# A passed trial's place among its workload's. Machines drift between runs, so only times from one
# round of confirmation are compared, and the latest round wins. NULL sorts last under DESC.
RANK = "confirmed_at DESC, confirmed_s, compiler DESC, time_s, id"

# Entry n takes a log from format n to format n + 1. Never edit one that has been released. New ones
# only add, since a reader takes an older log as it is: it may be in a read-only folder.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE kernels (
            id TEXT PRIMARY KEY,  -- a digest of the parsed definition
            definition TEXT NOT NULL
        ) STRICT""",
        """CREATE TABLE labels (
            label TEXT NOT NULL,
            kernel TEXT NOT NULL REFERENCES kernels,
            used_at REAL NOT NULL,
            PRIMARY KEY (label, kernel)
        ) STRICT""",
        """CREATE TABLE workloads (
            id INTEGER PRIMARY KEY,
            kernel TEXT NOT NULL REFERENCES kernels,
            sizes TEXT NOT NULL,
            strides TEXT NOT NULL,
            threads INTEGER NOT NULL,
            machine TEXT NOT NULL,
            operations INTEGER NOT NULL,
            UNIQUE (kernel, machine, sizes, strides, threads)
        ) STRICT""",
        """CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            workload INTEGER NOT NULL REFERENCES workloads,
            schedule TEXT NOT NULL,
            status TEXT NOT NULL CHECK (status IN ('ok', 'wrong', 'crash', 'timeout', 'invalid')),
            time_s REAL CHECK (status != 'ok' OR coalesce(time_s, 0) > 0),
            error TEXT,
            confirmed_s REAL,
            confirmed_at REAL,
            origin TEXT NOT NULL,
            space TEXT,
            space_hash TEXT,
            point TEXT,
            compiler INTEGER NOT NULL,
            run TEXT NOT NULL,
            number INTEGER NOT NULL,
            created_at REAL NOT NULL,
            UNIQUE (run, number)  -- the same in every log that holds this trial
        ) STRICT""",
        """CREATE INDEX trials_by_rank
            ON trials (workload, status, confirmed_at DESC, confirmed_s, compiler DESC, time_s)""",
        # A schedule that passed, and was later found wrong or crashed, must serve no more calls.
        """CREATE VIEW passed AS
            SELECT * FROM trials WHERE status = 'ok' AND NOT EXISTS (
                SELECT 1 FROM trials AS later
                WHERE later.workload = trials.workload AND later.status IN ('wrong', 'crash')
                    AND later.schedule = trials.schedule AND later.created_at >= trials.created_at
            )""",
        """CREATE VIEW names AS
            SELECT id AS kernel, coalesce(
                (SELECT label FROM labels AS own WHERE kernel = kernels.id
                    AND used_at = (SELECT max(used_at) FROM labels WHERE label = own.label)
                    ORDER BY used_at DESC),
                (SELECT label || '@' || substr(kernel, 1, 8) FROM labels WHERE kernel = kernels.id
                    ORDER BY used_at DESC)
            ) AS name FROM kernels""",
        """CREATE VIEW best AS
            SELECT name AS kernel, sizes, threads, machine, schedule,
                coalesce(confirmed_s, time_s) AS time_s,
                operations / coalesce(confirmed_s, time_s) / 1e9 AS gflops,
                strides, confirmed_s IS NOT NULL AS confirmed, compiler, workload,
                trials.id AS trial
            FROM workloads JOIN names USING (kernel) JOIN trials ON trials.id = (
                SELECT id FROM passed WHERE workload = workloads.id
                ORDER BY confirmed_at DESC, confirmed_s, compiler DESC, time_s, id LIMIT 1
            )""",
    ),
    (
        # For a winner: how many times faster NumPy's BLAS ran beside it.
        "ALTER TABLE trials ADD library_speedup REAL",
        "CREATE INDEX workloads_by_work ON workloads (kernel, operations)",
    ),
)
FORMAT = len(MIGRATIONS)


def format_of(connection: sqlite3.Connection, path: Path) -> int:
    """The format of a log that this version can use, or 0 for an empty file."""
    # One statement sees one state of a file that another process is creating.
    application, version, entries = connection.execute(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    ).fetchone()
    if application != APPLICATION_ID and (application or version or entries):
        raise InputError(f"{path} is a database, but not a tuning log. {ELSEWHERE}")
    if version > FORMAT:
        raise InputError(
            f"{path} is a log of format {version}, and this autotune knows up to {FORMAT}. "
            f"Upgrade autotune. Or else: {ELSEWHERE}"
        )
    return int(version)


@contextmanager
def explained(path: Path, doing: str) -> Iterator[None]:
    """Around each use of SQLite. Turns its and the system's errors into one that names the log."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:  # it would call a good log damaged
        raise Error(
            f"The log {path} cannot be {doing}: that needs SQLite "
            f"{'.'.join(map(str, OLDEST_SQLITE))} or later, and this Python has "
            f"{sqlite3.sqlite_version}. Upgrade the system's SQLite, or use a Python that brings "
            "its own, such as conda-forge's or uv's."
        )
    try:
        with fork_guard:  # a child would keep SQLite's locks for ever
            yield
    except (sqlite3.Error, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise InputError(f"{path} is damaged, or is not a tuning log. {ELSEWHERE}") from None
        if descriptors.none_left():
            raise Error(f"The log {path} cannot be {doing}. {descriptors.ADVICE}") from None
        raise Error(f"The log {path} cannot be {doing}: {error}. {ELSEWHERE}") from None

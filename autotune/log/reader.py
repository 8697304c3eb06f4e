"""What commands, calls and searches ask of a log."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import asdict, fields
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any

from autotune.log.connection import COMMAND_PATIENCE_S, reading, reading_in_time
from autotune.log.format import RANK
from autotune.log.rows import (
    LoggedTrial,
    Neighbour,
    Record,
    Trial,
    WorkloadKey,
    box_of,
    has_strides,
)
from space.errors import InputError
from space.ir.parts import PART_HEADING
from space.ir.program import Workload

CALL_PATIENCE_S = 1.0  # outlasts any commit; after it, a call does without the log
NEIGHBOURS_COMPARED = 100


def best(path: Path, kernel: str | None = None, top: int = 1) -> list[Record]:
    """The `top` different schedules of each workload, of all kernels or of this identity."""
    with reading(path) as log:
        rows = log.execute(
            """SELECT * FROM workloads JOIN names USING (kernel) WHERE :id IS NULL OR kernel = :id
            ORDER BY name, machine, id""",
            {"id": kernel},
        )
        return [record for row in rows.fetchall() for record in _records(log, row, top)]


def lookup(
    path: Path, key: WorkloadKey, top: int = 1, patience_s: float = COMMAND_PATIENCE_S
) -> list[Record]:
    """The records that may serve a call, the best first. `key.threads` is an upper bound."""
    with reading_in_time(path, patience_s) as log:
        rows = log.execute(
            """SELECT * FROM workloads JOIN names USING (kernel)
            WHERE kernel = :kernel AND machine = :machine AND sizes = :sizes AND strides = :strides
                AND threads BETWEEN 1 AND :threads""",
            asdict(key),
        )
        records = [record for row in rows.fetchall() for record in _records(log, row, top)]
        return sorted(records, key=lambda record: (record.rank, -record.compiler, record.time_s))


def covering(
    path: Path,
    key: WorkloadKey,
    workload: Workload,
    top: int = 1,
    patience_s: float = COMMAND_PATIENCE_S,
) -> list[Record]:
    """The records of ranges that hold the workload of `key`, the narrowest range's first."""

    def order(record: Record) -> tuple[float, ...]:
        width = prod(high - low + 1 for low, high in box_of(record.sizes).values())
        return record.rank, width, -record.compiler, record.time_s

    with reading_in_time(path, patience_s) as log:
        rows = log.execute(
            """SELECT * FROM workloads JOIN names USING (kernel)
            WHERE kernel = :kernel AND machine = :machine AND sizes LIKE '%..%' AND sizes != :sizes
                AND threads BETWEEN 1 AND :threads""",
            asdict(key),
        )
        around = [row for row in rows.fetchall() if key_of(row).holds(key)]
        records = [record for row in around for record in _records(log, row, top)]
        return sorted([each for each in records if has_strides(workload, each.strides)], key=order)


def serving(path: Path, key: WorkloadKey, workload: Workload) -> Record | None:
    """The workload's own best record, or else that of a range that holds it."""
    return next(iter(lookup(path, key) or covering(path, key, workload)), None)


def nearest(
    path: Path,
    key: WorkloadKey,
    operations: int,
    most: int = 4,
    top: int = 1,
    patience_s: float = COMMAND_PATIENCE_S,
) -> list[Neighbour]:
    """The kernel's other workloads that have a record, the most alike first.

    `operations` are those of the workload of `key`. Each neighbour comes with `top` records.
    It may be of any machine, but a CPU and a GPU learn nothing from each other.
    """
    with reading_in_time(path, patience_s) as log:
        # An index narrows thousands of workloads down to those with most nearly as much work.
        rows = [
            row
            for side in (">= :work ORDER BY operations", "< :work ORDER BY operations DESC")
            for row in log.execute(
                f"""SELECT * FROM workloads WHERE kernel = :kernel AND threads >= 1
                    AND (machine, sizes, strides, threads) != (:machine, :sizes, :strides, :threads)
                    AND (machine LIKE 'cuda:%') = (:machine LIKE 'cuda:%')
                    AND operations {side} LIMIT {NEIGHBOURS_COMPARED // 2}""",
                asdict(key) | {"work": float(operations)},
            )
        ]
        named = log.execute("SELECT name FROM names WHERE kernel = ?", [key.kernel]).fetchone()
        found: list[Neighbour] = []
        for row in sorted(rows, key=lambda row: key.distance(key_of(row))):
            if len(found) < most and (records := _records(log, {**row, **named}, top)):
                other, speedup = key_of(row), _speedup(log, records[0])
                factor = max(key.ratios(other), default=1)
                found.append(Neighbour(other, key.distance(other), factor, records, speedup))
        return found


def other_kernels(
    path: Path, key: WorkloadKey, operations: int, compiler: int, fewest: int
) -> list[tuple[WorkloadKey, str]]:
    """A workload of each other kernel, with its definition. The nearest in work comes first.

    They are of the same machine, as serial or as parallel, and have `fewest` trials that passed.
    """
    with reading(path) as log:
        rows = log.execute(
            """SELECT workloads.*, definition,
                min(max((operations + 1.0) / :work, :work / (operations + 1.0))) AS ratio
            FROM workloads JOIN kernels ON kernels.id = kernel
            WHERE machine = :machine AND kernel != :kernel AND (threads > 1) = (:threads > 1)
                AND :fewest <= (SELECT count(*) FROM trials
                    WHERE workload = workloads.id AND status = 'ok' AND compiler = :compiler)
            GROUP BY kernel ORDER BY ratio""",
            asdict(key) | {"work": operations + 1.0, "compiler": compiler, "fewest": fewest},
        )
        return [(key_of(row), str(row["definition"])) for row in rows]


def tuned_sizes(
    path: Path, kernel: str, machine: str, patience_s: float
) -> list[Mapping[str, tuple[int, int]]]:
    """Those of a kernel's workloads on one machine that have a record."""
    with reading_in_time(path, patience_s) as log:
        rows = log.execute(
            """SELECT DISTINCT sizes FROM workloads WHERE kernel = ? AND machine = ?
            AND EXISTS (SELECT 1 FROM passed WHERE workload = workloads.id)""",
            [kernel, machine],
        )
        return [box_of(dict(json.loads(sizes))) for (sizes,) in rows]


def has_parts(path: Path, patience_s: float) -> bool:
    """Whether any part of a kernel has been tuned as a kernel of its own."""
    with reading_in_time(path, patience_s) as log:
        found = log.execute("SELECT 1 FROM kernels WHERE instr(definition, ?)", [PART_HEADING])
        return found.fetchone() is not None


def parts_digest(path: Path, patience_s: float) -> str:
    """It changes with anything that the log holds on kernels' parts."""
    with reading_in_time(path, patience_s) as log:
        rows = log.execute(
            """SELECT workloads.*, trials.* FROM kernels JOIN workloads ON kernel = kernels.id
                LEFT JOIN trials ON workload = workloads.id
            WHERE instr(definition, ?) ORDER BY workloads.id, trials.id""",
            [PART_HEADING],
        )
        digest = sha256()
        for row in rows:
            digest.update(repr(tuple(row)).encode())
        return digest.hexdigest()


def workloads(path: Path) -> list[tuple[str, WorkloadKey, int]]:
    """Every workload, with its kernel's name and its operations."""
    with reading(path) as log:
        rows = log.execute(
            "SELECT * FROM workloads JOIN names USING (kernel) ORDER BY name, machine, id"
        )
        return [(str(row["name"]), key_of(row), int(row["operations"])) for row in rows]


def trials(path: Path, key: WorkloadKey) -> list[LoggedTrial]:
    """Every trial of one workload, the oldest first."""
    with reading(path) as log:
        rows = log.execute(
            """SELECT trials.* FROM trials JOIN workloads ON workloads.id = workload
            WHERE kernel = :kernel AND machine = :machine AND sizes = :sizes AND strides = :strides
                AND threads = :threads
            ORDER BY trials.id""",
            asdict(key),
        )
        return [_logged_trial(row) for row in rows]


def names(path: Path) -> dict[str, str]:
    """The identity of the kernel that each name means."""
    with reading(path) as log:
        labels = log.execute("SELECT label, kernel FROM labels ORDER BY used_at").fetchall()
        listed = log.execute("SELECT name, kernel FROM names WHERE name NOT NULL").fetchall()
        return {str(name): str(kernel) for name, kernel in listed + labels}


def definition_and_sizes(path: Path, kernel: str) -> tuple[str, list[dict[str, int | str]]]:
    """A logged kernel's definition, as JSON, and the sizes that it was tuned at."""
    with reading(path) as log:
        (definition,) = log.execute("SELECT definition FROM kernels WHERE id = ?", [kernel])
        sizes = log.execute(
            "SELECT sizes FROM workloads WHERE kernel = ? GROUP BY sizes ORDER BY min(id)", [kernel]
        )
        return definition[0], [dict(json.loads(text)) for (text,) in sizes]


def query(path: Path, sql: str) -> list[dict[str, Any]]:
    """The rows of one statement that only reads."""
    with reading(path) as log:
        log.set_authorizer(_only_reading)
        log.set_progress_handler(lambda: False, 100_000)  # lets Python see Ctrl-C
        try:
            cursor = log.execute(sql)
            rows = cursor.fetchall()
        except (sqlite3.Error, ValueError) as error:
            match getattr(error, "sqlite_errorname", "SQLITE_ERROR"):
                case "SQLITE_INTERRUPT":
                    raise KeyboardInterrupt from None
                case "SQLITE_AUTH" | "SQLITE_READONLY":
                    raise InputError("A query may only read the log: use SELECT.") from None
                case "SQLITE_ERROR":
                    raise InputError(
                        f"The query failed: {str(error).rstrip('.')}.\nThe log has the tables "
                        "trials, workloads, kernels and labels, and the view best."
                    ) from None
            raise
        columns = _distinct([column[0] for column in cursor.description or ()])
        return [dict(zip(columns, row, strict=True)) for row in rows]


def key_of(workload: sqlite3.Row) -> WorkloadKey:
    return WorkloadKey(*[workload[field.name] for field in fields(WorkloadKey)])


def _records(
    log: sqlite3.Connection, workload: sqlite3.Row | dict[str, Any], top: int
) -> list[Record]:
    records: dict[str, Record] = {}
    ranked = f"SELECT * FROM passed WHERE workload = ? ORDER BY {RANK}"
    for row in log.execute(ranked, [workload["id"]]):
        if len(records) >= top:
            break
        schedule, time_s = str(row["schedule"]), row["confirmed_s"] or row["time_s"]
        if schedule not in records:
            records[schedule] = Record(
                kernel=workload["name"],
                sizes=dict(json.loads(workload["sizes"])),
                strides=dict(json.loads(workload["strides"])),
                threads=int(workload["threads"]),
                machine=workload["machine"],
                schedule=schedule,
                time_s=time_s,
                gflops=workload["operations"] / time_s / 1e9,
                confirmed=row["confirmed_s"] is not None,
                compiler=row["compiler"],
                rank=len(records) + 1,
                trial=row["id"],
                library_speedup=float(dict(row).get("library_speedup") or 0) or None,
            )
    return list(records.values())


def _speedup(log: sqlite3.Connection, best: Record) -> float | None:
    """Over the default, in the round of confirmation that both took part in."""
    default = log.execute(
        """SELECT rival.confirmed_s FROM trials JOIN trials AS rival
            USING (workload, status, confirmed_at)
        WHERE trials.id = ? AND rival.origin = 'default'""",
        [best.trial],
    ).fetchone()
    return float(default[0] / best.time_s) if default else None


def _logged_trial(row: sqlite3.Row) -> LoggedTrial:
    values = {field.name: row[field.name] for field in fields(Trial)}
    values["point"] = None if row["point"] is None else tuple(map(int, json.loads(row["point"])))
    return LoggedTrial(row["id"], Trial(**values), row["compiler"], row["confirmed_s"])


def _only_reading(action: int, subject: str | None, *_: str | None) -> int:
    """A read-only connection still lets ATTACH and VACUUM INTO create other files."""
    attaches = action == sqlite3.SQLITE_ATTACH
    unlocks = action == sqlite3.SQLITE_PRAGMA and str(subject).lower() == "query_only"
    return sqlite3.SQLITE_DENY if attaches or unlocks else sqlite3.SQLITE_OK


def _distinct(columns: list[str]) -> list[str]:
    """Number the repeats, such as the two `id`s of a join, so that none is lost from a dict."""
    return [
        f"{name}:{columns[:place].count(name)}" if name in columns[:place] else name
        for place, name in enumerate(columns)
    ]

"""Cuts a log down to what calls need."""

from sqlite_utils import Database

from autotune.log.format import RANK
from autotune.log.writer import Writer


def prune(log: Writer, keep: int) -> int:
    """Keep each workload's `keep` best schedules and its default. Returns how many trials went."""
    with log.transaction() as db:
        before = db.table("trials").count
        for (workload,) in db.execute("SELECT id FROM workloads").fetchall():
            # A wrong or crashing schedule stays on record, or a merge could bring it back.
            trials = db.execute(
                "SELECT id FROM trials WHERE workload = ? AND status NOT IN ('wrong', 'crash')",
                [workload],
            ).fetchall()
            kept = _best(db, workload, keep)
            db.conn.executemany(
                "DELETE FROM trials WHERE id = ?", [row for row in trials if row[0] not in kept]
            )
        removed = before - db.table("trials").count
    log.vacuum()
    return int(removed)


def _best(db: Database, workload: int, keep: int) -> set[int]:
    """The default stays because the winner's lead over it decides how far the winner is reused."""
    ranked = db.execute(
        f"SELECT id, schedule, origin FROM passed WHERE workload = ? ORDER BY {RANK}", [workload]
    ).fetchall()
    first_of: dict[str, int] = {}
    for trial, schedule, _ in ranked:
        first_of.setdefault(schedule, trial)
    defaults = [trial for trial, _, origin in ranked if origin == "default"]
    return {*list(first_of.values())[:keep], *defaults[:1]}

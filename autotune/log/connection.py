"""Opens a log to read it, never creating or changing it. A missing log reads as an empty one.

Library calls come through here, so it uses `sqlite3`, which imports ten times faster than
sqlite-utils.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic
from urllib.parse import quote

from autotune.log.format import ELSEWHERE, MIGRATIONS, explained, format_of
from space.errors import InputError

COMMAND_PATIENCE_S = 30.0


@contextmanager
def reading(path: Path, patience_s: float = COMMAND_PATIENCE_S) -> Iterator[sqlite3.Connection]:
    with explained(path, "read"), closing(_open(path, patience_s) or _empty_log()) as log:
        log.row_factory = sqlite3.Row
        log.execute("PRAGMA query_only = ON")
        log.execute("PRAGMA trusted_schema = OFF")
        try:
            yield log
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InputError(f"{path} is damaged: it holds a malformed row ({error}).") from None


@contextmanager
def reading_in_time(path: Path, patience_s: float) -> Iterator[sqlite3.Connection]:
    with reading(path, patience_s) as log:
        deadline = monotonic() + 5 * patience_s  # a stranger's view could run for ever
        log.set_progress_handler(lambda: monotonic() > deadline, 100_000)
        yield log


def require_log(path: Path) -> None:
    """Refuse a file that is missing, damaged or no log, before anything is made from it."""
    with reading(path) as log:
        if not path.exists():
            raise InputError(f"There is no log {path}. Check the path.")
        if log.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise InputError(f"{path} is damaged. {ELSEWHERE}")


def _open(path: Path, patience_s: float, mode: str = "ro") -> sqlite3.Connection | None:
    if not path.exists():
        return None
    if not path.is_file():  # SQLite would wait for ever on a pipe
        raise InputError(f"{path} is not a file, so it is no tuning log. {ELSEWHERE}")
    # With the separators quoted too, SQLite cannot take the server of a Windows share for a host.
    uri = f"file:{quote(bytes(path.absolute()), safe='')}?mode={mode}"
    log = sqlite3.connect(uri, timeout=patience_s, uri=True)
    try:
        if format_of(log, path):
            return log
    except BaseException as error:
        log.close()
        if mode == "ro" and getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY_ROLLBACK":
            # A run was killed while it committed. SQLite must undo that before anyone can read.
            return _open(path, patience_s, "rw")
        raise
    log.close()
    return None


def _empty_log() -> sqlite3.Connection:
    log = sqlite3.connect(":memory:")
    for migration in MIGRATIONS:
        for statement in migration:
            log.execute(statement)
    return log

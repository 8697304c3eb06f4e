"""Tune one case with the `autotune` command, as a user would."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cases import Case
from benchmarks.peers import Setup


@dataclass(frozen=True)
class Tuning:
    wall_s: float  # of the whole command, its start included
    trials: int
    failed: int


def tune(case: Case, setup: Setup, seconds: float | None, trials: int | None) -> Tuning | None:
    """Returns None if the command fails; it has then said why on standard error."""
    command = [str(Path(sys.executable).with_name("autotune")), "run", str(case.file), "--json"]
    command += [f"--size={name}={size}" for name, size in case.sizes.items()]
    options = {"threads": setup.threads, "db": setup.db, "seconds": seconds, "trials": trials}
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += ["--fastmath"] if setup.fastmath else []
    start = time.perf_counter()
    finished = subprocess.run(command, stdout=subprocess.PIPE)
    wall = time.perf_counter() - start
    if finished.returncode:
        return None
    (result,) = json.loads(finished.stdout)
    return Tuning(wall, result["trials"], result["failed"])

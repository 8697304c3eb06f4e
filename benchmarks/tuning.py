"""Tune one case with the `autotune` command, as a user would."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.cases import ROOT, Case
from benchmarks.peers import Setup


@dataclass(frozen=True)
class Tuning:
    wall_s: float  # of the whole command, its start included
    trials: int
    failed: int
    row: dict[str, Any] = field(default_factory=dict)  # all that the command printed


def tune(
    case: Case,
    setup: Setup,
    seconds: float | None,
    trials: int | None,
    root: Path = ROOT,
    **variables: str,
) -> Tuning | None:
    """With the checkout at `root`. None if it fails; it has then said why on standard error."""
    command = [sys.executable, "-m", "autotune", "run", str(case.file), "--json"]
    command += [f"--size={name}={size}" for name, size in case.sizes.items()]
    options = {"threads": setup.threads, "db": setup.db, "seconds": seconds, "trials": trials}
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += ["--fastmath"] if setup.fastmath else []
    start = time.perf_counter()
    finished = subprocess.run(command, stdout=subprocess.PIPE, cwd=root, env=os.environ | variables)
    wall = time.perf_counter() - start
    if finished.returncode:
        return None
    (result,) = json.loads(finished.stdout)
    return Tuning(wall, result["trials"], result["failed"], result)

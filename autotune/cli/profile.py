"""`autotune profile`."""

import runpy
import sys
import traceback
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from autotune.cli import output
from autotune.profiler.profile import Profile
from space.errors import InputError


def profile_script(
    script: Path, arguments: list[str], seconds: float | None, workers: int | None, json: bool
) -> None:
    """A script that fails still gets its table, but no tuning, and its status is the command's."""
    if not script.is_file():
        raise InputError(f"There is no Python script {script}.")
    if seconds is not None and not 0 < seconds < float("inf"):
        raise InputError(f"--tune must be a number of seconds above 0, not {seconds}.")
    with redirect_stdout(sys.stderr) if json else nullcontext(), Profile() as profile:
        status = _run(script, arguments)
    say, rows = output.note if json else output.say, profile.rows
    say(profile.report(remedy="--tune SECONDS shares that time among the hot kernels."))
    try:
        if seconds and status:
            output.note("The script did not end well, so nothing is tuned.")
        elif seconds and rows:
            output.note(f"\nTuning for {seconds:g} s")
            tuning = profile.tune_together(seconds, workers=workers)
            for row, gain in zip(rows, tuning.rows, strict=True):
                row.update(gain)
            say(f"\n{tuning}")
    except KeyboardInterrupt:
        output.note("Stopped. The finished trials are logged, and a new run continues.")
        raise
    finally:
        if json:
            output.print_json(rows)
    if status:
        sys.exit(status)


def _run(script: Path, arguments: list[str]) -> int:
    """As `python SCRIPT` would. Returns its exit status."""
    argv, sys.argv = sys.argv, [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        runpy.run_path(str(script.absolute()), run_name="__main__")
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        output.note(str(exit.code))
        return 1
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    finally:
        sys.argv = argv
    return 0

"""Runs the tests' random checks on seed after seed, and prints each that fails or hangs.

Usage: python -m benchmarks.fuzz [CHECK ...] [--seconds S] [--first SEED]
"""

import argparse
import io
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout

from benchmarks.scratch import scratch_folder
from tests.fuzz.test_large_kernels import check_large
from tests.fuzz.test_random_kernels import check_compiled, check_stages
from tests.fuzz.test_readers import check_file, check_formula, check_schedule
from tests.random_numpy import check_random_function


def check_numpy(seed: int) -> None:
    check_random_function(seed)


def check_numpy_compiled(seed: int) -> None:
    check_random_function(seed, compiles=True)


CHECKS = {
    check.__name__.removeprefix("check_"): check
    for check in (
        check_stages,
        check_compiled,
        check_large,
        check_formula,
        check_file,
        check_schedule,
        check_numpy,
        check_numpy_compiled,
    )
}
HANG_S = 20


def passes(check: Callable[[int], None], seed: int) -> bool:
    signal.alarm(HANG_S)
    try:
        with redirect_stdout(io.StringIO()) as printed:
            check(seed)
    except (Exception, SystemExit):
        print(f"{check.__name__}({seed}) failed on", printed.getvalue()[-2000:], sep="\n")
        print(traceback.format_exc(limit=-4))
        return False
    finally:
        signal.alarm(0)
    return True


def hung(*_: object) -> None:
    raise SystemExit(f"no result in {HANG_S} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", default=list(CHECKS), help=", ".join(CHECKS))
    parser.add_argument("--seconds", type=float, default=60, help="for each check")
    parser.add_argument("--first", type=int, default=1000, help="seed")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown check {min(unknown)!r}: choose from {', '.join(CHECKS)}")
    signal.signal(signal.SIGALRM, hung)
    warnings.simplefilter("ignore", SyntaxWarning)
    failed = False
    with scratch_folder():
        for name in options.checks:
            results, end = [], time.monotonic() + options.seconds
            while time.monotonic() < end:
                results.append(passes(CHECKS[name], options.first + len(results)))
            print(f"{name}: {len(results)} seeds, {results.count(False)} failed", flush=True)
            failed = failed or not all(results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

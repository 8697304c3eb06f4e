"""Runs the tests' random checks on seed after seed, and prints each that fails or hangs.

Usage: python -m benchmarks.fuzz [CHECK ...] [--examples N | --seconds S] [--first SEED]
"""

import argparse
import io
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import redirect_stdout
from math import inf

from benchmarks.options import positive
from benchmarks.scratch import scratch_folder
from tests.fuzz.test_large_kernels import check_large
from tests.fuzz.test_random_kernels import check_compiled, check_stages
from tests.fuzz.test_readers import check_file, check_formula, check_schedule
from tests.fuzz.test_run_time_sizes import check_ranged
from tests.random_calls import reason
from tests.random_loops import check_loops, check_widened
from tests.random_numpy import check_numpy
from tests.random_sizes import check_loops_sizes, check_numpy_sizes

# A check raises where the product is wrong. These return why an example was refused, if it was.
MAY_REFUSE = (check_loops, check_widened, check_numpy, check_loops_sizes, check_numpy_sizes)
CHECKS = {
    check.__name__.removeprefix("check_"): check
    for check in (
        check_stages,
        check_compiled,
        check_large,
        check_ranged,
        check_formula,
        check_file,
        check_schedule,
        *MAY_REFUSE,
    )
}
HANG_S = 60
REASONS_SHOWN = 8


def soak(name: str, seeds: Iterable[int], seconds: float) -> bool:
    """Prints each failure as it comes, and then the counts. Returns whether all was right."""
    check, start, cpu_start = CHECKS[name], time.monotonic(), time.process_time()
    drawn, wrong, refusals = 0, [], Counter()
    for seed in seeds:
        drawn += 1
        print(f"{name} {seed}", end="\r", file=sys.stderr)  # a crash leaves its seed behind
        signal.alarm(HANG_S)
        try:
            with redirect_stdout(io.StringIO()) as printed:
                outcome = check(seed)
            if outcome and check in MAY_REFUSE:
                refusals[reason(outcome)] += 1
        except (Exception, SystemExit):
            wrong.append(seed)
            print(f"{check.__name__}({seed}) failed", printed.getvalue()[-2000:], sep="\n")
            print(traceback.format_exc(limit=-4), flush=True)
        finally:
            signal.alarm(0)
        if time.monotonic() - start > seconds:
            break
    refused, cost_ms = refusals.total(), 1000 * (time.process_time() - cpu_start) / drawn
    print(
        f"{name}: {drawn} drawn, {drawn - refused - len(wrong)} accepted and right, "
        f"{refused} refused, {len(wrong)} wrong; {cost_ms:.0f} ms of CPU each"
    )
    for words, times in refusals.most_common(REASONS_SHOWN):
        print(f"{times:8} refused: {words} ...")
    if wrong:
        print("  wrong seeds:", *wrong)
    sys.stdout.flush()
    return not wrong


def hung(*_: object) -> None:
    raise SystemExit(f"no result in {HANG_S} s")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", default=list(CHECKS), help=", ".join(CHECKS))
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--examples", type=positive, help="for each check")
    budget.add_argument("--seconds", type=float, default=60, help="for each check")
    parser.add_argument("--first", type=int, default=1000, help="seed")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"unknown check {min(unknown)!r}: choose from {', '.join(CHECKS)}")
    signal.signal(signal.SIGALRM, hung)
    warnings.simplefilter("ignore", SyntaxWarning)
    seeds = range(options.first, options.first + (options.examples or sys.maxsize))
    seconds = inf if options.examples else options.seconds
    with scratch_folder():
        passed = [soak(name, seeds, seconds) for name in options.checks]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

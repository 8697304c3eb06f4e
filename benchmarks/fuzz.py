"""Runs the tests' random checks on seed after seed, and prints each that fails, crashes or hangs.

Usage: python -m benchmarks.fuzz [CHECK ...] [--examples N | --seconds S] [--first SEED]
"""

import argparse
import io
import multiprocessing
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from math import inf
from multiprocessing.connection import Connection
from typing import NamedTuple

from benchmarks.options import positive
from benchmarks.scratch import scratch_folder
from tests.fuzz.test_constants import check_constants
from tests.fuzz.test_large_kernels import check_large
from tests.fuzz.test_python_time_loops import check_python_time_loop
from tests.fuzz.test_random_kernels import check_compiled, check_stages
from tests.fuzz.test_readers import check_file, check_formula, check_schedule
from tests.fuzz.test_rewrites import check_rewritten
from tests.fuzz.test_run_time_sizes import check_ranged
from tests.fuzz.test_stencils import check_time_tiles, check_windows
from tests.random_calls import WAYS
from tests.random_halves import check_halves
from tests.random_loops import check_widened
from tests.random_numpy import check_numpy
from tests.random_programs import check_loops
from tests.random_sizes import check_loops_sizes, check_numpy_sizes

# A check raises where the product is wrong. These return how an example ran.
OF_DECORATORS = (check_loops, check_widened, check_numpy, check_loops_sizes, check_numpy_sizes)
OF_DECORATORS += (check_halves,)
CHECKS = {
    check.__name__.removeprefix("check_"): check
    for check in (
        check_stages,
        check_compiled,
        check_large,
        check_ranged,
        check_constants,
        check_rewritten,
        check_time_tiles,
        check_windows,
        check_python_time_loop,
        check_formula,
        check_file,
        check_schedule,
        *OF_DECORATORS,
    )
}
HANG_S = 60
BATCH = 500  # examples, for each of which there is a new process and a line of counts


class Outcome(NamedTuple):
    seed: int
    way: str = ""
    failure: str = ""
    cpu_s: float = 0.0


def work(name: str, seeds: range, parent: Connection) -> None:
    warnings.simplefilter("ignore", SyntaxWarning)
    for seed in seeds:
        start, way, failure = time.process_time(), "", ""
        try:
            with redirect_stdout(io.StringIO()) as printed:
                returned = CHECKS[name](seed)
            way = returned if CHECKS[name] in OF_DECORATORS else ""
        except (Exception, SystemExit):
            failure = printed.getvalue()[-2000:] + traceback.format_exc(limit=-4)
        parent.send(Outcome(seed, way, failure, time.process_time() - start))


def outcomes(name: str, seeds: range) -> Iterator[Outcome]:
    """The checks run in another process, so that a crash or a hang costs only its own example."""
    context = multiprocessing.get_context("spawn")
    while batch := seeds[:BATCH]:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(name, batch, sender))
        worker.start()
        sender.close()
        try:
            for seed in batch:
                seeds = seeds[1:]
                if not receiver.poll(HANG_S):
                    yield Outcome(seed, failure=f"No result in {HANG_S} s.")
                    break
                yield receiver.recv()
        except EOFError:
            worker.join()
            yield Outcome(seed, failure=f"The process ended with status {worker.exitcode}.")
        finally:
            worker.kill()
            worker.join()


def soak(name: str, seeds: range, seconds: float) -> bool:
    """Prints each failure as it comes, and the counts so far. Returns whether all was right."""
    start, cpu_s, wrong, ways = time.monotonic(), 0.0, [], Counter[str]()
    for drawn, outcome in enumerate(outcomes(name, seeds), 1):
        cpu_s += outcome.cpu_s
        ways[outcome.way] += 1
        if outcome.failure:
            wrong.append(outcome.seed)
            print(f"check_{name}({outcome.seed}) failed\n{outcome.failure}", flush=True)
        is_last = outcome.seed == seeds[-1] or time.monotonic() - start > seconds
        if is_last or drawn % BATCH == 0:
            counts = ", ".join(f"{ways[way]} {way}" for way in WAYS if ways[way])
            print(
                f"{name}: {drawn} drawn, {drawn - len(wrong)} right{counts and f' ({counts})'}, "
                f"{len(wrong)} wrong; {1000 * cpu_s / drawn:.0f} ms of CPU each",
                *["\n  wrong seeds:", *wrong] if wrong else [],
                flush=True,
            )
        if is_last:
            break
    return not wrong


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
    seeds = range(options.first, options.first + (options.examples or 1 << 40))
    seconds = inf if options.examples else options.seconds
    with scratch_folder():
        passed = [soak(name, seeds, seconds) for name in options.checks]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

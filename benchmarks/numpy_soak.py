"""Random NumPy functions against their fused selves: `python -m benchmarks.numpy_soak`."""

import argparse
import itertools
import time

from tests.random_numpy import check_random_function

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--compile", action="store_true", help="run machine code too")
    flags = parser.parse_args()
    end = time.monotonic() + flags.seconds
    seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(flags.first_seed))
    outcomes = [check_random_function(seed, flags.compile) for seed in seeds]
    print(f"{sum(outcomes)} functions agreed, and {outcomes.count(False)} were refused.")

"""Points of the stencil rule's space, with caches so small that it cuts strips and prefetches."""

import os
import random
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune.compiler.target import target_cpu
from space.reference.evaluate import evaluate
from space.rules.spaces import generate_spaces
from space.schedule.holes import Space
from tests.kernels import formula, whole_numbers

POINTS = int(os.environ.get("FUZZ_EXAMPLES", "1"))
STAR = "{0}[z, y + 1, x + 1] + {0}[z + 2, y + 1, x] * 2 - {0}[z + 1, y, x + 2] + {0}[z, y + 2, x]"
PIPELINES = {
    "taps": (
        "R[y, x] = sum(X[y, x + s] * (s + 1) for s in range(5))\n"
        "Y[y, x] = sum(R[y + r, x] * (r - 1) for r in range(5))",
        *("H, W", "H - 4, W - 4"),
    ),
    "diamond": (
        "A[y, x] = edge(X)[y - 1, x] * X[y, x] - edge(X)[y + 1, x + 1] * 3 + y\n"
        "B[y, x] = A[y, x] * 3 - A[y + 1, x + 1] * 2 + A[y + 3, x]\n"
        "Y[y, x] = B[y, x] - B[y + 2, x + 1] * 2 + A[y + 1, x] + B[y + 1, x]",
        *("H, W", "H - 5, W - 2"),
    ),
    "solid": (
        f"T[z, y, x] = {STAR.format('X')}\nY[z, y, x] = {STAR.format('T')}",
        *("D, H, W", "D - 4, H - 4, W - 4"),
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_band_with_sliding_producers_computes_the_formula(name):
    compute, source, result = PIPELINES[name]
    arrays = {"X": f"float32[{source}]"}, {"Y": f"float32[{result}]"}
    rng, tiny = random.Random(name), replace(target_cpu(), l1=1 << 10, l2=8 << 10)
    for number in range(POINTS):
        sizes = {"D": rng.randint(6, 15), "H": rng.randint(20, 90), "W": rng.randint(40, 300)}
        sizes = {size: n for size, n in sizes.items() if size in source}
        workload = formula(compute, *arrays, rng.choice([1, 3]), **sizes)
        space = Space.parse(generate_spaces(workload, tiny)["main"])
        schedule = space.fill([rng.randrange(hole.options) for hole in space.holes])
        assert "slide(" in schedule
        kernel = autotune.define(
            compute, inputs=arrays[0], outputs=arrays[1], threads=3, dynamic=number % 3 == 2
        )
        (x,) = whole_numbers(workload)
        expected = evaluate(workload.program, {"X": x})["Y"]
        np.testing.assert_array_equal(kernel.with_schedule(schedule)(x), expected, schedule)

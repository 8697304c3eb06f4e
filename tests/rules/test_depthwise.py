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

TAPS = "for r in range(3) for s in range(3)"
WINDOWS = {
    "padded": (f"sum(pad(X, 0)[n, y + r - 1, x + s - 1, c] * F[r, s, c] {TAPS})", "H, W"),
    "strided, with an epilogue": (
        f"max(sum(edge(X)[n, 2 * y + r - 1, 2 * x + s, c] * F[r, s, c] {TAPS}) + F[0, 0, c], 0)",
        "H // 2, W // 2",
    ),
    "pooling": (f"max(X[n, y + r, x + s, c] + F[r, s, c] {TAPS})", "H - 2, W - 2"),
}


@pytest.mark.parametrize(("name", "dynamic"), [(name, name == "pooling") for name in WINDOWS])
def test_a_tile_that_spans_both_directions_of_a_window_computes_the_formula(name, dynamic):
    compute, plane = f"Y[n, y, x, c] = {WINDOWS[name][0]}", WINDOWS[name][1]
    inputs = {"X": "float32[2, H, W, C]", "F": "float32[3, 3, C]"}
    outputs = {"Y": f"float32[2, {plane}, C]"}
    workload = formula(compute, inputs, outputs, 2, H=19, W=11, C=35)
    cpu = replace(target_cpu(), features=target_cpu().features | {"avx512bw"})
    space, rng = Space.parse(generate_spaces(workload, cpu)["main"]), random.Random(name)
    assert "y, 4)" in space.guess and "x, 2)" in space.guess
    schedule = space.fill([rng.randrange(hole.options) for hole in space.holes])
    kernel = autotune.define(compute, inputs=inputs, outputs=outputs, threads=2, dynamic=dynamic)
    x, f = whole_numbers(workload)
    expected = evaluate(workload.program, {"X": x, "F": f})["Y"]
    np.testing.assert_array_equal(kernel.with_schedule(schedule)(x, f), expected, schedule)

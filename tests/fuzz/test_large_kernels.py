"""Sums over several long axes, at sizes where the rules block, pack and share among threads."""

import math
import random

import numpy as np
import pytest

import autotune
from autotune.compiler.target import target_cpu
from tests.fuzz.kernels import AWKWARD_NAMES
from tests.kernels import formula
from tests.random_schedules import generated_schedule

# Summed in one chain, 100,000 equal terms are off by about 1e-3. Blocks keep far closer.
DRIFT = 1e-4


def random_extents(rng):
    """Two to four axes, with up to a few million points between them."""
    shares = [rng.random() ** 2 + 0.02 for _ in range(rng.randint(2, 4))]
    points = 10 ** rng.uniform(5, 6.6)
    return [round(points ** (share / sum(shares))) for share in shares]


def check_large(example):
    rng = random.Random(example)
    extents = random_extents(rng)
    names = rng.sample(AWKWARD_NAMES, len(extents))
    axes = range(len(extents))
    free = rng.sample(axes, rng.randrange(len(extents)))
    operands = {"A": rng.sample(axes, len(extents)), "B": rng.sample(axes, rng.randrange(3))}

    def element(name, chosen, words):
        return f"{name}[{', '.join(str(words[axis]) for axis in chosen)}]" if chosen else name

    term = " * ".join(element(name, chosen, names) for name, chosen in operands.items())
    loops = " ".join(f"for {names[a]} in range({extents[a]})" for a in axes if a not in free)
    compute = f"{element('Y', free, names)} = sum({term} {loops}){rng.choice(['', ' * 1.0'])}"
    inputs = {name: element("float32", chosen, extents) for name, chosen in operands.items()}
    outputs, threads = {"Y": element("float32", free, extents)}, rng.choice([1, 2, 3])
    kernel = autotune.define(compute, inputs=inputs, outputs=outputs, threads=threads)
    print(compute, inputs, outputs, f"{threads=}", sep="\n")
    if rng.random() < 0.7:
        workload = formula(compute, inputs, outputs, threads)
        print(schedule := generated_schedule(workload, target_cpu(), rng))
        kernel = kernel.with_schedule(schedule)

    shapes = [[extents[axis] for axis in chosen] for chosen in operands.values()]
    generator = np.random.default_rng(example)
    a, b = (generator.choice(np.float32([-1, 1, 2]), shape) for shape in shapes)
    exact = np.einsum(a, operands["A"], b, operands["B"], free, dtype="float64")
    np.testing.assert_array_equal(kernel(a, b), exact)

    tenths, ones = np.full(shapes[0], 0.1, "float32"), np.ones(shapes[1], "float32")
    terms = math.prod(extents[axis] for axis in axes if axis not in free)
    np.testing.assert_allclose(kernel(tenths, ones), 0.1 * terms, rtol=DRIFT)


@pytest.mark.parametrize("example", range(8))
def test_long_sums_over_several_axes_lose_no_term_and_do_not_drift(example, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    check_large(example)

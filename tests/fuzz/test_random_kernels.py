"""Random kernels, sizes, strides and schedules, against Python loops over NumPy scalars.

FUZZ_EXAMPLES sets how many kernels each test draws, and FUZZ_SEED which ones. To repeat a failure,
call its `check_` function with the seed that Hypothesis prints.
"""

import os
import random

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from space.frontend.definition import Definition
from space.ir.evaluate import evaluate
from space.ir.reference import reference
from tests.fuzz.arrays import random_values
from tests.fuzz.kernels import random_kernel
from tests.fuzz.oracle import run_oracle


def fuzz(examples):
    options = settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", examples)),
        phases=[Phase.generate],  # a smaller seed is not a smaller kernel
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    seeded = seed(int(os.environ.get("FUZZ_SEED", "0")))
    return lambda test: seeded(options(given(example=st.integers(0, 2**48))(test)))


@fuzz(examples=150)
def test_stages_mean_what_numpy_scalars_compute(example):
    check_stages(example)


def check_stages(example):
    kernel = random_kernel(random.Random(example))
    print(kernel)
    inputs = random_inputs(kernel, example)
    program, expected = program_of(kernel), run_oracle(kernel, inputs)
    results = evaluate(program, inputs)
    for name, bounds in reference(program, inputs, exact=example % 2 == 0).items():
        assert_agrees(kernel, name, results[name], expected[name])
        assert bounds.mismatch(results[name]) is None


def program_of(kernel):
    parts = kernel.compute, kernel.inputs, kernel.outputs, kernel.intermediates
    return Definition.parse(*parts).program(kernel.sizes)


def random_inputs(kernel, example):
    generator = np.random.default_rng(example)
    return {name: random_values(generator, *kernel.declared[name]) for name in kernel.inputs}


def assert_agrees(kernel, name, actual, expected):
    actual, known = np.asarray(actual), ~expected.mask
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if name in kernel.ulps:
        info, ulps = np.finfo(actual.dtype), kernel.ulps[name]
        limits = {"rtol": ulps * info.eps, "atol": ulps * info.smallest_subnormal}
        np.testing.assert_allclose(actual[known], expected.data[known], **limits, err_msg=name)
    else:
        np.testing.assert_array_equal(actual[known], expected.data[known], err_msg=name)

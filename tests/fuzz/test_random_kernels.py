"""Random kernels, sizes, strides and schedules, against Python loops over NumPy scalars.

FUZZ_EXAMPLES sets how many kernels each test draws, and FUZZ_SEED which ones. To repeat a failure,
call its `check_` function with the seed that Hypothesis prints.
"""

import os
import random

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import autotune
from autotune.compiler.target import target_cpu
from space.frontend.formula.definition import Definition
from space.ir.program import Workload
from space.reference.evaluate import evaluate
from space.reference.reference import reference
from tests.fuzz.arrays import Layout, random_values
from tests.fuzz.kernels import random_kernel, with_halves
from tests.fuzz.oracle import run_oracle
from tests.random_schedules import generated_schedule, random_schedule, schedule_in_parts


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


@fuzz(examples=120)
def test_stages_mean_what_numpy_scalars_compute(example):
    check_stages(example)


@fuzz(examples=50)
def test_compiled_kernels_do_too_under_any_schedule_and_strides(example):
    check_compiled(example)


def check_compiled(example):
    rng = random.Random(example)
    kernel = with_halves(random_kernel(rng), example)
    print(kernel)
    program, threads = program_of(kernel), rng.choice([1, 1, 2, 3])
    layouts = {
        name: Layout(rng, *kernel.declared[name], may_broadcast=name not in kernel.outputs)
        for name in program.arguments
    }
    strides = {name: layout.strides for name, layout in layouts.items()}
    schedule = draw_schedule(rng, Workload(program, kernel.sizes, strides, threads))
    print(f"{strides=} {threads=}", schedule, sep="\n")
    compiled = autotune.define(
        kernel.compute,
        inputs=kernel.inputs,
        outputs=kernel.outputs,
        intermediates=kernel.intermediates,
        sizes=kernel.sizes,
        threads=threads,
    )
    if schedule is not None:
        compiled = compiled.with_schedule(schedule)

    inputs, results = call(compiled, kernel, layouts, random_inputs(kernel, example))
    for name, expected in run_oracle(kernel, inputs).items():
        assert_agrees(kernel, name, results[name], expected)

    # With values that round, the tuner's checker must still pass this right kernel.
    noise = np.random.default_rng(example).standard_normal
    noisy = {n: noise(x.shape) if x.dtype.kind in "fV" else x for n, x in inputs.items()}
    inputs, results = call(compiled, kernel, layouts, noisy)
    for name, bounds in reference(program, inputs).items():
        assert bounds.mismatch(results[name]) is None


def draw_schedule(rng, workload):
    """Random steps or parts, a point of a generated space, or None for the default."""
    kind = rng.choice(["steps", "steps", "space", "space", "default"])
    if len(workload.program.stages) > 1 and rng.random() < 0.3:
        return schedule_in_parts(workload, target_cpu(), rng)
    if kind == "steps":
        return random_schedule(workload, rng)
    return generated_schedule(workload, target_cpu(), rng) if kind == "space" else None


def call(compiled, kernel, layouts, values):
    """The inputs as the layouts held them, and the outputs. Nothing else may have changed."""
    for name, layout in layouts.items():
        layout.fill(values.get(name))
    inputs = {name: layouts[name].array.copy() for name in kernel.inputs}
    before = {name: layout.buffer.copy() for name, layout in layouts.items()}
    arrays = [layouts[name].array for name in kernel.inputs]
    out = tuple(layouts[name].array for name in kernel.outputs)
    compiled(*arrays, out=out if len(out) > 1 else out[0])
    for name, layout in layouts.items():
        if name in kernel.outputs:
            assert layout.is_clean_outside(), f"bytes around {name} were written"
        else:
            assert (layout.buffer == before[name]).all(), f"the input {name} was written"
    return inputs, dict(zip(kernel.outputs, out, strict=True))


def check_stages(example):
    kernel = with_halves(random_kernel(random.Random(example)), example)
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
        type = "float32" if actual.dtype.kind == "V" else actual.dtype  # NumPy finds no NaN in one
        sides = (each[known].astype(type) for each in (actual, expected.data))
        np.testing.assert_array_equal(*sides, err_msg=name)

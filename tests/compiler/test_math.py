from functools import cache

import numpy as np
import pytest

from autotune.compiler.target import host_cpu, target_cpu
from benchmarks.math_accuracy import float32_patterns, random_inputs, true_values, ulp_errors
from space.ir.expr import BINARY_MATH, MATH
from tests.compiler.single_operation import (
    ARM,
    RUNNABLE_CPUS,
    assembly,
    compile_operation,
    operation,
)

each_function = pytest.mark.parametrize("name", MATH)
each_type = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_cpu = pytest.mark.parametrize("cpu", [*RUNNABLE_CPUS, ARM], ids=lambda cpu: cpu.name)


def math_operation(name, dtype):
    return operation(name, dtype, *[dtype] * (2 if name in BINARY_MATH else 1))


@cache
def compiled(name, dtype, cpu, lanes=4):
    return compile_operation(math_operation(name, dtype), lanes, cpu)


def edges(name, dtype):
    """Special values, the places where a method or a result changes kind, and their neighbours."""
    info = np.finfo(dtype)
    extremes = np.array([info.smallest_subnormal, info.smallest_normal, info.max], np.float64)
    sizes = [0, 0.5, 0.5**0.5, 1, 2, 3, 4, 6, 10, 20, 120, 800, np.inf, np.nan, *extremes]
    sizes += [*abs(np.log(extremes)), *[2**n for n in (10, 17, 20, 23, 24, 30, 52, 53)]]
    x = np.array(sizes, dtype)
    with np.errstate(over="ignore"):
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    # The low bits of a NaN pass through the code that builds a power of two.
    nan_bits = np.array(np.nan, dtype).view(f"u{x.itemsize}")
    nans = (nan_bits + np.arange(0, 4096, 127, nan_bits.dtype)).view(dtype)
    x = np.concatenate([x, nans, -x, -nans])
    return [grid.ravel() for grid in np.meshgrid(x, x)] if name in BINARY_MATH else [x]


@cache
def cases(name, dtype):
    chunks = [edges(name, dtype), *random_inputs(name, dtype, 20_000)]
    if dtype == "float32" and name not in BINARY_MATH:
        chunks += float32_patterns(65_521)
    inputs = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
    return inputs, true_values(name, inputs)


@each_cpu
@each_type
@each_function
def test_a_function_is_within_4_ulp_and_right_at_special_values(name, dtype, cpu):
    inputs, true = cases(name, dtype)
    errors = ulp_errors(compiled(name, dtype, cpu)(*inputs), true)
    assert errors.max() <= 4, [x[errors.argmax()] for x in inputs]


@each_type
@each_function
def test_a_result_depends_neither_on_its_neighbours_nor_on_the_lane_count(name, dtype):
    inputs, _ = cases(name, dtype)
    order = np.random.default_rng(0).permutation(len(inputs[0]))
    alone = compiled(name, dtype, host_cpu(), lanes=1)(*inputs)
    together = compiled(name, dtype, host_cpu(), lanes=8)(*[x[order] for x in inputs])
    np.testing.assert_array_equal(together, alone[order])


@each_type
def test_exp_has_the_same_bits_with_and_without_a_large_neighbour(dtype):
    (x,), _ = cases("exp", dtype)
    x = np.concatenate([np.sort(x), x, np.linspace(-800, 400, 1 << 16, dtype=dtype)])
    alone = compiled("exp", dtype, host_cpu(), lanes=1)(x)
    np.testing.assert_array_equal(compiled("exp", dtype, host_cpu(), lanes=32)(x), alone)


@each_cpu
@each_type
def test_limits_and_well_known_values_are_exact(dtype, cpu):
    def values(name, *inputs):
        return compiled(name, dtype, cpu)(*np.array(inputs, dtype)).tolist()

    assert values("exp", [0, -np.inf, -1000, 1000]) == [1, 0, 0, np.inf]
    assert values("log", [1, 0, -0.0]) == [0, -np.inf, -np.inf]
    assert values("log2", [0.125, 1, 1024]) == [-3, 0, 10]
    assert values("log10", [1, 1000, 1e10]) == [0, 3, 10]
    assert values("exp2", [-3, 0, 100]) == [0.125, 1, 2**100]
    assert values("cos", [0]) == [1]
    assert values("pow", [2, -3, 9, 10, 0], [10, 3, 0.5, 7, 0]) == [1024, -27, 3, 1e7, 1]
    for name in ("tanh", "erf"):
        assert values(name, [0, 30, np.inf, -30, -np.inf]) == [0, 1, 1, -1, -1]


@each_cpu
@each_type
@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_a_bounded_function_never_exceeds_one(name, dtype, cpu):
    x = np.linspace(-20, 20, 200_001, dtype=dtype)
    assert abs(compiled(name, dtype, cpu)(x)).max() <= 1


@pytest.mark.parametrize(("cpu", "bits"), [("skylake-avx512", 512), ("neoverse-n1", 128)])
@each_type
@pytest.mark.parametrize(
    "name", ["exp", "log", "tanh", "erf", "erfc", "sin", "cos", "pow", "atan2"]
)
def test_other_targets_get_vector_code(name, dtype, cpu, bits):
    lanes = bits // np.finfo(dtype).bits
    listing = assembly(math_operation(name, dtype), lanes, target_cpu(cpu))
    calls_libm = name in ("sin", "cos") or (name, dtype) == ("pow", "float64")
    assert ("\tcall" in listing or "\tbl\t" in listing) == calls_libm
    if (name, dtype) != ("pow", "float64"):
        assert ("zmm" if bits == 512 else "fmla") in listing


def test_the_error_measure_counts_ulps_and_rejects_wrong_special_values():
    actual = np.float32([1 + 2**-22, 2**-148, 0.0, np.nan, 1, np.inf, np.inf, np.nan])
    true = np.float64([1, 2**-149, -0.0, 1, np.nan, 1e38, 1e39, np.nan])
    assert ulp_errors(actual, true).tolist() == [2, 1, np.inf, np.inf, np.inf, np.inf, 0, 0]

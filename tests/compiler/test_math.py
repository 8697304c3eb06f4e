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
    together = compiled(name, dtype, host_cpu(), lanes=16)(*[x[order] for x in inputs])
    np.testing.assert_array_equal(together, alone[order])


@each_type
@pytest.mark.parametrize("name", ["log", "log10", "pow"])
def test_a_logarithm_has_the_same_bits_with_and_without_an_unusual_neighbour(name, dtype):
    inputs, _ = cases(name, dtype)
    inputs = [np.concatenate([x, x[np.argsort(inputs[0])]]) for x in inputs]
    alone, together = (compiled(name, dtype, ARM, lanes)(*inputs) for lanes in (1, 8))
    np.testing.assert_array_equal(together, alone)


@each_cpu
@each_type
def test_a_power_or_logarithm_that_is_a_float_is_exact(dtype, cpu):
    info = np.finfo(dtype)
    cases = [(x, y, x**y) for x in range(2, 400) for y in range(54) if x**y < 2 << info.nmant]
    x, y, powers = np.array(cases, dtype).T
    np.testing.assert_array_equal(compiled("pow", dtype, cpu)(x, y), powers)
    np.testing.assert_array_equal(compiled("pow", dtype, cpu)(x * x, y / 2), powers)
    whole = list(range(-37, 39) if dtype == "float32" else range(-307, 309))
    assert (
        compiled("log10", dtype, cpu)(np.array([f"1e{n}" for n in whole], dtype)).tolist() == whole
    )


@each_cpu
@each_type
def test_a_huge_exponent_does_not_magnify_the_error_of_a_power(dtype, cpu):
    rng = np.random.default_rng(0)
    x, most = rng.uniform(0.69, 1.45, 50_000), np.log(np.finfo(dtype).max)
    inputs = np.array([x, rng.uniform(-most, most, len(x)) / np.log(x)], dtype)
    errors = ulp_errors(compiled("pow", dtype, cpu)(*inputs), true_values("pow", inputs))
    assert errors.max() <= 2


@each_type
@pytest.mark.parametrize(("name", "function"), [("mod", np.mod), ("floordiv", np.floor_divide)])
def test_a_remainder_is_exact_next_to_a_multiple_of_the_divisor(name, function, dtype):
    rng = np.random.default_rng(0)
    y = np.ldexp(rng.uniform(-2, 2, 20_000), rng.integers(-140, 60, 20_000)).astype(dtype)
    x = y * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 3, len(y))).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(-x, np.inf)])
    x, y = (
        np.concatenate(pair) for pair in zip((x, np.tile(y, 3)), edges("pow", dtype), strict=True)
    )
    with np.errstate(all="ignore"):
        expected = function(x, y)
    actual = compile_operation(operation(name, dtype, dtype, dtype), 8, host_cpu())(x, y)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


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
@each_function
def test_other_targets_get_vector_code(name, dtype, cpu, bits):
    lanes = bits // np.finfo(dtype).bits
    listing = assembly(math_operation(name, dtype), lanes, target_cpu(cpu))
    calls_libm = name in ("sin", "cos", "tan")  # for a huge argument
    assert ("\tcall" in listing or "\tbl\t" in listing) == calls_libm
    assert ("zmm" if bits == 512 else "fmla") in listing


def test_the_error_measure_counts_ulps_and_rejects_wrong_special_values():
    actual = np.float32([1 + 2**-22, 2**-148, 0.0, np.nan, 1, np.inf, np.inf, np.nan])
    true = np.float64([1, 2**-149, -0.0, 1, np.nan, 1e38, 1e39, np.nan])
    assert ulp_errors(actual, true).tolist() == [2, 1, np.inf, np.inf, np.inf, np.inf, 0, 0]

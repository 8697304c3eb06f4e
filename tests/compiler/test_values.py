"""Values that compilers get wrong, under the default schedule and under random ones."""

import random
from dataclasses import replace
from itertools import product
from math import inf, nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from autotune.compiler.compile import compile_object
from autotune.compiler.listings import listing
from autotune.compiler.target import target_cpu
from space.errors import InputError
from space.rules.spaces import default_schedule
from tests.kernels import config, formula, run, whole_numbers
from tests.random_schedules import generated_schedule, random_schedule


def assert_always(workload, inputs, expected, draws=2):
    rng, cpu = random.Random(0), target_cpu()
    schedules = ["", default_schedule(workload, cpu)]
    schedules += [generated_schedule(workload, cpu, rng) for _ in range(draws)]
    schedules += [random_schedule(workload, rng) for _ in range(draws)]
    for schedule in schedules:
        assert_array_equal(run(workload, schedule, *inputs), expected, err_msg=schedule)


def rows(op, array):
    types = {"X": f"{array.dtype}[M, N]"}, {"Y": f"{array.dtype}[M]"}
    sizes = dict(zip("MN", array.shape, strict=True))
    return formula(f"Y[i] = {op}(X[i, j] for j in range(N))", *types, **sizes)


def mapped(expression, result=None, **arrays):
    first = next(iter(arrays.values()))
    inputs = {name: f"{array.dtype}[N]" for name, array in arrays.items()}
    outputs = {"Y": f"{result or first.dtype}[N]"}
    return formula(f"Y[i] = {expression}", inputs, outputs, N=len(first)), list(arrays.values())


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 3, 5), (13, 17, 31), (7, 67, 3), (33, 9, 65)])
def test_random_schedules_of_a_product_equal_numpy(shape, dtype):
    workload = config("gemm", threads=2, dtype=dtype, **dict(zip("MNK", shape, strict=True)))
    a, b = whole_numbers(workload)
    rng = random.Random(f"{shape}{dtype}")
    for _ in range(6):
        schedule = random_schedule(workload, rng)
        assert_array_equal(run(workload, schedule, a, b), a @ b, err_msg=schedule)


@pytest.mark.parametrize(
    "schedule",
    [
        "no, ni = split(n, 2)\na, b = split(ni, 4)",
        "no, ni = split(n, 8)\na, b = split(ni, 16)\nvectorize(b)",
        "no, ni = split(n, 8)\na, b = split(ni, 16)\ncache_write(C, at=no)\nvectorize(b)",
    ],
)
def test_v1_a_tile_split_by_more_than_its_size(schedule):
    workload = config("gemm", dtype="int32", M=13, N=17, K=31)
    a, b = whole_numbers(workload)
    assert_array_equal(run(workload, schedule, a, b), a @ b)


def test_v2_a_convolution_with_a_filter_of_one_element():
    workload = formula(
        "Y[o, y, x] = sum(X[c, y + r, x + s] * F[o, c, r, s]"
        " for c in range(C) for r in range(R) for s in range(R))",
        {"X": "float32[C, H, H]", "F": "float32[O, C, R, R]"},
        {"Y": "float32[O, H - R + 1, H - R + 1]"},
        **{"C": 3, "H": 5, "O": 2, "R": 1},
    )
    x, f = whole_numbers(workload)
    assert_always(workload, [x, f], np.einsum("cyx,oc->oyx", x, f[:, :, 0, 0]))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 0), (0, 5, 4), (3, 0, 4)])
def test_v2_v3_tiny_and_empty_products(shape):
    workload = config("gemm", **dict(zip("MNK", shape, strict=True)))
    a, b = whole_numbers(workload)
    assert_always(workload, [a, b], a @ b, draws=5)


def test_v3_the_greatest_of_nothing_is_an_error():
    with pytest.raises(InputError, match="empty"):
        rows("max", np.zeros((3, 0), np.float32))


def test_v4_an_idle_lane_never_shows():
    values = np.random.default_rng(0).integers(1, 100, (3, 19))
    negative, positive = (-values).astype(np.int8), values.astype(np.uint8)
    assert_always(rows("max", negative), [negative], negative.max(1))
    assert_always(rows("min", positive), [positive], positive.min(1))


def test_v5_max_passes_nan_on():
    x = np.random.default_rng(0).random((37, 37), np.float32)
    np.fill_diagonal(x, nan)
    assert_always(rows("max", x), [x], np.full(37, nan))
    x[:] = -inf
    assert_always(rows("max", x), [x], np.full(37, -inf))
    a, b = np.float32([nan, 1] * 9), np.float32([1, nan] * 9)
    assert_always(*mapped("max(A[i], B[i])", A=a, B=b), np.full(18, nan))


@pytest.mark.parametrize(
    ("term", "meaning"),
    [
        ("A[m, k] + B[k, n]", np.add),
        ("abs(A[m, k] - B[k, n])", lambda a, b: abs(a - b)),
        ("A[m, k] * B[k, n]", np.multiply),
        ("min(A[m, k], B[k, n])", np.minimum),
    ],
)
def test_v5_a_product_by_max_keeps_every_nan_though_its_inputs_are_tested_once(term, meaning):
    types = {"A": "float32[37, 9]", "B": "float32[9, 41]"}, {"C": "float32[37, 41]"}
    workload = formula(f"C[m, n] = max({term} for k in range(9))", *types, threads=2)
    cpu = target_cpu()
    schedule = (
        "no, ni = split(n, 16)\ncache_read(B)\ncache_write(C, at=no)\nvectorize(ni)\nparallel(m)"
    )
    assert ("ordered_max" in listing(workload, schedule, cpu, "hoist_nan_tests")) == cpu.x86
    code = compile_object(workload, schedule, cpu)
    for left, right in product([1, 0, inf, -inf, nan], repeat=2):
        a, b = whole_numbers(workload)
        a[36, 8], b[8, 40] = left, right
        with np.errstate(invalid="ignore"):
            expected = meaning(a[:, :, None], b).max(1)
        assert_array_equal(run(workload, schedule, a, b, code=code), expected)


def test_v6_bytes_wrap_before_they_are_widened():
    x = np.full(33, 200, np.uint8)
    assert_always(*mapped("int16(X[i] + X[i])", "int16", X=x), np.full(33, 144))


def test_v7_byte_products_never_saturate():
    inputs = [np.full((5, 67), 255, np.uint8), np.full((67, 7), -128, np.int8)]
    assert_always(config("gemm_int8", M=5, N=7, K=67), inputs, np.full((5, 7), -2186880), draws=4)


def test_v8_division_rounds_down():
    x = np.arange(7, dtype=np.float32)
    assert_always(*mapped("X[(i - 3) % N]", X=x), np.roll(x, 3))
    a, b = np.full(9, -7, np.int32), np.full(9, 2, np.int32)
    assert_always(*mapped("A[i] // B[i]", A=a, B=b), np.full(9, -4))
    assert_always(*mapped("A[i] % B[i]", A=a, B=b), np.full(9, 1))


def test_v9_division_never_traps():
    a, b = np.int32([5, -(2**31)] * 5), np.int32([0, -1] * 5)
    assert_always(*mapped("A[i] // B[i]", A=a, B=b), [0, -(2**31)] * 5)


def test_v10_a_sigmoid_at_its_ends():
    x = np.float32([-200, 200, -inf, inf, nan])
    assert_always(*mapped("1 / (1 + exp(-X[i]))", X=x), [0, 1, 0, 1, nan])


def test_v11_a_padded_maximum_shows_no_zero():
    workload = formula(
        "Y[y, x] = max(pad(X, -inf)[y + r - 1, x + s - 1] for r in range(3) for s in range(3))",
        {"X": "float32[5, 7]"},
        {"Y": "float32[5, 7]"},
    )
    x = -1 - np.random.default_rng(0).random((5, 7), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, constant_values=-inf), (3, 3))
    assert_always(workload, [x], windows.max((2, 3)), draws=4)


@pytest.mark.parametrize("threads", [1, 2])
def test_v12_a_long_sum_does_not_stall(threads):
    workload, cpu, rng = config("total", threads, N=2**25), target_cpu(), random.Random(0)
    ones = np.ones(2**25, np.float32)
    drawn = [generated_schedule(workload, cpu, rng) for _ in range(6)]
    for schedule in [default_schedule(workload, cpu), *drawn]:
        assert run(workload, schedule, ones) == 2**25, schedule


@pytest.mark.parametrize("finish", ["", " * 1.5"])
@pytest.mark.parametrize(("height", "width"), [(2048, 2048), (1, 2**23), (2**21, 3)])
def test_a_long_sum_for_each_channel_does_not_drift(height, width, finish):
    workload = formula(
        f"Y[c] = sum(X[h, w, c] for h in range(H) for w in range(W)){finish}",
        {"X": "float32[H, W, 8]"},
        {"Y": "float32[8]"},
        **{"H": height, "W": width},
    )
    workload = replace(workload, strides={"X": (0, 0, 1), "Y": (1,)})
    got = run(workload, default_schedule(workload, target_cpu()), np.full(8, 0.1, np.float32))
    np.testing.assert_allclose(got, 0.1 * height * width * (1.5 if finish else 1), rtol=2e-4)


def test_an_index_may_have_any_name_that_the_compiler_uses():
    workload = formula(
        "C[vec, words] = sum(int32(A[vec, lane]) * int32(B[lane, words]) for lane in range(8))",
        {"A": "int8[4, 8]", "B": "int8[8, 21]"},
        {"C": "int32[4, 21]"},
    )
    a, b = whole_numbers(workload)
    assert_always(workload, [a, b], a.astype(np.int32) @ b)
    written = "reorder(words, vec)\ncache_write(C)\nunroll(vec)\nvectorize(lane)"
    assert_array_equal(run(workload, written, a, b), a.astype(np.int32) @ b)


def test_reads_keep_their_numbers_when_one_is_copied():
    square = "float32[9, 9]"
    workload = formula(
        "G[i, j] = sum(A[i, k] * A[j, k] for k in range(9))", {"A": square}, {"G": square}
    )
    (a,) = whole_numbers(workload)
    schedule = "cache_read(A, at=i, read=0)\ncache_read(A, read=1)\nvectorize(j)"
    assert_array_equal(run(workload, schedule, a), a @ a.T)


def test_a_written_sum_gets_the_order_that_it_asks_for():
    assert run(config("total", N=2**25), "", np.ones(2**25, np.float32)) == 2**24


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparing_the_divider_changes_no_bit(dtype):
    rng, bits = np.random.default_rng(0), np.dtype(dtype).itemsize * 8
    anything = rng.integers(0, 2**bits, 4096, f"uint{bits}").view(dtype)
    with np.errstate(all="ignore"):
        anything = anything + 0  # no signalling NaN
        ordinary = (rng.standard_normal(1 << 16) * rng.integers(0, 9, 1 << 16)).astype(dtype)
        x = np.concatenate([ordinary, np.sort(anything), np.array([inf, -inf] * 32, dtype)])
        odd = [3, 7, 0.1, np.nextafter(x.dtype.type(2), 0), 1e7, 1e-7, -3, 0, inf, nan, 1e-40, 1e38]
        d = np.array([*odd, *rng.random(20)], dtype)
        types = {"X": f"{dtype}[N]", "D": f"{dtype}[M]"}, {"Y": f"{dtype}[M, N]"}
        workload = formula("Y[j, i] = X[i] / D[j]", *types, M=len(d), N=len(x))
        got = run(workload, "vectorize(i)\nspare_divider(Y)", x, d)
        expected = x / d[:, None]
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("divisor", [3, 7, 255, 2**18 - 1])
def test_dividing_by_an_odd_constant_changes_no_bit(dtype, divisor):
    rng, bits = np.random.default_rng(divisor), np.dtype(dtype).itemsize * 8
    anything = rng.integers(0, 2**bits, 1 << 18, f"uint{bits}")
    tiny = anything[: 1 << 16] >> rng.integers(4, bits, 1 << 16, f"uint{bits}")
    largest = np.finfo(dtype).max
    special = np.array([0, -0.0, inf, -inf, nan, largest, -largest, 1], dtype)
    x = np.concatenate([special, anything.view(dtype), tiny.view(dtype), -tiny.view(dtype)])
    got = run(*mapped(f"X[i] / {divisor}", X=x)[:1], "vectorize(i)", x)
    with np.errstate(all="ignore"):
        expected = x / divisor
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_v13_a_read_past_the_end_is_refused():
    with pytest.raises(InputError, match=r"X\[i \+ 1\]"):
        mapped("X[i + 1]", X=np.zeros(5, np.float32))


def test_the_longest_part_compiles_and_a_longer_one_is_refused():
    def chain(count):
        lines = "\n".join(f"T{n + 1}[i] = T{n}[i] + 1" for n in range(count))
        return formula(lines, {"T0": "int32[3]"}, {f"T{count}": "int32[3]"})

    assert_array_equal(run(chain(200), "", np.zeros(3, np.int32)), [200] * 3)
    with pytest.raises(InputError, match="at most 200 stages"):
        run(chain(201), "", np.zeros(3, np.int32))

"""The conversions of half floats, with the CPU's instructions and without them."""

import numpy as np
import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.listings import listing
from autotune.compiler.target import target_cpu
from autotune.runtime.symbols import undefined_symbols
from space.errors import ScheduleError
from space.rules.spaces import default_schedule
from tests.compiler.single_operation import RUNNABLE_CPUS, compile_operation, operation
from tests.halves import HALVES, each_half
from tests.kernels import config, formula, run, under_linux, whole_numbers

each_cpu = pytest.mark.parametrize("cpu", RUNNABLE_CPUS, ids=lambda cpu: cpu.name)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half)


def assert_cast_is_numpys(x, target, cpu, lanes=8):
    found = compile_operation(operation("cast", target, x.dtype.name), lanes, cpu)(x)
    found, wanted = (each.astype(np.float64) for each in (found, x.astype(target)))
    np.testing.assert_array_equal(found, wanted)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()


@each_half
@each_cpu
def test_every_half_float_widens_exactly(half, cpu):
    for target in ("float32", "float64", "bool", *HALVES):
        assert_cast_is_numpys(every(half), target, cpu)


@each_half
@each_cpu
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_a_float_is_rounded_once_on_either_side_of_every_tie(half, cpu, source):
    values = every(half).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    ends = np.concatenate([[2 * finite[0] - finite[1]], finite, [2 * finite[-1] - finite[-2]]])
    ties = ((ends[1:] + ends[:-1]) / 2).astype(source)
    beside = [np.nextafter(ties, np.array(side, source)) for side in (-np.inf, np.inf)]
    info = np.finfo(source)
    far = np.array([info.max, info.min, info.tiny, -info.smallest_subnormal], source)
    nans = np.array([0x7F80_0001, 0xFFFF_FFFF], np.uint32).view(np.float32)
    x = np.concatenate([values, ties, *beside, far, nans], dtype=source)
    for lanes in (1, 16):
        assert_cast_is_numpys(x, half, cpu, lanes)


@each_half
def test_an_integer_is_rounded_once(half):
    for source in ("int8", "uint16", "int32", "int64"):
        x = np.array([0, -1, 127, 257, 2049, 2051, 65519, 65520, 2**24 + 2**16 + 1]).astype(source)
        assert_cast_is_numpys(x, half, RUNNABLE_CPUS[0])


@pytest.mark.parametrize(
    "name", ["x86-64", "sandybridge", "haswell", "graniterapids", "cortex-a53"]
)
def test_no_cpu_needs_a_runtime_library(name):
    total = " + ".join(
        f"{half}(D[i]) + {half}(F[i]) * {half}(L[i]) - {half}(H[i])" for half in HALVES
    )
    inputs = {"H": "float16[N]", "F": "float32[N]", "D": "float64[N]", "L": "int64[N]"}
    outputs = {"Y": f"{HALVES[-1]}[N]", "Z": "float16[N]", "W": "float64[N]"}
    lines = f"Y[i] = {total}\nZ[i] = max(-H[i], 0) / H[i] + int8(L[i])\nW[i] = H[i]"
    workload, cpu = formula(lines, inputs, outputs, N=37), under_linux(name)
    for schedule in ("", default_schedule(workload, cpu)):
        assert not undefined_symbols(compile_object(workload, schedule, cpu), cpu)


@pytest.mark.parametrize(
    ("name", "instructions"),
    [("haswell", ["vcvtph2ps", "vcvtps2ph"]), ("neoverse-n1", ["fcvtl", "fcvtn"])],
)
def test_float16_is_converted_by_the_cpu(name, instructions):
    workload = formula("Y[i] = X[i] * 3 + 1", {"X": "float16[N]"}, {"Y": "float16[N]"}, N=64)
    cpu = under_linux(name)
    text = listing(workload, default_schedule(workload, cpu), cpu, "asm")
    assert all(each in text for each in instructions)


@each_half
def test_a_product_widens_its_operands_as_it_copies_them(half):
    workload = config("gemm", dtype=half, M=70, N=130, K=150)
    schedule = default_schedule(workload, target_cpu())
    assert "type=float32" in schedule
    a, b = whole_numbers(workload)
    wanted = (a.astype(np.float32) @ b.astype(np.float32)).astype(half)
    np.testing.assert_array_equal(run(workload, schedule, a, b), wanted)
    with pytest.raises(ScheduleError, match=f"float64 is not float32, which holds every {half}"):
        run(workload, "cache_read(A, type=float64)", a, b)


@pytest.mark.parametrize("term", ["W[i, k] * X[k]", "X[k] * W[k, i]"])
def test_a_large_matrix_that_is_read_once_is_prefetched(term):
    inputs, cpu = {"W": "float16[N, N]", "X": "float32[N]"}, under_linux("haswell")
    for size in (64, 4096):
        workload = formula(
            f"Y[i] = sum({term} for k in range(N))", inputs, {"Y": "float32[N]"}, N=size
        )
        assert ("prefetch(W" in default_schedule(workload, cpu)) == (size == 4096)

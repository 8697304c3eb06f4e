"""One compile serves a range of sizes. `tests/fuzz` tries random kernels; these are chosen ones."""

import random

import numpy as np
import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.pipeline import loop_nests
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.errors import Error
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import MOST, ranged
from space.gpu import Gpu
from space.ir.loops import For, statements
from space.ir.printer import format_function
from space.ir.program import Workload
from space.rules.spaces import default_schedule
from tests.fuzz.test_run_time_sizes import check_call

CPU = target_cpu()
ANY = (0, MOST)
PRODUCT = "C[m, n] = sum(A[m, k] * B[k, n] for k in range(K))"
MATRICES = {"A": "float32[M, K]", "B": "float32[K, N]"}, {"C": "float32[M, N]"}
VECTORS = {"X": "float32[N]"}, {"Y": "float32[N]"}


def over_ranges(compute, inputs, outputs, sizes, ranges=None, strides=None, threads=1, **options):
    definition = Definition.parse(compute, inputs, outputs)
    exact = Workload(definition.program(sizes), sizes, strides or {}, threads)
    return definition, ranged(definition, exact, ranges or dict.fromkeys(sizes, ANY), **options)


def compiled(workload, schedule=None):
    schedule = default_schedule(workload, CPU) if schedule is None else schedule
    return load_object(compile_object(workload, schedule, CPU))


def assert_right_at(definition, workload, calls, schedule=None):
    code = compiled(workload, schedule)
    for values in calls:
        sizes = dict(zip(definition.size_names, values, strict=True))
        assert workload.admits(sizes)
        check_call(definition, workload, code, sizes, random.Random(0))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_product_is_right_at_every_edge_of_its_tiles(threads):
    sizes = {"M": 40, "K": 40, "N": 40}
    definition, workload = over_ranges(PRODUCT, *MATRICES, sizes, threads=threads)
    calls = [(n % 14, n % 5, n) for n in range(50)] + [(7, 300, 290)]
    assert_right_at(definition, workload, calls)


@pytest.mark.parametrize(
    ("compute", "inputs", "outputs", "calls"),
    [
        ("Y[i] = X[N - 1 - i] / sqrt(N)", *VECTORS, [(9,), (0,), (1,), (45,)]),
        ("Y[i] = X[(i + 1) % N] - X[(i - 1) % N]", *VECTORS, [(9,), (1,), (2,), (77,)]),
        ("Y[i] = edge(X)[i + 2] + pad(X, 1)[i - 1]", *VECTORS, [(9,), (1,), (2,), (77,)]),
        ("X[i] = X[N - 1 - i]", VECTORS[0], VECTORS[0], [(9,), (0,), (64,)]),
        (
            "Y[i, j] = X[i * W + j]",
            {"X": "int16[H * W]"},
            {"Y": "int16[H, W]"},
            [(3, 5), (0, 2), (7, 41)],
        ),
        (
            "Y[i] = sum(X[i + r] * F[r] for r in range(R))",
            {"X": "float32[N]", "F": "float32[R]"},
            {"Y": "float32[N - R + 1]"},
            [(9, 3), (4, 5), (3, 0), (90, 17)],
        ),
        (
            "for t in range(T):\n    X[i] = X[i] + pad(X, 0)[i - 1] + t",
            {"X": "int32[N]"},
            {"X": "int32[N]"},
            [(9, 3), (9, 0), (40, 7)],
        ),
        (
            "Y[j, i] = X[i, j]",
            {"X": "float32[M, N]"},
            {"Y": "float32[N, M]"},
            [(9, 3), (1, 1), (33, 50), (16, 16)],
        ),
    ],
)
def test_sizes_may_be_numbers_offsets_factors_moduli_and_steps(compute, inputs, outputs, calls):
    names = Definition.parse(compute, inputs, outputs).size_names
    sizes = dict(zip(names, calls[0], strict=True))
    definition, workload = over_ranges(compute, inputs, outputs, sizes)
    assert workload.dynamic == names
    assert_right_at(definition, workload, calls)


def test_a_range_is_narrowed_to_where_the_formula_is_valid():
    stencil = "Y[i] = X[i] + X[i + 2]", VECTORS[0], {"Y": "float32[N - 2]"}
    assert over_ranges(*stencil, {"N": 9})[1].ranges == {"N": (2, MOST)}
    greatest = "Y = max(X[i] for i in range(N))", VECTORS[0], {"Y": "float32"}
    assert over_ranges(*greatest, {"N": 9})[1].ranges == {"N": (1, MOST)}
    narrow = "Y[i] = X[i] + N", {"X": "int8[N]"}, {"Y": "int8[N]"}
    assert over_ranges(*narrow, {"N": 9})[1].ranges == {"N": (0, 127)}


def test_the_code_refuses_sizes_that_break_a_condition_between_them():
    _, workload = over_ranges("Y = X[t]", VECTORS[0], {"Y": "float32"}, {"N": 9, "t": 3})
    code, x, y = compiled(workload), np.arange(20, dtype="f"), np.zeros((), "f")
    code.run([x, y], (20, 19))
    assert y == 19
    assert workload.values({"N": 20, "t": 20}, {"X": (1,), "Y": ()}) is None
    for values in ((20, 20), (20, -1), (MOST + 1, 0)):
        with pytest.raises(Error, match="made for other sizes"):
            code.run([x, y], values)


def test_a_product_of_sizes_never_wraps():
    _, workload = over_ranges("Y = 1 / (n * n * n)", {}, {"Y": "float64"}, {"n": 2})
    code, y = compiled(workload), np.zeros(())
    code.run([y], (1000,))
    assert y == 1e-9
    with pytest.raises(Error, match="made for other sizes"):
        code.run([y], (2**22,))


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        ("Y[i] = X[i] ** P", "part of an exponent"),
        ("Y[i] = sum(X[k] for k in range(0, N, P))", "the step of a range"),
        ("Y[i] = X[i] + (P & 1)", "An integer is computed from it"),
    ],
)
def test_a_size_whose_value_chooses_the_code_stays_exact_and_says_why(compute, reason):
    _, workload = over_ranges(compute, *VECTORS, {"N": 9, "P": 2})
    assert workload.dynamic == ("N",)
    assert reason in workload.kept_exact["P"]


def test_a_gpu_keeps_exact_sizes():
    _, workload = over_ranges("Y[i] = X[i]", *VECTORS, {"N": 9}, cpu=Gpu.of("sm_90"))
    assert not workload.dynamic
    assert "GPU" in workload.kept_exact["N"]


def test_slices_of_any_width_and_direction_share_one_code():
    copy = "Y[i, j] = 2 * X[i, j]", {"X": "float32[M, N]"}, {"Y": "float32[M, N]"}
    _, workload = over_ranges(*copy, {"M": 5, "N": 6}, strides={"X": (10, 1)})
    code, whole = compiled(workload), np.arange(4000, dtype="f").reshape(40, 100)
    for x in (whole[:7, :33], whole[::-3, 5:9], whole):
        y, sizes = np.empty(x.shape, "f"), dict(zip("MN", x.shape, strict=True))
        strides = {name: [s // 4 for s in a.strides] for name, a in (("X", x), ("Y", y))}
        code.run([x, y], workload.values(sizes, strides))
        assert (y == 2 * x).all()
    assert workload.values({"M": 5, "N": 6}, {"X": (1, 5), "Y": (6, 1)}) is None


def test_an_integer_sum_is_as_wide_as_the_capacity_needs():
    mean = "S = sum(X[i] for i in range(N))\nY = S / 2", {"X": "uint8[N]"}, {"Y": "float64"}
    assert over_ranges(*mean, {"N": 9}, {"N": (0, 1000)})[1].program.tensors["S"].type == "int32"
    assert over_ranges(*mean, {"N": 9})[1].program.tensors["S"].type == "uint64"


def test_a_sum_far_longer_than_the_typical_one_keeps_its_digits():
    total = "Y[j] = sum(X[i, j] for i in range(N))", {"X": "float32[N, 8]"}, {"Y": "float32[8]"}
    _, workload = over_ranges(*total, {"N": 9}, strides={"X": (0, 1)}, typical={"N": 9})
    y = np.zeros(8, "f")
    compiled(workload).run([np.ones(8, "f"), y], (2**25,))
    assert (y == 2**25).all()


def test_scratch_space_follows_the_real_size():
    outer = "T[i, j] = X[i] * X[j]\nY[i] = T[i, 0] + T[N - 1 - i, N - 1]"
    definition, workload = over_ranges(outer, *VECTORS, {"N": 9})
    assert_right_at(definition, workload, [(9,), (100,)], schedule="")
    with pytest.raises(Error, match="no memory"):
        compiled(workload, "").run([np.empty(0), np.empty(0)], (MOST,))


def test_full_tiles_run_with_no_test():
    _, workload = over_ranges(PRODUCT, *MATRICES, {"M": 400, "K": 400, "N": 400})
    nest = loop_nests(workload, default_schedule(workload, CPU), CPU)[-1]
    inner = [s for s in statements(nest.body) if isinstance(s, For) and s.name == "ks"]
    assert all(isinstance(stmt, For) and len(stmt.body) == 1 for stmt in inner[0].body)
    assert "if" not in format_function(type(nest)((), (inner[0],), 1, 0))


def test_a_nan_is_found_at_sizes_other_than_the_typical_one():
    compute = "C[m, n] = min(A[m, k] + B[k, n] for k in range(K))"
    _, workload = over_ranges(compute, *MATRICES, {"M": 90, "K": 90, "N": 90}, typical={"M": 64})
    a, b, c = np.ones((101, 3), "f"), np.ones((3, 30), "f"), np.zeros((101, 30), "f")
    a[-1, -1] = np.nan
    compiled(workload).run([a, b, c], (101, 3, 30))
    assert np.isnan(c[-1]).all()
    assert (c[:-1] == 2).all()

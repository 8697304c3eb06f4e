import numpy as np
import pytest

import autotune
from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.lower.distances import sweeps
from space.lower.time_tiles import lags
from space.rules.features import analyse
from space.rules.spaces import default_schedule, generate_spaces
from tests.kernels import AVX2, formula

GRIDS = dict.fromkeys("AB", "float32[N, M]")
INSIDE = "if 0 < i < N - 1 and 0 < j < M - 1 else"
JACOBI = f"""
for t in range(T):
    B[i, j] = 0.3 * A[i - 1, j] + 0.3 * A[i + 1, j] + 0.2 * A[i, j - 1] + A[i, j + 1] / 5 {INSIDE} 1
    A[i, j] = 0.3 * B[i - 1, j] + 0.3 * B[i + 1, j] + 0.2 * B[i, j - 1] + B[i, j + 1] / 5 {INSIDE} 0
"""


def stepped(*lines, threads=1):
    compute = "\n    ".join(["for t in range(T):", *lines])
    return formula(compute, GRIDS, GRIDS, threads, N=2000, M=2000, T=9)


@pytest.mark.parametrize(
    ("read", "distance", "wraps"),
    [
        ("A[i, j]", 0, False),
        ("pad(A, 0)[i - 2, j] + edge(A)[i + 1, j]", 2, False),
        ("A[N - 2, j] if i == N - 1 else A[i, j]", 1, False),
        ("sum(edge(A)[i + r - 3, j] for r in range(7))", 3, False),
        ("A[(i - 1) % N, j]", 1, True),
        ("A[N - 2, j] if i == 0 else A[i, j]", 2, True),
    ],
)
def test_a_sweep_lags_by_the_distance_of_its_reads(read, distance, wraps):
    found = sweeps(apply_schedule(stepped(f"B[i, j] = {read}", "A[i, j] = B[i, j]"), ""), 0)
    assert lags(found) == ((0, distance), 2 * distance)
    assert found[0].wraps == wraps


@pytest.mark.parametrize(
    ("read", "schedule", "reason"),
    [
        ("A[j, i]", "tile_time(1, steps=2)", "B is no stencil on A along dimension 0"),
        ("A[i, 0]", "tile_time(1, 8, steps=2)", "B is no stencil on A along dimension 1"),
        ("A[i, j]", "tile_time(1, 1, 1, steps=2)", "along dimension 2"),
        ("A[i, (j + 1) % M]", "tile_time(1, 8, steps=2)", "wrap around dimension 1"),
        ("A[i, j]", "f = fuse(B.i, B.j)\ntile_time(1, steps=2)", "cannot cut B.i"),
        ("A[i, j]", "parallel(B.i)\ntile_time(1, steps=2, parts=2)", "B.i is parallel"),
        ("A[i, j]", "tile_time(0, steps=2)", "Give a tile's size"),
        ("A[i, j]", "tile_time(1, steps=0)", "steps and parts from 1"),
        ("A[i, j]", "tile_time(1, steps=2)\ntile_time(1, steps=2)", "already tiled"),
    ],
)
def test_tiles_that_would_break_a_dependence_are_refused(read, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        apply_schedule(stepped(f"B[i, j] = {read}", "A[i, j] = B[i, j]"), schedule)


@pytest.mark.parametrize(
    "tiles", ["1, steps=4", "3, 16, steps=3, parts=threads", "0, 8, steps=20, parts=5"]
)
def test_tiles_give_the_bits_of_plain_sweeps(tiles):
    kernel = autotune.define(JACOBI, inputs=GRIDS, outputs=GRIDS, sizes={"T": 7}, threads=3)
    a, b = np.random.default_rng(0).random((2, 61, 45), np.float32)
    tiled = kernel.with_schedule(f"tile_time({tiles})")(a.copy(), b.copy())
    np.testing.assert_array_equal(tiled, kernel.with_schedule("")(a, b))


def test_tiles_are_the_default_beyond_the_cache_and_the_search_has_both():
    large, small = (formula(JACOBI, GRIDS, GRIDS, 2, N=n, M=n, T=50) for n in (2000, 100))
    for workload in (large, small):
        spaces = generate_spaces(workload, AVX2)
        assert ("tile_time" in spaces["main"]) == (workload is large)
        assert ("tile_time" in spaces["timed"]) == (workload is small)
    tiled = default_schedule(large, AVX2)
    plain = tiled.rpartition("\n")[0]
    assert analyse(large, tiled, AVX2).cost < analyse(large, plain, AVX2).cost
    assert analyse(large, tiled, AVX2).key != analyse(large, plain, AVX2).key


def test_explain_describes_the_tiles():
    kernel = autotune.define(JACOBI, inputs=GRIDS, outputs=GRIDS, sizes={"T": 7}, threads=1)
    a, b = np.ones((2, 30, 30), np.float32)
    text = str(kernel.with_schedule("tile_time(2, steps=4)").explain(a, b, measure=False))
    assert "tiles of 4 steps by 2 along B.i (a step lags by 2), which keep about 2.6 KiB" in text


def test_a_time_loop_of_products_is_left_to_their_own_rule():
    grids = {"X": "float32[M, N]", "W": "float32[N, N]"}, {"X": "float32[M, N]"}
    compute = "for t in range(9):\n    X[i, j] = sum(X[i, k] * W[k, j] for k in range(N))"
    spaces = generate_spaces(formula(compute, *grids, M=9000, N=256), AVX2)
    assert not any("tile_time" in text for text in spaces.values())

import numpy as np
import pytest

import autotune
from autotune.compiler.target import host_cpu
from autotune.python import regions as kernels
from space.frontend.programs import regions
from tests.programs.differential import agrees, compiled, floats


@pytest.fixture
def small_grids(monkeypatch):
    monkeypatch.setattr(regions, "LEAST_WORK", 20)
    monkeypatch.setattr(regions, "STEPS_A_CALL", 6)
    monkeypatch.setattr(kernels, "tiles_win", lambda *_: True)


def in_turn(steps, a, b):
    for _ in range(1, steps):
        b[1:-1] = 0.25 * (a[:-2] + a[2:])
        a[1:-1] = 0.25 * (b[:-2] + b[2:])


def swapped(steps, a, b):
    for t in range(steps):
        b[1:-1] = 0.25 * (a[:-2] + a[2:]) + t
        a, b = b, a
    return a


def periodic(steps, a, b):
    n = len(a)
    for _ in range(steps):
        for i in range(n):
            b[i] = 0.5 * a[i - 1] + 0.25 * a[(i + 1) % n]
        a, b = b, a
    return a


def renewed(steps, u, source):
    new = u
    for t in range(steps):
        new = u.copy()
        new[1:-1] = 0.25 * (u[:-2] + u[2:]) + source[t]
        u = new
    return new


def leapfrog(steps, old, now):
    clock = 0.0
    for _ in range(steps):
        new = np.zeros_like(now)
        new[1:-1] = now[:-2] + now[2:] - old[1:-1]
        old, now = now, new
        clock += 0.5
    return old, now, clock


def writes_what_it_lets_go(steps, u, _):
    for t in range(steps):
        u[0] = t
        new = u.copy()
        new[1:-1] = 0.25 * (u[:-2] + u[2:])
        u = new
    return u


def has_time_loop(whole):
    return any(each.kernel.workload(*each.inputs).program.time for each in whole.regions())


@pytest.mark.parametrize("function", [in_turn, swapped, periodic, renewed, leapfrog])
def test_a_time_loop_becomes_a_kernel_however_it_hands_its_arrays_on(function, small_grids):
    whole = compiled(function)
    for steps in (0, 1, 7, 14):
        agrees(function, steps, floats(40), floats(40, seed=1), whole=whole)
    assert has_time_loop(whole)


def test_swapped_arrays_that_overlap_run_as_written(small_grids):
    grid = floats(41)
    assert not has_time_loop(agrees(swapped, 6, grid[1:], grid[:-1]))


def test_the_callers_array_still_gets_what_the_first_step_writes(small_grids):
    assert not has_time_loop(agrees(writes_what_it_lets_go, 6, floats(40), None))


def diffuse(steps, a, b):
    for _ in range(steps):
        b[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]) / 4
        a, b = b, a
    return a


def test_a_grid_beyond_the_cache_gets_time_tiles_and_numpys_bits():
    a = floats(max(host_cpu().l2 // 500, 400), 256)
    function = autotune.fuse(diffuse, threads=1)
    expected = diffuse(5, a.copy(), a.copy())
    np.testing.assert_array_equal(function(5, a.copy(), a.copy()), expected)
    assert "tile_time(" in function.plan(5, a, a.copy()).schedule


def test_a_loop_that_stays_rolled_is_unrolled_for_a_formula_and_for_out():
    def total(a, b):
        return diffuse(2, a, b).sum(0)

    a, out = floats(max(host_cpu().l2 // 500, 400), 256), np.empty(256)
    function = autotune.fuse(total, threads=1)
    assert "sum(" in function.formula(a.copy(), a.copy())
    grids = a.copy(), a.copy()
    function(*grids, out=(out, *grids))
    np.testing.assert_allclose(out, total(a.copy(), a.copy()), atol=1e-9)

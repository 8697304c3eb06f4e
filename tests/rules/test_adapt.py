from dataclasses import replace

from space.rules.adapt import Winner, adapt, refit
from space.rules.features import analyse
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.holes import Space
from tests.kernels import AVX2, config


def gemm(size, threads=1):
    return config("gemm", threads, M=size, N=size, K=size)


def test_at_its_own_size_a_point_is_refitted_to_itself():
    space = Space.parse(generate_spaces(gemm(256), AVX2)["main"])
    schedule = space.fill([hole.options - 1 for hole in space.holes])
    found, point = refit(Winner(gemm(256), schedule, 1.0, True), gemm(256), AVX2)
    assert found.fill(point) == schedule


def test_where_the_winner_was_the_rules_guess_they_guess_again():
    winner = Winner(gemm(64), default_schedule(gemm(64), AVX2), None, True)
    assert adapt(winner, gemm(200), AVX2) == default_schedule(gemm(200), AVX2) != winner.schedule


def test_a_serial_winner_is_made_parallel_where_threads_pay():
    small, large = gemm(48, threads=2), gemm(190, threads=2)
    lines = default_schedule(small, AVX2).replace("split(ki, 2)", "split(ki, 4)").splitlines()
    serial = "\n".join(line for line in lines if not line.startswith("parallel"))
    adapted = adapt(Winner(small, serial, None, True), large, AVX2)
    assert "parallel(" in adapted and "split(ki, 4)" in adapted


def test_another_machines_tile_is_not_taken_if_it_would_spill_here():
    wide = replace(AVX2, features=AVX2.features | {"avx512bw"})
    schedule = default_schedule(gemm(256), wide)
    adapted = adapt(Winner(gemm(256), schedule, 1.5, False), gemm(256), AVX2)
    assert not analyse(gemm(256), schedule, AVX2).sensible
    assert analyse(gemm(256), adapted, AVX2).sensible


def test_a_lead_within_the_noise_is_not_carried_far():
    schedule = default_schedule(gemm(128), AVX2).replace("split(ki, 2)", "split(ki, 4)")
    near, far = (adapt(Winner(gemm(128), schedule, 1.02, True), gemm(n), AVX2) for n in (127, 300))
    assert "split(ki, 4)" in near
    assert far == default_schedule(gemm(300), AVX2)


def test_a_winner_that_streams_is_not_adapted_to_arrays_that_fit_the_cache():
    large, small = (config("transpose", M=size, N=size) for size in (1000, 256))
    schedule = default_schedule(large, AVX2) + "\nstream(Y)"
    assert adapt(Winner(large, schedule, 1.5, True), small, AVX2) is None

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.holes import Space
from tests.logs import record


def operands(m, n=128, k=128):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, shape).astype(np.float32) for shape in ((m, k), (k, n))]


@pytest.fixture
def gemm(configs):
    return autotune.load(configs / "gemm.toml", threads=1)


@pytest.fixture
def winner(gemm):
    """The default at 128 with its sum unrolled by 4, which the rules never guess."""
    workload = gemm.workload(*operands(128))
    space = Space.parse(generate_spaces(workload, gemm.cpu)["main"])
    return space.fill([2 * ("ks, ku" in str(hole.line)) for hole in space.holes])


def is_adapted(plan):
    return plan.origin == "nearest" and ", 4)\nunroll(ku)" in plan.schedule


def test_a_size_near_a_tuned_one_takes_its_choices_and_a_far_one_the_default(gemm, winner):
    record(gemm, winner, operands(128))
    before = gemm.db.read_bytes()
    near, far = operands(127), operands(1)
    assert is_adapted(gemm.plan(*near))
    assert gemm.plan(*far).origin == "default"
    assert gemm.plan(*far).schedule == default_schedule(gemm.workload(*far), gemm.cpu)
    for a, b in (near, far):
        assert_array_equal(gemm(a, b), a @ b)
    assert gemm.db.read_bytes() == before


def test_another_machines_faster_record_only_stands_in(gemm, winner):
    record(gemm, winner, operands(128), time_s=0.1, machine="another")
    assert is_adapted(gemm.plan(*operands(128)))
    record(gemm, "unroll(k)", operands(128))
    plan = gemm.plan(*operands(128))
    assert (plan.origin, plan.schedule) == ("tuned", "unroll(k)")


def test_a_record_of_fewer_threads_passes_its_choices_to_parallel_code(gemm, winner, configs):
    record(gemm, winner, operands(128))
    threaded = autotune.load(configs / "gemm.toml", threads=2)
    assert threaded.plan(*operands(128)).threads == 1
    a, b = operands(256, 256, 256)
    plan = threaded.plan(a, b)
    assert is_adapted(plan) and plan.threads == 2 and "parallel(" in plan.schedule
    assert_array_equal(threaded(a, b), a @ b)


def test_a_record_of_other_strides_is_not_adapted(gemm, winner):
    record(gemm, winner, operands(128))
    a, b = operands(120)
    assert gemm.plan(a, np.asfortranarray(b)).origin == "default"


def test_a_neighbour_that_this_version_cannot_read_gives_a_warning_and_the_default(gemm):
    record(gemm, "teleport(m)", operands(8, 8, 8))
    a, b = operands(9, 8, 8)
    with pytest.warns(RuntimeWarning, match="passed over"):
        assert_array_equal(gemm(a, b), a @ b)
    assert gemm.plan(a, b).origin == "default"

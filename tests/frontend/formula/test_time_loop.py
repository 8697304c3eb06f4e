import numpy as np
import pytest

import autotune
from space.errors import InputError, ScheduleError
from space.frontend.formula.definition import Definition
from space.ir.loops import Alloc, For, statements
from space.ir.printer import format_program
from space.lower.apply import apply_schedule, place_schedule
from space.lower.lower import lower
from space.rules.features import analyse
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, formula

PING_PONG = """
for t in range(T):
    B[i] = (A[i - 1] + A[i + 1]) / 2 if 0 < i < N - 1 else B[i]
    A[i] = (B[i - 1] + B[i + 1]) / 2 + t if 0 < i < N - 1 else A[i]
"""
BOTH = {"A": "float32[N]", "B": "float32[N]"}
X, Y = {"X": "float32[N]"}, {"Y": "float32[N]"}
AROUND = """
Before[i] = 2 * X[i]
Y[i] = 1
for t in range(3):
    Step[i] = Y[i] + Before[i] + X[i]
    Y[i] = Step[i] * t
Y[i] += Step[i]
"""


def lowered(workload, schedule):
    return list(statements(lower(*place_schedule(workload, schedule, AVX2.vector_bytes)).body))


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_each_step_reads_what_the_last_one_wrote(steps):
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 37)).astype("float32")
    kernel = autotune.define(PING_PONG, inputs=BOTH, outputs=BOTH, sizes={"T": steps})
    expected_a, expected_b = a.copy(), b.copy()
    for t in range(steps):
        expected_b[1:-1] = (expected_a[:-2] + expected_a[2:]) / 2
        expected_a[1:-1] = (expected_b[:-2] + expected_b[2:]) / 2 + t
    np.testing.assert_array_equal(kernel(a, b), [expected_a, expected_b])


def test_a_carried_intermediate_starts_before_the_loop_and_is_read_after_it():
    kernel = autotune.define(
        """
        V[i] = 1
        Total = 0
        for t in range(T - 1, 0, -2):
            V[i] = sum(A[i, k] * V[k] for k in range(N)) % 7
            Total += V[t % N] * t
        Y[i] = V[i] + Total
        """,
        inputs={"A": "int64[N, N]"},
        outputs={"Y": "int64[N]"},
        intermediates={"V": "int64[N]", "Total": "int64"},
        sizes={"T": 12},
    )
    a, v, total = np.random.default_rng(0).integers(0, 9, (9, 9)), np.ones(9, "int64"), 0
    for t in range(11, 0, -2):
        v = a @ v % 7
        total += v[t % 9] * t
    np.testing.assert_array_equal(kernel(a), v + total)


def test_a_ping_pong_stencil_copies_nothing_and_runs_on_all_lanes_and_threads():
    workload = formula(PING_PONG, BOTH, BOTH, threads=2, N=1 << 20, T=10)
    nest = lowered(workload, default_schedule(workload, AVX2))
    kinds = [stmt.kind for stmt in nest if isinstance(stmt, For)]
    assert not any(isinstance(stmt, Alloc) for stmt in nest)
    assert (nest[0].name, kinds[0]) == ("t:block", "serial")
    assert (kinds.count("parallel"), kinds.count("vector")) == (2, 4)  # in the slabs and the gaps


def test_work_and_modelled_time_grow_with_the_steps():
    one, ten = (formula(PING_PONG, BOTH, BOTH, N=1000, T=steps) for steps in (1, 10))
    assert ten.program.operations == 10 * one.program.operations
    assert analyse(ten, "", AVX2).cost > analyse(one, "", AVX2).cost + np.log(5)


def test_the_stages_are_printed_under_their_loop():
    text = format_program(formula(AROUND, X, Y, N=4).program)
    assert "\nfor t in range(3):\n    # stage Step, for i < 4\n    Step[i] = " in text
    assert text.endswith("\n\n# stage Y.update2, for i < 4\nY[i] = Y[i] + Step[i]")


def test_a_copy_of_what_no_step_changes_is_made_once():
    nest = apply_schedule(formula(AROUND, X, Y, N=4), "cache_read(X, stage=Step)")
    assert nest.plan("X.copy").stage.time is None


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("inline(Before)", "The loop over t begins between Before and Step"),
        ("compute_at(Before, at=Step.i)", "The loop over t begins between Before and Step"),
        ("inline(Step)", "The loop over t ends between Step and Y.update2"),
        ("compute_at(Step, at=Y.update2.i)", "The loop over t ends between Step and Y.update2"),
        ("compute_at(Step, at=Y.update1.i)", "Y.update2 reads Step outside Y.update1.i"),
        ("parallel(t)", "t is the time loop, which stays serial"),
        ("t, u = split(Step.i, 2)", "The name t is taken"),
        ("cache_read(Y)", "Y is overwritten between its reads"),
    ],
)
def test_a_step_that_would_move_work_across_the_loop_is_refused(schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        apply_schedule(formula(AROUND, X, Y, N=4), schedule)


def test_the_identity_has_the_range_and_the_block_but_not_the_layout():
    def identity(compute):
        return Definition.parse(compute, Y, Y).identity

    plain = identity("for t in range(3):\n    Y[i] += 1\n    Y[i] *= 2")
    assert plain == identity(
        "\r\n\tfor t in range( 3 ) : # steps\r\n\t\tY[i] += 1\r\n\t\tY[i] *= 2"
    )
    assert plain == identity("for t in range(3): Y[i] += 1; Y[i] *= 2")
    assert plain != identity("for t in range(4):\n    Y[i] += 1\n    Y[i] *= 2")
    assert plain != identity("for t in range(3):\n    Y[i] += 1\nY[i] *= 2")


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        ("for t in range(N):\nY[i] = X[i]", "line 1: .*\nNo line is indented"),
        ("for t in range(N):\n    Z[i] = X[i]\n  Y[i] = Z[i]", "Line 3 is indented more"),
        ("for t in X:\n  Y[i] = X[i]", "one index over a range"),
        ("for t in range(X[0]):\n  Y[i] = X[i]", "line 1: .*\n.*depends on data"),
        (
            "for t in range(N):\n  for i in range(N):\n    Y[i] = X[i]",
            "line 2: .*\n.*one time loop",
        ),
        ("for t in range(N):\n  Y[t] = X[t]", "t is the time loop's index"),
        ("for N in range(3):\n  Y[i] = X[i]", "N is a size or a tensor"),
        ("for t in range(N):\n  Z = X[t]\nY[i] = Z + t", "line 3: .*\nt has a value only"),
        ("Z = 0\nfor t in range(N):\n  Z += X[t]\nY[i] = Z", 'as in Z = "float32"'),
        ("for t in range(N):\n  Y[i] += X[i]", "Y is read before it is defined"),
        ("for t in range(N):\n  Y[i] = X[t + 1]", r"it needs X\[1..4\]"),
        ("for t in range(N):\n  Y[i] = max(X[k] for k in range(t))", "can be empty"),
        ("for t in range(N - 4):\n  Y[i] = X[i]", "no steps at these sizes, so Y gets no value"),
    ],
)
def test_a_loop_that_cannot_run_is_refused_with_its_line(compute, message):
    with pytest.raises(InputError, match=message):
        formula(compute, X, Y, N=4)

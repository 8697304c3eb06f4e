from dataclasses import replace

import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.measure import runner
from autotune.measure.cases import make_cases
from autotune.measure.outcome import Built
from space.rules.spaces import default_schedule
from tests.kernels import formula

BOTH = {"A": "float32[N]", "B": "float32[N]"}
# Interval bounds on a second difference grow by half in every line, though its values do not.
HEAT = """
for t in range(T):
    B[i] = A[i] + 0.25 * (A[i - 1] - 2 * A[i] + A[i + 1]) if 0 < i < N - 1 else B[i]
    A[i] = B[i] + 0.25 * (B[i - 1] - 2 * B[i] + B[i + 1]) if 0 < i < N - 1 else A[i]
"""


def checked(workload):
    checker = runner.Runner(workload, target_cpu(), make_cases(workload))
    code = checker.compile(default_schedule(workload, target_cpu()))
    return checker.check(code) if isinstance(code, bytes) else code


def miscompile(monkeypatch, compute, **sizes):
    """From now on, the compiler emits another formula."""

    def wrong(workload, schedule, cpu):
        program = formula(compute, BOTH, BOTH, **sizes).program
        program = program.first_steps(workload.program.time.extent)
        return compile_object(replace(workload, program=program), schedule, cpu)

    monkeypatch.setattr(runner, "compile_object", wrong)


@pytest.mark.parametrize("steps", [2, 20, 100_000])
def test_a_slight_error_shows_however_many_steps_there_are(steps, monkeypatch):
    workload = formula(HEAT, BOTH, BOTH, N=50, T=steps)
    assert isinstance(checked(workload), Built)
    miscompile(monkeypatch, HEAT.replace("0.25", "0.2501"), N=50, T=steps)
    assert checked(workload).status == "wrong"


def test_an_error_in_a_late_step_shows_if_the_whole_loop_can_be_followed(monkeypatch):
    compute = "for t in range(20):\n  B[i] += A[i] if i != t else 0\n  A[i] += 1"
    miscompile(monkeypatch, compute.replace("i != t", "i != t or t == 19"), N=50)
    assert checked(formula(compute, BOTH, BOTH, N=50)).status == "wrong"

import numpy as np
import pytest

import autotune
from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.reference.reference import reference
from tests.kernels import fastmath, formula, run

FORMS = [
    "0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x**3)))",
    "x * 0.5 * (tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)) + 1)",
    "x * (1 + tanh(x - 0.25 * x**3))",  # terms that cancel are left as they are
    "-3 * x * (1 + tanh(x + x * x))",
    "1 + tanh(x * (1 + tanh(x)))",
    "x * (1 + tanh(x)) / 7 if i > 3 else x",
]


def workload_of(form, type="float32"):
    compute = "Y[i] = " + form.replace("x", "X[i]")
    return formula(compute, {"X": f"{type}[N]"}, {"Y": f"{type}[N]"}, N=4096)


@pytest.mark.parametrize("type", ["float32", "float64"])
@pytest.mark.parametrize("form", FORMS)
def test_it_stays_within_the_checkers_bounds(form, type):
    workload, rng = fastmath(workload_of(form, type)), np.random.default_rng(0)
    x = (rng.standard_normal(4096) * 2.0 ** rng.integers(-12, 6, 4096)).astype(type)
    x[4:10] = 0, np.nan, np.inf, 1e9, -1e9, 1e-30
    y = run(workload, "logistic(Y)\no, v = split(i, 32)\nvectorize(v)", x)
    assert reference(workload.program, {"X": x})["Y"].mismatch(y) is None


def test_it_needs_fastmath_and_its_form():
    with pytest.raises(ScheduleError, match="fastmath=True"):
        apply_schedule(workload_of(FORMS[0]), "logistic(Y)")
    with pytest.raises(ScheduleError, match=r"no 1 \+ tanh"):
        apply_schedule(fastmath(workload_of("2 + tanh(x)")), "logistic(Y)")


def test_numpy_code_gets_it_by_default():
    def gelu(x):
        return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))

    x, fast = np.linspace(-12, 12, 5000, dtype=np.float32), autotune.fuse(gelu, fastmath=True)
    assert "logistic(" in fast.plan(x).schedule
    np.testing.assert_allclose(fast(x), gelu(x.astype(float)), rtol=5e-7, atol=1e-7)

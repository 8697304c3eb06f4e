import math

import numpy as np
import pytest

import autotune
from space.ir.expr import BINARY_MATH, MATH, Const
from space.reference.reference import reference
from tests.kernels import formula

EXACT = {
    name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "sign", "trunc", "round")
}
FLOATS = [-np.inf, -2.5, -1.5, -0.5, -0.0, 0, 0.5, 0.75, 1.5, 2.5, 1e30, np.inf, np.nan]


@pytest.mark.parametrize("type", ["float32", "float64", "int8", "uint16"])
def test_exact_functions_give_what_numpy_does(type):
    x = np.array(FLOATS if "float" in type else [-128, -3, 0, 1, 127]).astype(type)
    expected = [
        function(x).astype(bool if "is" in name else type) for name, function in EXACT.items()
    ]
    kernel = autotune.define(
        "\n".join(f"Y{name}[i] = {name}(X[i])" for name in EXACT),
        inputs={"X": f"{type}[N]"},
        outputs={f"Y{name}": f"{y.dtype}[N]" for name, y in zip(EXACT, expected, strict=True)},
    )
    for name, actual, wanted in zip(EXACT, kernel(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("round(2.5) + trunc(-1.5)", 1), ("sign(-N)", -1), ("log2(N)", 3), ("erfc(1)", math.erfc(1))],
)
def test_functions_of_python_numbers_are_constants(value, expected):
    workload = formula(f"Y[i] = {value}", {}, {"Y": "float64[N]"}, N=8)
    assert workload.program.stages[0].body == Const(expected, "float64")


@pytest.mark.parametrize("name", [name for name in MATH if name not in BINARY_MATH])
def test_the_reference_bounds_a_function_over_all_that_its_argument_may_be(name):
    """A sum that cancels is known only roughly, so the range may hold a pole or a least value."""
    line = f"Y[i] = {name}(sum(X[i, k] for k in range(3)))"
    program = formula(line, {"X": "float32[N, 3]"}, {"Y": "float32[N]"}, N=65).program
    middles = np.arange(-32, 33) / 16
    rows = np.stack([np.full(65, 2.0**17), np.full(65, -(2.0**17)), middles], axis=1)
    bounds = reference(program, {"X": rows})["Y"]
    function = np.vectorize(getattr(math, name)) if "erf" in name else getattr(np, name)
    with np.errstate(all="ignore"):
        for shift in (-0.05, 0, 0.01, 0.05):
            assert bounds.mismatch(function(middles + shift).astype("float32")) is None

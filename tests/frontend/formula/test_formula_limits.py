import pytest

from space.errors import InputError
from space.frontend.formula.definition import Definition

Y = {"Y": "float32[N]"}
SUMS = " + ".join(["sum(Y[k] for k in range(N))"] * 70)


@pytest.mark.parametrize(
    ("compute", "inputs", "message"),
    [
        ("Y[i] = 1" + " " * 1_000_000, Y, "1,000,008 characters, and the limit is 1,000,000"),
        ("Y[i] = 1\n" * 5001, Y, "5,001 lines, and the limit is 5,000"),
        ("Y[i] += 1\n" * 4001, Y, "4,001 stages, and the limit is 4,000"),
        ("for t in range(2):\n" + "    Y[i] += 1\n" * 201, Y, "201 stages in its time loop"),
        (f"Y[i] = {SUMS}\n" * 60, Y, "line 58: .*\nThe formula has 4,060 reductions"),
        (("Y[i] = " + "(" * 6 + "Y[i]" + " ** 4)" * 6 + "\n") * 99, Y, "line 25: .*\n.* 200,000"),
        (
            "Y[i] = 1",
            {f"X{n}": "bool" for n in range(5001)},
            "5,001 inputs, and the limit is 5,000",
        ),
        ("Y[i] = 1", {"X": "bool[" + "N, " * 33 + "]"}, "at most 32 dimensions"),
        ("Y[i] = 1", {"X": "bool[" + "N + " * 600 + "1]"}, "at most 2,000 characters"),
        ("Y[i] = 1", {"X": "bool[" + "N, " * 20 + "]"}, "No memory could hold that"),
    ],
    ids=range(10),
)
def test_a_formula_past_a_limit_is_told_the_limit(compute, inputs, message):
    with pytest.raises(InputError, match=message):
        Definition.parse(compute, inputs, Y).program({"N": 8})

import re

import pytest

from space.errors import InputError
from space.frontend.formula.definition import Definition

INPUTS = {"X": "float32[N]", "B": "uint8[N]"}


def parse(compute, inputs=INPUTS, output="float32[N]"):
    return Definition.parse(compute, inputs, {"Y": output})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("X[i] +", "not Python syntax"),
        ("XX[i]", "no tensor XX. Did you mean X?"),
        ("expp(X[i])", "Did you mean exp?"),
        ("np.exp(X[i])", "Did you mean exp?"),
        ("__import__('os')", "no function __import__"),
        ("X(i)", "square brackets"),
        ("X[i, i]", "1 dimension(s), and is read with 2"),
        ("X", "read with 0"),
        ("X[X[i]]", "an index is an integer"),
        ("X[i * i]", "not an index"),
        ("X[i / 2]", "not an index"),
        ("X[1:]", "not part of the formula language"),
        ("float8(X[i])", "There is no type float8"),
        ("X[i] * 2j", "cannot hold a complex number"),
        ("X[i] ^ 2", "A power is written **"),
        ("(X[i] > 0) - (X[i] < 0)", "no - on bools"),
        ("Y[i - 1] + X[i]", "read before it is defined"),
        ("sum(X)", "takes a generator"),
        ("sum(x for x in X)", "loops over ranges"),
        ("argmax(X[k] for k in range(N) if k > 1)", "takes no `if`"),
        ("pad(X)[i]", "pad(X, 0)[i, j]"),
        ("pad(B, -inf)[i]", "uint8 cannot hold the border -inf"),
        pytest.param(" + ".join(["X[i]"] * 200), "nests more than", id="long"),
        pytest.param(" + ".join(["X[i]"] * 10_000), "nests more than", id="very long"),
        pytest.param("-" * 20_000 + "1", "nests more than", id="deep"),
        pytest.param("(" * 30 + "X[i]" + " ** 4)" * 30, "too large", id="exponential"),
    ],
)
def test_a_fault_at_every_size_is_refused_when_parsed(value, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        parse(f"T[i] = X[i]\nY[i] = {value}")
    assert str(caught.value).startswith("formula line 2: Y[i] =")


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        ("Y[i] = X[i + 1]", "X[i + 1] can fall outside X: it needs X[1..8], and X has shape (8,)"),
        ("Y[i] = X[-1]", "does not count from the end"),
        ("T[i] = X[i]\nY[i] = T[i - 1]", "it needs X[-1..6]"),
        ("Y[i] = X[i - 2] if i > 0 else 0", "it needs X[-1..5]"),
        ("Y[i] = X[i - 1] if X[i] > 0 else 0", "can fall outside"),
        ("Y[i] = max(X[k] for k in range(N - 8))", "range of k can be empty"),
        ("Y[i] = argmin(X[k] for k in range(i))", "no least or greatest"),
        ("Y[i] = B[i] + 300", "300 does not fit uint8"),
        ("Y[i] = B[i] ** -1", "Cast it first"),
        ("Y[i] = 9 ** 9 ** 9", "too large"),
        ("Y[i] = pad(X, 0)[2 ** 70]", "beyond any tensor"),
        ("Y[i] = 1 << 10 ** 20", "too large"),
        ("Y[i] = X[i // (N - 8)]", "other than 0"),
        ("Y[i] = X[j]", "j is not an index"),
        ("T[i] = X[i]\nY[i] = edge(T)[i]", "Declare it under intermediates"),
        ("X[i] = 0\nY[i] = X[i]", "X is an input"),
        ("Y[i + 1] = X[i]", "Move offsets to the right side"),
        ("Y[i, j] = X[i]", "declared with 1 dimension(s)"),
        ("Y[N] = 0", "N is a size"),
        ("Z[i] = X[i]", "no line of the formula defines it"),
        ("# nothing", "empty"),
    ],
)
def test_a_refusal_names_its_cause(compute, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(compute).program({"N": 8})


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("flaot32[N]", "Did you mean float32?"),
        ("float[N]", "how wide"),
        ("complex[N]", "Did you mean complex128"),
        ("float32(N)", "square brackets"),
        ("float32[N", "not Python syntax"),
        ("float32[N / 2]", "N / 2 is not a dimension"),
        ("float32[N][N]", "one list"),
        ("float32[N - 9]", "shape would be (-1,)"),
        ("float32[N // 0]", "divides by zero"),
        (3, "is text"),
    ],
)
def test_a_bad_declaration_is_refused(declaration, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse("Y[i] = 0", output=declaration).program({"N": 8})


def test_a_long_line_within_the_limit_is_accepted():
    program = parse("Y[i] = " + " + ".join(["X[i]"] * 140)).program({"N": 2})
    assert program.operations == 2 * 139


def test_an_error_carries_the_number_of_its_line():
    vector = {"X": "float32[N]"}
    with pytest.raises(InputError) as raised:
        Definition.parse("T[i] = X[i]\n\nY[i] = T[i, i]", vector, {"Y": "float32[N]"})
    assert raised.value.line == 3

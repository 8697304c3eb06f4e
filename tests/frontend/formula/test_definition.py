import pickle
import tomllib

import pytest

from space.errors import InputError
from space.frontend.formula.definition import Definition

GEMM = "C[m, n] = sum(A[m, k] * B[k, n] for k in range(K))"
INPUTS, OUTPUTS = {"A": "float32[M, K]", "B": "float32[K, N]"}, {"C": "float32[M, N]"}


def gemm(compute=GEMM, inputs=INPUTS):
    return Definition.parse(compute, inputs, OUTPUTS)


def test_every_shipped_kernel_becomes_a_program(configs):
    paths = list(configs.glob("*.toml"))
    assert paths
    for path in paths:
        file = tomllib.loads(path.read_text())
        definition = Definition.parse(file["compute"], file["inputs"], file["outputs"])
        for sizes in file["sizes"] if isinstance(file["sizes"], list) else [file["sizes"]]:
            assert definition.program(sizes).stages[-1].tensor in file["outputs"]


@pytest.mark.parametrize(
    "compute",
    [
        f"\ufeff\r\n    {GEMM}  # a comment\r\n",
        "C[m,n]=sum(\n\tA[m,k]*B[k,n]\n  for k in range(K)\n)",
        "C[m, n] = \\\n  sum(A[m, k]\n* B[k, n] for k in range(K));",
        "C[m, n] =\n  (sum(A[m,\u00a0k] * B[k, n] for k in range(K)))",
    ],
)
def test_layout_and_comments_keep_the_identity(compute):
    assert gemm(compute).identity == gemm().identity


def test_spelling_of_types_keeps_the_identity():
    assert gemm(inputs={"A": " Float32 [M,K] ", "B": "float 32[K, N]"}).identity == gemm().identity


def test_formula_types_and_argument_order_change_the_identity():
    others = [
        gemm(GEMM.replace("*", "+")),
        gemm(inputs=INPUTS | {"A": "float64[M, K]"}),
        gemm(inputs=dict(reversed(INPUTS.items()))),
    ]
    assert len({each.identity for each in [gemm(), *others]}) == 4


def test_a_definition_survives_json_and_pickle():
    assert Definition.from_json(gemm().to_json()) == gemm()
    assert {pickle.loads(pickle.dumps(gemm()))} == {gemm()}
    with pytest.raises(InputError, match="stored kernel"):
        Definition.from_json("[1]")


def test_names_need_not_be_ascii():
    definition = Definition.parse("Größe[ι] = µ[ι] * 2", {"µ": "int8[Ñ]"}, {"Größe": "int8[Ñ]"})  # noqa: RUF001
    assert definition.program({"Ñ": 3}).tensors["Größe"].shape == (3,)


def test_sizes_come_from_shapes_and_then_from_defaults():
    strided = Definition.parse("Y[i] = X[S * i]", {"X": "int8[N]"}, {"Y": "int8[(N - 1) // S + 1]"})
    sizes = strided.bind({"X": (9,)}, {"N": 100, "S": 2})
    assert sizes == {"N": 9, "S": 2}
    assert strided.program(sizes).tensors["Y"].shape == (5,)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((4,), r"B has shape \(4,\), of rank 1. Expected float32\[K, N\]"),
        ((5, 6), r"B has shape \(5, 6\).* \(4, 6\) with K = 4 from A"),
    ],
)
def test_a_wrong_shape_names_the_argument_and_what_was_expected(shape, message):
    with pytest.raises(InputError, match=message):
        gemm().bind({"A": (3, 4), "B": shape}, {})


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"M": 1, "N": 1}, "size K has no value"),
        ({"M": 1, "N": 1, "K": 1, "KK": 2}, "no size KK. Did you mean K"),
        ({"M": -1, "N": 1, "K": 1}, "M is -1"),
        ({"M": 1.5, "N": 1, "K": 1}, "whole number"),
        ({"M": 2**40, "N": 2**40, "K": 1}, "No memory"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        gemm().program(sizes)

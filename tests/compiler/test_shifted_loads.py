import numpy as np
import pytest

from autotune.compiler.listings import listing
from space.reference.evaluate import evaluate
from tests.kernels import AVX2, formula, run, under_linux, whole_numbers

STEPS = "o, v = split(i, 32)\nvectorize(v)\nshift_loads(Y)"


def stencil(offsets, type):
    terms = " + ".join([f"X[i + {offset}] * {n + 2}" for n, offset in enumerate(offsets)])
    return formula(f"Y[i] = {terms}", {"X": f"{type}[109]"}, {"Y": f"{type}[100]"})


@pytest.mark.parametrize("type", ["float32", "float64", "int32", "int16"])
def test_neighbours_on_either_side_have_their_own_values(type):
    workload = stencil((4, 3, 2, 1, 0, 5, 6, 7, 8, 9), type)
    (x,) = whole_numbers(workload)
    expected = evaluate(workload.program, {"X": x})["Y"]
    np.testing.assert_array_equal(run(workload, STEPS, x), expected)


def test_only_vectors_of_a_whole_line_are_shifted():
    workload = stencil((1, 0, 2), "float32")
    for cpu, is_shifted in ((under_linux("skylake-avx512"), True), (AVX2, False)):
        assert ("load float," in listing(workload, STEPS, cpu, "llvm")) == is_shifted

"""`.view` between types of one size, and `as_TYPE` in formulas."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from space.reference.reference import reference
from tests.halves import each_half
from tests.kernels import formula
from tests.programs.differential import agrees, compiled, floats
from tests.python.undecorated import assert_same_or_same_error

X = floats(4, 6, dtype=np.float32)


def from_bfloat16_bits(bits, x):
    return (bits.astype(np.uint32) << 16).view(np.float32), x.T[::2].view("int32") >> 23


def clears_signs(x):
    before, bits = x.view(np.int32) < 0, x[1:].view(np.uint32)
    bits[:, ::2] &= 0x7FFF_FFFF
    x[-1] *= 2
    return before, bits + 0, x[0, 0].view(np.uint32), before.view(np.int8).view(np.uint8)


def exponents(x):
    out = np.empty(x.shape, np.int32)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = (x[i, j] * 2).view(np.int32) >> 23
    return out


def halves_in_place(x):
    bits = x.view(np.int32)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            bits[i, j] -= 1 << 23
    return x.sum(), bits


@pytest.mark.parametrize(
    ("decorator", "function", "arguments"),
    [
        (autotune.fuse, from_bfloat16_bits, (np.arange(16000, 16400, dtype=np.uint16), X)),
        (autotune.fuse, clears_signs, (X,)),
        (autotune.kernel, exponents, (X,)),
    ],
)
def test_a_view_is_part_of_one_kernel_or_of_a_whole_program(decorator, function, arguments):
    assert "as_" in decorator(function).formula(*arguments)
    assert_same_or_same_error(decorator, function, *arguments)
    agrees(function, *arguments)


@pytest.mark.parametrize("function", [exponents, halves_in_place])
def test_a_view_is_part_of_a_region(function):
    assert agrees(function, floats(300, 300, dtype=np.float32), whole=compiled(function)).regions()


@each_half
def test_the_bits_of_a_half_float_are_those_of_its_rounded_value(half):
    def bits(x, raw):
        return (x * x).view(np.uint16), raw.view(half)

    x, raw = floats(50, dtype=half), np.arange(1 << 16, dtype=np.uint16)
    for run in (autotune.fuse(bits), compiled(bits)):
        squares, viewed = run(x, raw)
        assert_array_equal(squares, (x * x).view(np.uint16))
        assert viewed.dtype == half and viewed.tobytes() == raw.tobytes()


@pytest.mark.parametrize("other", [np.float64, np.uint8, ">u4", np.recarray])
def test_any_other_view_stays_in_python(other):
    def function(x):
        return x.view(other).tobytes()

    for decorator in (autotune.fuse, autotune.kernel):
        assert decorator(function)(X) == function(X)


@pytest.mark.parametrize(("value", "given"), [("H[i] * 2", "float32"), ("1", "a Python number")])
def test_a_formula_takes_bits_only_from_a_type_of_their_size(value, given):
    with pytest.raises(autotune.InputError, match=f"2 byte.s., and got {given}. Cast it"):
        autotune.define(f"Y[i] = as_int16({value})", {"H": "float16[N]"}, {"Y": "int16[N]"})


def test_the_checker_knows_only_the_bits_that_every_schedule_gives():
    lines = "Y[i] = as_int32(X[i] + 1)\nZ[i] = as_int32(exp(X[i]))"
    workload = formula(lines, {"X": "float32[N]"}, dict.fromkeys("YZ", "int32[N]"), N=6)
    bounds = reference(workload.program, {"X": X[0]})
    assert bounds["Y"].mismatch((X[0] + 1).view(np.int32)) is None
    assert bounds["Y"].mismatch((X[0] + 1).view(np.int32) + 1)
    assert bounds["Z"].mismatch(np.exp(X[0]).view(np.int32) + 1) is None

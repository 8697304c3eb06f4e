"""Four variants of one source line, whose claims are held against the assembly."""

import re

import numpy as np
import pytest

import autotune
from autotune.runtime.kernel_file import KernelFile
from space.frontend.formula.definition import Definition

SHAPE = (2, 3, 4, 128)
SCHEDULE = "xo, xi = split(x, 64)\nvectorize(xi)"
VECTOR_BYTES = {"haswell": 32, "skylake-avx512": 64, "neoverse-n1": 16}
ADDS = {
    ("haswell", "float32"): r"vaddps.*ymm",
    ("haswell", "int8"): r"vpaddb.*ymm",
    ("skylake-avx512", "float32"): r"vaddps.*zmm",
    ("skylake-avx512", "int8"): r"vpaddb.*zmm",
    ("neoverse-n1", "float32"): r"fadd\s+v\d+\.4s",
    ("neoverse-n1", "int8"): r"add\s+v\d+\.16b",
}
BROADCAST = r"\tvp?broadcast\w+|\{1to\d+\}|\tld1r|\tdup"
SHUFFLE = r"\tv(p?unpck|p?shuf|p?insr|insertps|perm)|\t(zip|uzp|trn|tbl)\d?\t|\tld1\t.*\}\["


def adder(dtype, cpu=None):
    type = f"{dtype}[N, C, H, W]"
    compute = "Z[n, c, y, x] = X[n, c, y, x] + Y[n, c, y, x]"
    source = KernelFile("add", Definition.parse(compute, {"X": type, "Y": type}, {"Z": type}))
    return autotune.Kernel(source, threads=1, cpu=cpu)


def variants(dtype):
    whole = np.ones(SHAPE, dtype)
    column = np.broadcast_to(np.ones((*SHAPE[:3], 1), dtype), SHAPE)
    spread = np.ones((*SHAPE[:3], 37 * SHAPE[3]), dtype)[..., ::37]
    return {
        "first": (column, whole),
        "second": (whole, column),
        "neither": (whole, whole),
        "strided": (spread, whole),
    }


@pytest.mark.parametrize(("cpu", "dtype"), ADDS)
def test_what_is_said_of_each_variant_is_in_its_assembly(cpu, dtype):
    add = adder(dtype, cpu).with_schedule(SCHEDULE)
    expected = {
        "first": ({"broadcast"}, {"contiguous"}),
        "second": ({"contiguous"}, {"broadcast"}),
        "neither": ({"contiguous"}, {"contiguous"}),
        "strided": ({"transposed", "lane by lane", "gathered"}, {"contiguous"}),
    }
    for name, arrays in variants(dtype).items():
        [row] = [row for row in add.explain(*arrays, measure=False).rows if row["vectorized"]]
        code = add.show(*arrays, stage="asm")
        first, second = (set(row["loads"][operand].split(" and ")) for operand in "XY")
        assert first <= expected[name][0] and second <= expected[name][1]
        manners = first | second
        assert (row["loop"], row["by"], row["stores"]) == ("xi", "schedule", {"Z": "contiguous"})
        assert row["lanes"] * np.dtype(dtype).itemsize == VECTOR_BYTES[cpu]
        assert re.search(ADDS[cpu, dtype], code)
        assert ("gathered" in manners) == ("gather" in code)
        if name == "strided":
            assert re.search(f"{SHUFFLE}|gather", code)
        else:
            assert ("broadcast" in manners) == bool(re.search(BROADCAST, code))
            assert not re.search(SHUFFLE, code)
        assert not row["masked"] and not re.search("maskmov", code)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_with_no_arguments_every_variant_so_far_gets_a_section_of_its_own(dtype):
    add = adder(dtype)
    assert "No variant" in add.explain() and add.explain().rows == []
    for x, y in variants(dtype).values():
        np.testing.assert_array_equal(add(x, y), x + y)

    explanation = add.explain(measure=False)
    headings = [section.partition("\n\n")[0] for section in explanation.split("\n\n\n")]
    assert len(set(headings)) == 4 and all(f"X: {dtype}[2, 3, 4, 128]" in h for h in headings)
    inner = {(row["strides"]["X"][-1], row["strides"]["Y"][-1]) for row in explanation.rows}
    assert inner == {(0, 1), (1, 0), (1, 1), (37, 1)}
    assert {row["line"] for row in explanation.rows} == {1}
    assert repr(explanation) == str(explanation)

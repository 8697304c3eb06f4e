"""The entry point's own decisions, each held against Python's."""

import random
from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.table import Table
from space.frontend.formula.declarations import evaluate


def table_of(pattern, **options):
    """Its function says whether a call fits the pattern."""
    table = Table(lambda *_, **__: False)
    pattern.finish()
    table.add(pattern, None, lambda *_, **__: True, **options)
    return table.function


@pytest.mark.parametrize(
    "size", ["a - 2 * b", "a // b", "a % b", "-a // 3 + min(a, b) * max(b, -1)", "a * a * a * b"]
)
def test_sizes_are_worked_out_as_python_does_or_the_call_does_not_fit(size):
    pattern = Pattern(3, None)
    for name in ("a", "b", size):
        pattern.size(0, name)
    fits = table_of(pattern)
    for a, b in product([-7, -1, 0, 2, 9, 1 << 30], repeat=2):
        if b == 0 and size in ("a // b", "a % b"):
            assert not any(fits(a, b, value) for value in (0, a))
            continue
        value = evaluate(size, {"a": a, "b": b})
        wrapped = (value + 2**63) % 2**64 - 2**63
        assert not fits(a, b, wrapped + 1)
        if abs(a) < 10:
            assert fits(a, b, value)
        elif wrapped != value:
            assert not fits(a, b, wrapped)


def test_a_stride_follows_from_sizes_or_is_a_whole_number_of_elements():
    x = np.zeros((6, 8), np.float32)
    dense, free = Pattern(1, None), Pattern(1, None)
    dense.array(x, ["M", "N"], ["N", 1])
    free.array(x, ["M", "N"], ["step", 1])
    views = [x, x[:3], x[:, :5], x[::-1], x.T, as_strided(x, (2, 2), (6, 4))]
    assert list(map(table_of(dense), views)) == [True, True, False, False, False, False]
    assert list(map(table_of(free), views)) == [True, True, True, True, False, False]


def test_arrays_that_share_a_byte_never_pass_for_interleaved():
    rng, memory, passed = random.Random(0), np.zeros(400, np.int16), 0
    pattern = Pattern(2, None)
    pattern.array(np.zeros((1, 1), np.int16), [None, None], written=True)
    pattern.array(np.zeros((1, 1), np.int32), [None, None])
    are_apart = table_of(pattern)

    def view(array):
        shape = [rng.randrange(5) for _ in range(2)]
        strides = [rng.choice([0, 4, -4, 8, 12, 24, -24, 48]) for _ in range(2)]
        return as_strided(array[len(array) // 2 + rng.randrange(8) :], shape, strides)

    for _ in range(3000):
        one, other = view(memory), view(memory.view(np.int32))
        if are_apart(one, other):
            assert not np.shares_memory(one, other)
            passed += np.may_share_memory(one, other)
    assert passed > 100


def test_reserved_sizes_never_go_to_a_general_case():
    table, pattern = Table(lambda *_: "Python", sizes=[1]), Pattern(2, None)
    pattern.array(np.zeros(1), ["N"])
    pattern.size(0, "t")
    pattern.finish()
    table.add(pattern, None, lambda *_: "general")
    table.reserve([5, 3])
    calls = [(5, 3), (5, 4), (4, 3)]
    assert [table.function(np.zeros(n), t) for n, t in calls] == ["Python", "general", "general"]

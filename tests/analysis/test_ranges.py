from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from space.analysis.ranges import Ranges
from space.ir.index import constant, flattened, maximum, minimum, variable

EXTENTS = {"a": 5, "b": 4, "c": 3}
NUMBERS = st.integers(-9, 9)
LEAVES = st.sampled_from(list(EXTENTS)).map(lambda name: (variable(name), lambda at: at[name]))


def grown(parts):
    """Indices, each with a plain function that says what it should come to."""
    divisors = st.integers(1, 9)
    return st.one_of(
        st.builds(lambda x, y: (x[0] + y[0], lambda at: x[1](at) + y[1](at)), parts, parts),
        st.builds(
            lambda x, n, m: (x[0] * n + m, lambda at: x[1](at) * n + m), parts, NUMBERS, NUMBERS
        ),
        st.builds(lambda x, n: (x[0] // n, lambda at: x[1](at) // n), parts, divisors),
        st.builds(lambda x, n: (x[0] % n, lambda at: x[1](at) % n), parts, divisors),
        st.builds(
            lambda x, y: (minimum(x[0], y[0]), lambda at: min(x[1](at), y[1](at))), parts, parts
        ),
        st.builds(
            lambda x, y: (maximum(x[0], y[0]), lambda at: max(x[1](at), y[1](at))), parts, parts
        ),
    )


INDICES = st.recursive(LEAVES, grown, max_leaves=6)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(INDICES, INDICES)
def test_bounds_hold_and_simplifying_keeps_the_value(pair, guard):
    ranges = Ranges.of(EXTENTS).assume([guard[0]])
    index, meaning = pair[0] + guard[0], lambda at: pair[1](at) + guard[1](at)
    (low, high), simple = ranges.bounds(index), ranges.simplify(index)
    for values in product(*map(range, EXTENTS.values())):
        at = dict(zip(EXTENTS, values, strict=True))
        if guard[1](at) >= 0:
            assert low <= meaning(at) <= high
            assert simple.substitute({k: constant(v) for k, v in at.items()}) == constant(
                meaning(at)
            )


def test_a_guard_on_a_sum_bounds_its_multiples():
    tile = variable("a") * 4 + variable("b")
    ranges = Ranges.of(EXTENTS).assume([-tile + 17])
    assert ranges.bounds(tile * 3 + variable("c")) == (0, 53)


def test_an_index_and_its_own_digits_are_bounded_together():
    a, ranges = variable("a"), Ranges.of({"a": 8})
    assert ranges.bounds(a + 1 - a % 2 * 2) == (0, 7)
    assert ranges.bounds(a - a // 2) == (0, 4)


def test_an_address_undoes_a_fuse():
    fused = variable("a") * 8 + variable("b")
    assert flattened((fused // 7, fused % 7), (7, 1)) == fused

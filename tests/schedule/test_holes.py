from itertools import product

import pytest

from space.errors import ScheduleError
from space.schedule.holes import Space


def schedules(text):
    space = Space.parse(text)
    return [space.fill(point) for point in product(*(range(h.options) for h in space.holes))]


def test_a_schedule_is_a_space_of_one_point():
    assert schedules("  mo,mi=split(m,4)  # rows\r\n\r\n\tunroll(mi)") == [
        "mo, mi = split(m, 4)\nunroll(mi)"
    ]
    assert schedules("") == [""]


def test_choices_nest():
    assert set(schedules("a, b = split(m, choice(1, 2 * choice(2, 3)))")) == {
        f"a, b = split(m, {factor})" for factor in (1, 4, 6)
    }


def test_any_order_gives_each_permutation_once_and_the_written_one_first():
    found = schedules("reorder(x, any_order(a, b, c), y)")
    assert found[0] == "reorder(x, a, b, c, y)"
    assert len(found) == len(set(found)) == 6


def test_a_tuple_of_loops_moves_as_one():
    assert schedules("reorder(any_order((a, b), c))") == ["reorder(a, b, c)", "reorder(c, a, b)"]


def test_maybe_starts_with_the_step_unless_it_is_unlikely():
    assert schedules("maybe(unroll(a))") == ["unroll(a)", ""]
    assert schedules("maybe(unroll(a), likely=False)") == ["", "unroll(a)"]


def test_a_dropped_step_takes_its_dependants_along():
    text = """
        Bp = maybe(cache_read(B, at=no))
        o, i = split(Bp.n, 8)
        vectorize(i)
        reorder(mo, o, k)
        reorder(Bp.k, i)
        unroll(k)
    """
    assert schedules(text)[1] == "reorder(mo, k)\nunroll(k)"


def test_named_holes_vanish_and_their_arithmetic_is_folded():
    text = """
        rows, cols = choice((6, 16), (4, 24))
        mo, mi = split(m, min(rows * 4, 20))
        no, ni = split(n, cols * threads)
    """
    assert schedules(text) == [
        "mo, mi = split(m, 20)\nno, ni = split(n, 16 * threads)",
        "mo, mi = split(m, 16)\nno, ni = split(n, 24 * threads)",
    ]


def test_none_leaves_a_keyword_out_and_steps_can_be_options():
    assert set(schedules("choice(inline(S), compute_at(S, at=choice(None, i)))")) == {
        "inline(S)",
        "compute_at(S)",
        "compute_at(S, at=i)",
    }


@pytest.mark.parametrize(
    "line",
    ["split(m, choice())", "maybe(a, b)", "import os", "split(m, 4", "a, b = choice(1, 2)"],
)
def test_a_bad_line_is_named(line):
    with pytest.raises(ScheduleError, match=r"^line 2: "):
        schedules(f"unroll(k)\n{line}")


@pytest.mark.parametrize("options", ["[2, 4]", "range(2, 8)"])
def test_a_list_of_options_is_refused_with_the_form_to_use(options):
    with pytest.raises(ScheduleError, match=r"choice\(2, 4, 8\)"):
        Space.parse(f"mo, mi = split(m, choice({options}))")

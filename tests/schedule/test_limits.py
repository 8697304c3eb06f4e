import pytest

from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.rules.spaces import default_schedule
from space.schedule.holes import Space
from space.schedule.text import canonical
from tests.kernels import AVX2, formula

X, Y = {"X": "float32[N, N]"}, {"Y": "float32[N, N]"}


def rows(first, repeated, count):
    return "\n".join([first, *[repeated.format(n=n, m=n + 1) for n in range(count)]])


def chain(value, count):
    lines = rows("T0[i, j] = X[i, j]", "T{m}[i, j] = " + value, count)
    return formula(f"{lines}\nY[i, j] = T{count}[i, j]", X, Y, N=1000)


@pytest.mark.parametrize("read", [canonical, Space.parse])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unroll(i)\nsplit(m, 4", r"^line 2: split\(m, 4\nThis is not Python syntax"),
        ("unroll(i)\nimport os", "^line 2: import os\nThis is not a step"),
        ("unroll(i)\nunroll(" + "-" * 60 + "i)", "^line 2: .*\nIt nests more than 50"),
        ("unroll(i)\nunroll(" + "i." * 50_000 + "i)", "^line 2: .*\nIt nests more than 50"),
        ("split(m, 0x" + "f" * 5000 + ")", "too large"),
        ("unroll(i)\n" * 60_001, "at most 60,000 lines"),
        (" " * 2_000_001, "at most 2,000,000 characters"),
        ("unroll(i)\0", "not Python syntax"),
        (["unroll(i)"], "is text"),
    ],
    ids=range(9),
)
def test_schedules_and_spaces_are_refused_alike(read, text, message):
    with pytest.raises(ScheduleError, match=message):
        read(text)


def test_a_schedule_may_be_pasted_from_a_page():
    assert canonical("\ufeff\xa0 a,\xa0b = split(i,\r\n\t4)  # rows\r\n") == "a, b = split(i, 4)"


def test_named_values_cannot_double_for_ever():
    space = Space.parse(rows("a0 = 2", "a{m} = a{n} * a{n}", 60))
    with pytest.raises(ScheduleError, match="value is too large"):
        space.fill(())


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (rows("a0, b = split(j, 2)", "a{m}, b{m} = split(a{n}, 1)", 400), "at most 64 loops"),
        (
            rows("f0 = fuse(i, j)", "a{n}, b{n} = split(f{n}, 3)\nf{m} = fuse(a{n}, b{n})", 40),
            "over 200 parts",
        ),
    ],
    ids=["splits", "fuses"],
)
def test_steps_cannot_grow_a_stage_without_bound(schedule, message):
    with pytest.raises(ScheduleError, match=message):
        apply_schedule(formula("Y[i, j] = X[i, j]", X, Y, N=1000), schedule)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("T{n}[i, j] * T{n}[i, j]", "over 5000 operations"),
        ("T{n}[(i + j) % N, (3 * i + j // 2) % N]", "over 64 divisions"),
        ("-" * 100 + "T{n}[i, j]", "nest over 300"),
    ],
    ids=["operations", "indices", "depth"],
)
def test_inlining_stops_before_it_explodes(value, message):
    workload = chain(value, 14)
    with pytest.raises(ScheduleError, match=message):
        apply_schedule(workload, rows("", "inline(T{n})", 15))
    assert len(apply_schedule(workload, default_schedule(workload, AVX2)).plans) > 1


@pytest.mark.parametrize("loop", ["k", "Y.k"])
def test_the_two_stages_of_an_argmax_are_offered_by_name(loop):
    workload = formula("Y[i] = argmax(X[i, k] for k in range(N))", X, {"Y": "int64[N]"}, N=8)
    with pytest.raises(ScheduleError, match=r"Say Y\.argmax\.max\.k or Y\.argmax\.k\."):
        apply_schedule(workload, f"vectorize({loop})")

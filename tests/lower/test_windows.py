import numpy as np
import pytest

import autotune
from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.lower.lower import lower_schedule
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, ROOT, config, formula, run, whole_numbers

BLUR = config("blur", threads=2, H=40, W=37)


@pytest.mark.parametrize(
    ("schedule", "rows"),
    [
        ("slide(Row, at=Y.y)", 3),
        ("a, b = split(Y.y, 4)\nslide(Row, at=a)\nvectorize(Row.x)", 6),
        ("a, b = split(Y.y, 16)\nparallel(a)\nslide(Row, at=b)", 3),
    ],
)
def test_a_window_keeps_one_box_and_gives_the_same_bits(schedule, rows):
    assert lower_schedule(BLUR, schedule, AVX2).buffers["Row"].shape[0] == rows
    image = np.random.default_rng(0).random((40, 37), np.float32)
    np.testing.assert_array_equal(run(BLUR, schedule, image), run(BLUR, "", image))


def test_nothing_slides_along_a_parallel_loop():
    with pytest.raises(ScheduleError, match="is parallel, so Row cannot slide"):
        apply_schedule(BLUR, "parallel(Y.y)\nslide(Row, at=Y.y)")


@pytest.mark.parametrize(
    ("at", "remark"),
    [("Y.y", "slides, and computes 1 of its 3 rows"), ("Y.x", "does not slide")],
)
def test_explain_says_whether_a_stage_slides(at, remark):
    kernel = autotune.load(ROOT / "configs" / "blur.toml").with_schedule(f"slide(Row, at={at})")
    assert remark in str(kernel.explain(np.ones((9, 9), np.float32), measure=False))


def test_the_rules_slide_a_pipeline_and_inline_what_a_band_of_rows_shares():
    taps = " + ".join(f"{n + 2} * X[y, x + {n}]" for n in range(7))
    compute = f"Row[y, x] = {taps}\nY[y, x] = Row[y, x] - Row[y + 6, x]"
    wide = formula(compute, {"X": "float32[H, W]"}, {"Y": "float32[H - 6, W - 6]"}, H=70, W=90)
    assert "slide(Row" in default_schedule(wide, AVX2)
    assert "inline(Row)" in default_schedule(BLUR, AVX2)
    image = whole_numbers(wide)[0]
    np.testing.assert_array_equal(
        run(wide, default_schedule(wide, AVX2), image), run(wide, "", image)
    )

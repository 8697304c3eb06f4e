import numpy as np

import autotune


@autotune.fuse
def centred(x):
    means = x.mean(axis=1, keepdims=True)
    return x - means


def test_a_functions_stages_point_at_its_own_lines():
    x, first = np.ones((4, 32), np.float32), centred.function.__code__.co_firstlineno
    explanation = centred.explain(x, measure=False)
    assert {row["line"] - first for row in explanation.rows} == {2, 3}
    assert f"{__file__}:{first + 3}" in explanation


def test_the_source_listing_has_the_function_and_its_formula():
    listing = centred.show(np.ones((4, 32), np.float32), stage="source")
    function, _, formula = listing.partition("# as a formula")
    assert "return x - means" in function and "sum(" in formula


def test_with_no_arguments_a_function_explains_its_variants_of_every_type():
    for dtype in ("float32", "float64"):
        centred(np.ones((4, 32), dtype))
    rows = centred.explain(measure=False).rows
    assert {row["dtypes"]["x"] for row in rows} == {"float32", "float64"}


@autotune.kernel
def spread(x, y):
    for _ in range(9):
        for i in range(1, len(x)):
            y[i] = x[i - 1] + x[i]
        for i in range(len(x)):
            x[i] = y[i]


def test_a_time_loop_points_at_its_own_for():
    rows = spread.explain(np.ones(40), np.ones(40), measure=False).rows
    [line] = [row["line"] for row in rows if row["placement"] == "time"]
    assert line == spread.function.__code__.co_firstlineno + 2

"""Whose numbers a kernel follows: Python's, or with `widen` and in an @njit helper, Numba's."""

import warnings

import numpy as np
import pytest

import autotune
from tests.python.undecorated import assert_same, compiled, from_cell

PIXELS = np.array([200, 255, 3, 0, 131], np.uint8)
FLOATS = np.random.default_rng(0).random(200, np.float32)


def total(a):
    s = 0
    for i in range(len(a)):
        s += a[i]
    return s


def warnings_of(function, stage, *arguments, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            autotune.kernel(function, **options).show(*arguments, stage=stage)
    return [str(each.message) for each in seen]


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        ("out[i] = (a[i] + b[i]) // 2", True),
        ("wide[i] = a[i] * b[i]", True),
        ("t = a[i] - b[i]; out[i] = abs(t)", True),
        ("out[i] = 1 if a[i] + b[i] > 100 else 0", True),
        ("wide[i] = (a[i] << 8) | b[i]", True),
        ("out[i] = a[i] * b[i] + 3", False),
        ("t = a[i] + b[i]; out[i] = t * t", False),
        ("wide[i] = (a[i] + b[i]) & 255", False),
        ("wide[i] = np.int64(a[i]) + b[i]", False),
        ("wide[i] = a[i] // 2 ^ max(a[i], b[i])", False),
    ],
)
@pytest.mark.parametrize("stage", ["source", "serial"])
def test_a_narrow_integer_warns_once_where_its_wrapping_shows(line, warns, stage):
    text = f"def f(a, b, out, wide):\n    for i in range(len(a)):\n        {line}\n"
    function = from_cell(text + "        if a[i] == 3: break\n" * (stage == "serial"))
    arguments = PIXELS, PIXELS, PIXELS.copy(), np.zeros(5, np.int64)
    assert warnings_of(function, stage, *arguments, widen=True) == []
    seen = warnings_of(function, stage, *arguments)
    assert len(seen) == warns
    assert all(f"line 3: {line}" in each and "widen=True" in each for each in seen)


@pytest.mark.filterwarnings("ignore:autotune")
def test_a_sum_of_bytes_wraps_unless_it_is_widened():
    assert autotune.kernel(total)(PIXELS) == 589 % 256
    assert autotune.kernel(total, widen=True)(PIXELS) == 589


def test_a_fused_function_can_be_widened():
    def blend(a, x):
        a += a // 255
        return (a + a) // 2, x * 0.1

    pixels = PIXELS.copy()
    mean, tenth = autotune.fuse(blend, widen=True)(pixels, FLOATS)
    assert pixels.tolist() == mean.tolist() == [200, 0, 3, 0, 131]
    np.testing.assert_array_equal(tenth, FLOATS.astype(np.float64) * 0.1, strict=True)


EXPRESSIONS = """
a + b; a - b; a * b; a / b; a // b; a % b; a ** 2; -a; +a; abs(a); a * 0.1; a + 1; 1 - a; a < b;
max(a, b); min(a, 0); a if a > b else 0; math.sqrt(abs(a)); math.erf(a); float(a) * b; int(a) + b;
np.maximum(a, b); np.add(a, 1); np.sqrt(np.float32(a) ** 2); round(a) * b; math.hypot(a, b)
"""
BITS = "a << 3; a >> 1; ~a; a & b; a | 256; a ^ b"


@pytest.mark.parametrize(
    "types",
    ["uint8 uint8", "int8 uint8", "float32 int16", "int32 float32"],
)
def test_widened_numbers_have_numbas_types_and_values(types):
    numba = pytest.importorskip("numba")
    forms = EXPRESSIONS.replace("\n", "") + ("" if "float" in types else f"; {BITS}")
    forms = [form.strip() for form in forms.split(";")]
    arrays = "; ".join(f"r{n} = np.array([{form}])" for n, form in enumerate(forms))
    start = "def f(x, y):\n    a, b = x[0], y[0]\n    "
    names = ", ".join(f"r{n}" for n in range(len(forms)))
    theirs = numba.njit(from_cell(f"{start}{arrays}\n    return {names}\n"))
    ours = autotune.kernel(from_cell(f"{start}return {', '.join(forms)}\n"), widen=True)
    x, y = (np.array([n], type) for n, type in zip((100, 117), types.split(), strict=True))
    for form, got, wanted in zip(forms, ours(x, y), theirs(x, y), strict=True):
        assert np.asarray(got).dtype == wanted.dtype, form
        np.testing.assert_allclose(got, wanted[0], rtol=1e-6, err_msg=form)


def test_a_helper_under_njit_keeps_numbas_numbers_and_returns_pythons():
    numba = pytest.importorskip("numba")

    @numba.njit
    def average(a, b):
        return (a + b) // 2

    @numba.njit
    def twice(x):
        return x + x

    @numba.njit("int8(float32)")
    def narrowed(x):
        return x * 100

    def f(a, x, out, wide):
        for i in range(len(a)):
            out[i] = average(a[i], a[i])
            wide[i] = twice(x[i]) * 1e-60 * 1e60 + narrowed(x[i])

    assert_same(f, PIXELS, FLOATS, PIXELS * 0, np.zeros(5), run=compiled)


@pytest.mark.parametrize(
    "body",
    [
        "out[i] = np.sqrt(x[i] ** 2 - y[i] ** 2)",
        "out[i] = -x[i] * x[i] + y[i] * y[i]",
        "t = x[i] * x[i]; out[i] = (t - y[i] * y[i]) * t",
        "out[i] = np.sqrt(top - x[i] * s) if x[i] * s == top else 0",
        "out[i] = x[i] * (0.1 * ten - 1.0)",
    ],
)
def test_equal_products_cancel(body):
    function = from_cell(
        "def f(x, y, s, ten, out):\n    top = -np.inf\n    for i in range(len(x)):\n"
        f"        top = max(top, x[i] * s)\n    for i in range(len(x)):\n        {body}\n"
    )
    out = np.ones_like(FLOATS)
    autotune.kernel(function)(FLOATS, FLOATS.copy(), 0.3, 10.0, out)
    assert not out.any()


def test_a_power_of_a_half_is_not_quite_a_square_root():
    def root(x):
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = x[i] ** 0.5
        return out

    x = np.array([-np.inf, -0.0, 4.0, np.inf])
    for function in (autotune.kernel(root), autotune.fuse(lambda x: np.float_power(x, 0.5))):
        assert function(x).tobytes() == np.array([np.inf, 0.0, 2.0, np.inf]).tobytes()


def test_a_product_of_integer_arguments_may_outgrow_64_bits():
    def scaled(x, n, seed):
        for i in range(len(x)):
            x[i] = 1 / (n * n) + seed * 6364136223846793005 % 1000

    kernel = autotune.kernel(scaled)
    for n, seed in [(3, 1), (2**40, 1), (5, 0), (5, 12345), (3, 1)]:
        assert_same(scaled, np.ones(2), n, seed, run=lambda _, *arguments: kernel(*arguments))


def test_a_numpy_integer_times_a_list_is_not_an_array():
    assert autotune.fuse(lambda x: x.argmax() * [1, 2])(np.arange(3)) == [1, 2, 1, 2]

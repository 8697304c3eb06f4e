from itertools import product

import numpy as np
import pytest

from autotune.compiler.target import host_cpu, target_cpu
from space.ir.expr import Const
from space.ir.types import HALVES, TYPES, is_float, limits
from tests.compiler.single_operation import (
    ARM,
    RUNNABLE_CPUS,
    assembly,
    compile_operation,
    operation,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = ["float32", "float64"]
COMPUTED = [dtype for dtype in TYPES if dtype not in HALVES]
INTEGERS = [dtype for dtype in TYPES if "int" in dtype]
COMPARISONS = {"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal}
ORDER = {"min": np.minimum, "max": np.maximum, **COMPARISONS}
LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
ARITHMETIC = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"floordiv": np.floor_divide, "mod": np.mod},
}
ON_INTEGERS = {**ORDER, **LOGIC, **ARITHMETIC, "shl": np.left_shift, "shr": np.right_shift}
ON_FLOATS = {
    **{**ORDER, **ARITHMETIC, "div": np.divide},
    **{"sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil, "round": np.positive},
}


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if is_float(dtype):
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 2.5, 3, 7, 127.9, 255.9, 300, 65535.5]
        sizes += [2**31 - 128, 2**31, 3e9, 2**32, 2**53, 2**63, 1.5e19, info.max, np.inf, np.nan]
        return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])
    least, greatest = limits(dtype)
    small = np.array([0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100])
    edges = np.array([least, least + 1, greatest // 2 + 1, greatest - 1, greatest], dtype)
    return np.concatenate([small.astype(dtype), (-small).astype(dtype), edges])


def combinations(*arrays):
    return [grid.ravel() for grid in np.meshgrid(*arrays)]


def run(name, result, *operands, lanes=8, cpu=None):
    types = [arg if isinstance(arg, Const) else arg.dtype.name for arg in operands]
    function = compile_operation(operation(name, result, *types), lanes, cpu or host_cpu())
    return function(*[arg for arg in operands if not isinstance(arg, Const)])


def assert_like_numpy(name, ufunc, dtype, **how):
    inputs = combinations(*[awkward(dtype)] * ufunc.nin)
    expected = ufunc(*inputs)
    actual = run(name, expected.dtype.name, *inputs, **how)
    np.testing.assert_array_equal(actual, expected, err_msg=name)
    if is_float(dtype) and name not in ORDER:
        numbers = ~np.isnan(expected)
        assert (np.signbit(actual) == np.signbit(expected))[numbers].all(), name


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("int8", 32), ("uint8", 1), ("uint16", 2), ("int32", 8), ("int64", 1), ("uint64", 4)],
)
def test_integer_operations_equal_numpy(dtype, lanes):
    for name, ufunc in ON_INTEGERS.items():
        assert_like_numpy(name, ufunc, dtype, lanes=lanes)


@pytest.mark.parametrize(("dtype", "lanes"), list(product(FLOATS, [1, 8])))
def test_float_operations_equal_numpy_down_to_the_sign_of_zero(dtype, lanes):
    for name, ufunc in ON_FLOATS.items():
        assert_like_numpy(name, ufunc, dtype, lanes=lanes)


@pytest.mark.parametrize("lanes", [1, 16])
def test_bool_operations_equal_numpy(lanes):
    for name, ufunc in (ORDER | LOGIC).items():
        assert_like_numpy(name, ufunc, "bool", lanes=lanes)


@pytest.mark.parametrize("cpu", [*RUNNABLE_CPUS, ARM], ids=lambda cpu: cpu.name)
@pytest.mark.parametrize("name", ["min", "max"])
def test_min_and_max_pass_on_nan_from_an_array_or_a_constant(name, cpu):
    assert_like_numpy(name, ORDER[name], "float32", cpu=cpu)
    x = awkward("float32")
    for bound in (0.0, np.inf, np.nan):
        for operands in ((x, Const(bound, "float32")), (Const(bound, "float32"), x)):
            actual = run(name, "float32", *operands, cpu=cpu)
            np.testing.assert_array_equal(actual, ORDER[name](x, bound))


def test_relu_is_one_instruction():
    relu = operation("max", "float32", "float32", Const(0.0, "float32"))
    listing = assembly(relu, 8, target_cpu("haswell"))
    assert listing.count("vmaxps") == 1
    assert "vcmp" not in listing


@pytest.mark.parametrize(
    ("dtype", "divisor"),
    [*product(["int8", "int32"], [0, 1, -1, 7, -7, 8, -8, -128]), ("uint8", 128), ("uint32", 9)],
)
def test_division_by_a_constant_equals_numpy_and_needs_no_divide(dtype, divisor):
    x, constant = awkward(dtype), Const(divisor, dtype)
    for name in ("floordiv", "mod"):
        np.testing.assert_array_equal(run(name, dtype, x, constant), ARITHMETIC[name](x, divisor))
        assert "div" not in assembly(operation(name, dtype, dtype, constant), 8, host_cpu())


@pytest.mark.parametrize(("dtype", "lanes"), [("int8", 32), ("uint32", 8), ("int64", 1)])
def test_integer_powers_wrap(dtype, lanes):
    values = awkward(dtype)
    x, y = combinations(values, values[values >= 0])
    np.testing.assert_array_equal(run("pow", dtype, x, y, lanes=lanes), x**y)
    for exponent in (0, 1, 6, 101):
        actual = run("pow", dtype, values, Const(exponent, dtype), lanes=lanes)
        np.testing.assert_array_equal(actual, values**exponent)


def test_a_negative_integer_power_is_truncated():
    x, y = np.int32([[1, -1, -1, 2, -3, 0], [-5, -2, -3, -1, -2, -1]])
    assert run("pow", "int32", x, y).tolist() == [1, 1, -1, 0, 0, 0]


def test_the_power_one_half_is_a_square_root():
    x = awkward("float32")
    np.testing.assert_array_equal(run("pow", "float32", x, Const(0.5, "float32")), np.sqrt(x))


@pytest.mark.parametrize(
    ("source", "cpu"), [*product(COMPUTED, [host_cpu()]), *product(FLOATS, [ARM])]
)
def test_casts_equal_numpy_where_it_defines_them(source, cpu):
    for target in COMPUTED:
        x = awkward(source)
        if is_float(source) and target in INTEGERS:
            least, greatest = limits(target)
            x = x[[least - 1 < value < greatest + 1 for value in x.tolist()]]
        actual = run("cast", target, x, lanes=4, cpu=cpu)
        np.testing.assert_array_equal(actual, x.astype(target), err_msg=target)


@pytest.mark.parametrize("target", ["uint8", "int32", "uint32", "int64", "uint64"])
def test_a_cast_out_of_range_does_not_depend_on_the_lane_count(target):
    x = awkward("float32")
    np.testing.assert_array_equal(run("cast", target, x, lanes=1), run("cast", target, x, lanes=16))


@pytest.mark.parametrize("cpu", RUNNABLE_CPUS, ids=lambda cpu: cpu.name)
def test_fma_rounds_once_where_the_cpu_can(cpu):
    x = np.float32([1 + 2**-13])
    assert run("fma", "float32", x, x, -(x * x), cpu=cpu) == (2**-26 if cpu.fma else 0)


def test_integer_fma_wraps():
    x, y, z = combinations(*[awkward("int16")] * 3)
    np.testing.assert_array_equal(run("fma", "int16", x, y, z), x * y + z)


def test_select_picks_lane_by_lane():
    inputs = combinations(awkward("bool"), awkward("float64"), awkward("float64"))
    np.testing.assert_array_equal(run("select", "float64", *inputs), np.where(*inputs))

"""Measures the greatest error of each math function, and prints a Markdown table.

Usage: python -m benchmarks.math_accuracy [FUNCTION ...] [--stride N | --all] [--samples N]
"""

import argparse

import mpmath
import numpy as np
import scipy.special

from benchmarks.tables import head, row
from space.ir.expr import BINARY_MATH, MATH
from tests.compiler.single_operation import RUNNABLE_CPUS, compile_operation, operation

CHUNK = 1 << 16
LANES = 8


def long_erf(x):
    """A series whose terms are all positive, so that nothing cancels."""
    x = np.clip(x, -7, 7)
    term, total, ratio = x.copy(), x.copy(), 2 * x * x
    for n in range(1, 150):
        term *= ratio / (2 * n + 1)
        total += term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def long_erfc(x):
    """Laplace's continued fraction where 1 - erf would cancel."""
    z = np.clip(x, 1.5, 40)
    fraction = z.copy()
    for n in range(200, 0, -1):
        fraction = z + n / 2 / fraction
    tail = np.exp(-z * z) / fraction / np.sqrt(4 * np.arctan(np.longdouble(1)))
    return np.where(x > 1.5, tail, 1 - long_erf(x))


def true_values(name, inputs):
    """The function in a wider type: float64 for float32, and long double for float64."""
    single = inputs[0].dtype == np.float32
    in_long = {"erf": long_erf, "erfc": long_erfc}
    if name in in_long and not single and np.finfo(np.longdouble).nmant == 52:
        # On Windows and Apple Silicon a long double is a double, too narrow for those sums.
        with mpmath.workdps(25):
            true = np.array([float(getattr(mpmath, name)(x)) for x in inputs[0].clip(-40, 40)])
        return np.copysign(true, inputs[0]) if name == "erf" else true  # mpmath has no -0
    if name in in_long:
        function = getattr(scipy.special, name) if single else in_long[name]
    else:
        function = getattr(np, name)
    with np.errstate(all="ignore"):
        return function(*[x.astype(np.float64 if single else np.longdouble) for x in inputs])


def ulp_errors(actual, true):
    """In units of the last place of the true value. A wrong NaN, infinity or sign is infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = true.astype(actual.dtype)
        _, exponent = np.frexp(np.maximum(abs(true), info.smallest_normal))
        errors = np.ldexp(abs(actual - true), info.nmant + 1 - exponent).astype(np.float64)
    errors[~np.isfinite(rounded) & (actual == rounded)] = 0
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(true))] = np.inf
    errors[np.isnan(actual) & np.isnan(true)] = 0
    return errors


def float32_patterns(stride, first=0, end=1 << 32):
    for start in range(first, end, CHUNK * stride):
        stop = min(start + CHUNK * stride, end)
        yield [np.arange(start, stop, stride).astype(np.uint32).view(np.float32)]


def float32_sweep(stride):
    """A stride through all bit patterns, and a hundredth of it where the reductions are hardest."""
    yield from float32_patterns(stride)
    for ends in ([1 / 8, 128], [-1 / 8, -128]):
        yield from float32_patterns(
            max(1, stride // 100), *np.float32(ends).view(np.uint32).tolist()
        )


def random_floats(dtype, count, rng):
    """Five equal parts: any bits, three ranges, and the floats nearest to multiples of pi / 2."""
    part = -(-count // 5)
    signs = rng.choice([-1, 1], part)
    quarter_turns = np.rint(2 ** rng.uniform(0, 32, part)) * signs
    overflow = 1.1 * np.log(np.finfo(dtype).max)
    numbers = [
        rng.uniform(-2, 2, part),
        2 ** rng.uniform(-10, 32, part) * signs,
        rng.uniform(-overflow, overflow, part),
        quarter_turns * 2 * np.arctan(np.longdouble(1)),
    ]
    any_bits = np.frombuffer(rng.bytes(part * np.dtype(dtype).itemsize), dtype)
    return np.concatenate([any_bits, *numbers], dtype=dtype)


def random_inputs(name, dtype, count):
    rng = np.random.default_rng(0)
    for start in range(0, count, CHUNK):
        x = random_floats(dtype, min(CHUNK, count - start), rng)
        if name not in BINARY_MATH:
            yield [x]
            continue
        if name == "atan2":  # half of the slopes are near those at which the method changes
            with np.errstate(all="ignore"):
                near = x * rng.uniform(-3, 3, len(x)).astype(dtype)
            yield [x, np.where(rng.random(len(x)) < 0.5, near, rng.permutation(x))]
            continue
        if start // CHUNK % 2:  # bases near 1, whose large exponents magnify the logarithm's error
            x = rng.uniform(0.69, 1.45, len(x)).astype(dtype)
        # Exponents that spread the results over the type's range. Half of them are whole.
        with np.errstate(all="ignore"):
            y = rng.uniform(-1.2, 1.2, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))
            yield [x, np.where(rng.random(len(x)) < 0.5, np.rint(y), y).astype(dtype)]


def greatest_errors(name, dtype, chunks):
    """The greatest error over the chunks of inputs, for each of RUNNABLE_CPUS."""
    op = operation(name, dtype, *[dtype] * (2 if name in BINARY_MATH else 1))
    functions = [compile_operation(op, LANES, cpu) for cpu in RUNNABLE_CPUS]
    greatest = np.zeros(len(functions))
    for inputs in chunks:
        true = true_values(name, inputs)
        errors = [ulp_errors(function(*inputs), true).max() for function in functions]
        greatest = np.maximum(greatest, errors)
    return greatest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", default=list(MATH), metavar="FUNCTION")
    parser.add_argument("--stride", type=int, default=101, help="between float32 bit patterns")
    parser.add_argument("--all", action="store_const", const=1, dest="stride", help="stride 1")
    parser.add_argument("--samples", type=int, default=2_000_000, help="random inputs a type")
    options = parser.parse_args()
    if unknown := set(options.functions) - set(MATH):
        parser.error(f"unknown function {min(unknown)!r}: choose from {', '.join(MATH)}")
    if options.stride < 1 or options.samples < 1:
        parser.error("--stride and --samples must be at least 1")

    columns = [f"{dtype}, {cpu.name}" for dtype in ("float32", "float64") for cpu in RUNNABLE_CPUS]
    print(head("function", *columns))
    for name in options.functions:
        single, double = (
            greatest_errors(name, dtype, random_inputs(name, dtype, options.samples))
            for dtype in ("float32", "float64")
        )
        if name not in BINARY_MATH:
            swept = greatest_errors(name, "float32", float32_sweep(options.stride))
            single = np.maximum(single, swept)
        cells = [f"{error:.2f}" for error in (*single, *double)]
        print(row(f"`{name}`", *cells), flush=True)


if __name__ == "__main__":
    main()

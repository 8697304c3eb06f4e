"""Fits the polynomials of the math functions, and prints the module that holds them.

Usage: python -m benchmarks.fit_polynomials > autotune/compiler/math/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp
import numpy as np

mp.mp.dps = 60
GRID = 600  # even, so that no point is 0
EXCHANGES = 30
TYPES = {"float": np.float32, "double": np.float64}


@dataclass(frozen=True)
class Fit:
    """Find the P that minimises the greatest `weight * |P - target|` over an interval."""

    name: str
    meaning: str
    target: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]  # turns an error in P into a relative error in the result
    intervals: tuple[tuple[float, float], tuple[float, float]]  # for each of TYPES
    terms: tuple[int, int]
    starts_with_one: bool = False


def relative(name, meaning, target, interval, terms) -> Fit:
    """A target that is 1 at 0, where P must be exact."""
    return Fit(name, meaning, target, lambda x: 1 / target(x), (interval, interval), terms, True)


def over_root(function):
    """An odd function as `function(x) / x`, in terms of x squared."""
    return lambda square: function(mp.sqrt(square)) / mp.sqrt(square)


def scaled_erfc(q):
    z = 4 * (1 + q) / (1 - q)
    return mp.erfc(z) * mp.exp(z * z) * (1 + 2 * z)


# Each interval is a little wider than in theory, since the argument reduction rounds.
FITS = [
    relative("EXP", "exp(r) = P(r)", mp.exp, (-0.3467, 0.3467), (6, 12)),
    relative("TANH", "tanh(r) = r P(r^2)", over_root(mp.tanh), (0, 0.1734**2), (3, 7)),
    relative("SIN", "sin(r) = r P(r^2)", over_root(mp.sin), (0, 0.795**2), (4, 7)),
    relative("COS", "cos(r) = P(r^2)", lambda z: mp.cos(mp.sqrt(z)), (0, 0.795**2), (4, 7)),
    relative("ATAN", "atan(t) = t P(t^2)", over_root(mp.atan), (0, 0.5001**2), (6, 13)),
    relative("TAN", "tan(r) = r P(r^2)", over_root(mp.tan), (0, 0.795**2), (7, 15)),
    relative("ASIN", "asin(s) = s P(s^2)", over_root(mp.asin), (0, 0.25), (6, 13)),
    relative("SINH", "sinh(r) = r P(r^2)", over_root(mp.sinh), (0, 0.3467**2), (3, 6)),
    relative("COSH", "cosh(r) = P(r^2)", lambda z: mp.cosh(mp.sqrt(z)), (0, 0.3467**2), (4, 6)),
    relative("EXPM1", "expm1(r) = r P(r)", lambda r: mp.expm1(r) / r, (-0.3467, 0.3467), (6, 12)),
    Fit(
        "LONG_LOG",
        "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
        lambda z: 2 * (over_root(mp.atanh)(z) - 1 - z / 3) / z**2,
        lambda z: z**2 / 2,
        ((0, 0.1716**2), (0, 0.1716**2)),
        (3, 7),
    ),
    Fit(
        "LOG",
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        lambda z: 2 * (over_root(mp.atanh)(z) - 1) / z,
        lambda z: z / 2,
        ((0, 0.1716**2), (0, 0.1716**2)),
        (3, 7),
    ),
    Fit(
        "ERF",
        "erf(x) = x + x P(x^2)",
        lambda z: over_root(mp.erf)(z) - 1,
        lambda z: 1 / over_root(mp.erf)(z),
        ((0, 1), (0, 1)),
        (6, 12),
    ),
    Fit(
        "LOG_ERFC",
        "erf(1 + t) = 1 - exp(P(t))",
        lambda t: mp.log(mp.erfc(1 + t)),
        lambda t: mp.erfc(1 + t) / mp.erf(1 + t),
        ((0, 3), (0, 5)),
        (6, 17),
    ),
    Fit(
        "ERFC",
        "erfc(z) = exp(-z^2) (1 + P(q)) / (1 + 2 z), where q = (z - 4) / (z + 4)",
        lambda q: scaled_erfc(q) - 1,
        lambda q: 1 / scaled_erfc(q),
        ((-1, 0.47), (-1, 0.75)),
        (11, 23),
    ),
]


def weighted_errors(coefficients, points, targets, weights):
    return [
        weight * (mp.polyval(coefficients[::-1], x) - target)
        for x, target, weight in zip(points, targets, weights, strict=True)
    ]


def minimax(points, targets, weights, terms):
    """Remez's exchange algorithm on a grid. The coefficients start with the constant one."""
    chosen = [round((i + 0.25) * (len(points) - 1) / (terms + 1)) for i in range(terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [points[i] ** k for k in range(terms)] + [(-1) ** row / weights[i]]
            for row, i in enumerate(chosen)
        ]
        *coefficients, _ = mp.lu_solve(rows, [targets[i] for i in chosen])
        errors = weighted_errors(coefficients, points, targets, weights)
        sizes = list(map(abs, errors))
        runs = groupby(range(len(points)), key=[error > 0 for error in errors].__getitem__)
        peaks = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == chosen:
            break
        chosen = peaks
    return coefficients


def rounded_fit(fit: Fit, interval, terms: int, dtype) -> tuple[list[float], float]:
    """The coefficients, rounded to `dtype`, and the error that they give in exact arithmetic."""
    low, high = interval
    points = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    targets, weights = list(map(fit.target, points)), list(map(fit.weight, points))
    if fit.starts_with_one:  # P(x) = 1 + x Q(x), so fit Q
        slopes = [(y - 1) / x for x, y in zip(points, targets, strict=True)]
        scaled = [weight * abs(x) for x, weight in zip(points, weights, strict=True)]
        exact = [1, *minimax(points, slopes, scaled, terms - 1)]
    else:
        exact = minimax(points, targets, weights, terms)
    rounded = [float(dtype(coefficient)) for coefficient in exact]
    return rounded, float(max(map(abs, weighted_errors(rounded, points, targets, weights))))


def main() -> None:
    print('"""Written by benchmarks/fit_polynomials.py. Each starts with its constant term."""')
    for fit in FITS:
        print(f"\n# {fit.meaning}\n{fit.name} = {{")
        for element, interval, terms in zip(TYPES, fit.intervals, fit.terms, strict=True):
            coefficients, error = rounded_fit(fit, interval, terms, TYPES[element])
            print(f'    "{element}": (  # relative error {error:.1e}')
            for coefficient in coefficients:
                print(f"        {coefficient!r},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()

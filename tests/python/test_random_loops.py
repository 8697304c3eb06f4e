"""Random small functions either equal their undecorated selves or are refused.

FUZZ_EXAMPLES and FUZZ_SEED give a longer run.
"""

import os
import random

import numpy as np

import autotune
from tests.python.undecorated import assert_same, from_cell

RANKS = {"A": 2, "B": 2, "x": 1, "y": 1, "T": 1}


class Writer:
    """Integers wrap alike in any order, so the results can be compared exactly."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice

    def function(self):
        head = ["s, r = x[0], y[1]", "T = np.zeros(len(x), x.dtype)"]
        body = [line for _ in range(self.pick([1, 1, 1, 2])) for line in self.loop([], [])]
        lines = [*head, *body, f"return {self.pick(['None', 's', 's, r, T', 'T'])}"]
        return "def f(A, B, x, y, n):\n" + "".join(f"    {line}\n" for line in lines)

    def loop(self, indices, scalars):
        name, outer = "ijk"[len(indices)], self.pick(indices or ["1"])
        ends = ["n"] * 6 + ["1, n", "n - 1", "1, n - 1", "n - 1, -1, -1", "0, n, 2", "n - 1, 0, -2"]
        ends += [outer, f"{outer} + 1", f"{outer}, n", f"max(0, {outer} - 1), min(n, {outer} + 2)"]
        ends.append(f"2 * {outer}, min(n, 2 * {outer} + 2)")
        body = self.block([*indices, name], scalars)
        return [f"for {name} in range({self.pick(ends)}):", *_indented(body)]

    def block(self, indices, scalars):
        scalars = list(scalars)
        count = self.pick([1, 1, 1, 1, 2, 2, 3][: 8 - len(indices)])
        return [line for _ in range(count) for line in self.statement(indices, scalars)]

    def statement(self, indices, scalars):
        roll = self.rng.random()
        if roll < 0.35 and len(indices) < 3:
            return self.loop(indices, scalars)
        if roll < 0.47:
            lines = [f"if {self.test(indices, scalars)}:"]
            lines += _indented(self.pick([["continue"]] + [self.block(indices, scalars)] * 4))
            return lines + self.pick([[], ["else:", *_indented(self.simple(indices, scalars))]])
        if roll < 0.62:
            name, value = self.pick("uv"), self.value(indices, scalars)
            scalars.append(name)
            return [f"{name} = {value}"]
        return self.simple(indices, scalars)

    def simple(self, indices, scalars):
        scalar = self.pick(scalars * 2 + ["s", "r"])
        target = self.pick([scalar, *[self.element(indices, "ABByyT")] * 2])
        value = self.value(indices, scalars)
        forms = ["{0} = {1}"] * 3 + ["{0} += {1}"] * 3 + ["{0} -= {1}", "{0} *= {1}"]
        forms += ["{0} = max({0}, {1})", "{0} = {1} + {0}", "if {1} < {0}: {0} = {1}"]
        return [self.pick(forms).format(target, value)]

    def element(self, indices, arrays):
        array = self.pick(arrays)
        names = self.rng.sample(indices, len(indices)) * 2
        odd = [
            "{} + 1",
            "{} - 1",
            "n - 1 - {}",
            "0",
            "-1",
            "2 * {}",
            "{} // 2",
            "{} + i",
            "2 * i + {}",
        ]
        keys = [self.pick(["{}"] * 40 + odd).format(name) for name in names[: RANKS[array]]]
        return f"{array}[{', '.join(keys)}]"

    def value(self, indices, scalars, depth=0):
        if depth > 1 or self.rng.random() < 0.55:
            read = self.element(indices, "AAAAAxxxxxByT")
            return self.pick([read] * 12 + scalars * 6 + ["s", f"x[1] * {self.pick(indices)}"])
        left, right = (self.value(indices, scalars, depth + 1) for _ in range(2))
        forms = ["({} + {})", "({} * {})", "({} - {})", "min({}, {})"]
        forms.append(f"({{}} if {self.test(indices, scalars, depth + 1)} else {{}})")
        return self.pick(forms).format(left, right)

    def test(self, indices, scalars, depth=0):
        one, other = self.pick(indices), self.pick([*indices, "0", "2", "n - 2"])
        of_index = f"{one} {self.pick(['<', '<=', '>', '==', '!='])} {other}"
        of_data = f"{self.value(indices, scalars, depth + 1)} > 0"
        both = f"{of_index} {self.pick(['and', 'or'])} {of_data}"
        return self.pick([of_index, of_index, of_data, of_data, both, f"{one} % 2 == 0"])


def _indented(lines):
    return [f"    {line}" for line in lines]


def test_a_random_function_is_right_or_refused():
    first, count = int(os.environ.get("FUZZ_SEED", 0)), int(os.environ.get("FUZZ_EXAMPLES", 80))
    accepted = 0
    for seed in range(first * count, (first + 1) * count):
        text, rng = Writer(seed).function(), np.random.default_rng(seed)
        n = int(rng.choice([0, 1, 2, 4, 5, 5]))
        extent = max(2, int(rng.choice([n, n + 1, 3 * n])))
        arrays = [rng.integers(-9, 10, (extent,) * RANKS[name]) for name in "ABxy"]
        try:
            with np.errstate(all="ignore"):
                from_cell(text)(*map(np.copy, arrays), n)
        except IndexError:
            continue
        try:
            assert_same(from_cell(text), *arrays, n)
            accepted += 1
        except autotune.InputError as error:
            assert "<cell" in str(error)
        except Exception as error:
            error.add_note(f"seed {seed}, n = {n}, arrays of {extent}:\n{text}")
            raise
    assert accepted > count // 4

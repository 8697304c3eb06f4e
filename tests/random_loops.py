"""Random functions of loops for `autotune.kernel`, each made from a seed.

They keep clear of the differences that docs/python.md lists. Above all, a variable holds one type,
and so do both sides of a choice. The writer learns a type by evaluating on samples.
"""

import random
from dataclasses import replace

import numpy as np

import autotune
from tests.random_calls import (
    CAPTURED_ARRAYS,
    CAPTURED_NUMBERS,
    DEFINITIONS,
    FLOATS,
    TYPES,
    Example,
    check,
    fitted,
    indented,
    mentioned,
    quietly,
    random_array,
    random_change,
    random_specials,
    rounding_expression,
    run,
    source_of,
    type_of,
)

RANKS = {"A": 2, "B": 2, "x": 1, "y": 1, "T": 1, "tail": 1}
SCALARS = {
    "float": ["1.5", "-2.0", "0.5", "0.0"],
    "int": ["3", "-1", "2", "100"],
    "bool": ["True", "False"],
    **{f"np.{name}": [f"np.{name}({value})" for value in (1.5, -2)] for name in FLOATS},
    **{f"np.{name}": [f"np.{name}({value})" for value in (3, 100)] for name in ("int8", "uint8")},
    "np.int64": ["np.int64(2)", "np.int64(-3)"],
}
ARITHMETIC = [
    *["({a} + {b})", "({a} - {b})", "({a} * {b})"] * 5,
    *["({a} * {b} - {b} * {c})", "(-{a})", "abs({a})", "{a} ** 2", "({a} / 4)", "({a} // 2)"],
    *["({a} % 3)", "({a} & {b})", "({a} ^ {b})", "({a} >> 1)", "({a} << 2)", "({a} > {b})"],
    *["np.maximum({a}, {b})", "np.minimum({a}, {b})", "np.floor({a})", "np.sign({a})"],
    *["float({a})", "int({a})", "round({a})", "math.floor({a})", "np.float32({a})"],
    *["np.float64({a})", "(complex({a}, 1) * complex(2, {b})).imag"],
]
HELPERS = ["scaled({a})", "scaled({a}, by=3)", "shifted({a})", "folded({a})", "both({a}, {b})[1]"]
HELPERS += ["cross({a}, {b}, {c}, {a})", "({a}, {b})[-1]"]
CHOICES = ["min({a}, {b})", "max({a}, {b})", "({a} if {test} else {b})"]
UPDATES = [
    *["{t} = {v}", "{t} += {v}"] * 4,
    *["{t} -= {v}", "{t} *= {v}", "{t} = {v} + {t}", "{t} = np.maximum({t}, {v})"],
    *["{t} = max({t}, {v})", "if {v} < {t}: {t} = {v}"],
]
ROUNDED = ["np.exp({a} / 64)", "math.tanh({a})", "math.sqrt(abs({a}))", "{a} / (abs({b}) + 0.5)"]
ROUNDED += ["np.log({a})", "math.hypot({a}, {b})", "np.sin({a})", "{a} ** 0.5", "{a} * 0.1"]
ROUNDED += ["math.atan2({a}, abs({b}) + 0.5)", "abs(complex({a}, {b}))"]
ALIASES = ["y = x", "x = y[::-1]", "B = A", "x = A[0]", "x = B[:, 0]", "A = B.T", "x = y[1:]"]
APART = [
    "A, B = A[:], A[:].T.copy()",
    "y = np.repeat(y, 2)[::2]",
    "x = np.broadcast_to(x[0], len(x))",
]


def check_widened(seed):
    """With `widen=True`, the specification is Numba's build of the function."""
    import numba

    peer = numba.njit(error_model="numpy")  # it goes on after a division by zero, as a kernel does
    return check(random_loops(seed, for_numba=True), autotune.kernel, peer, widen=True)


def random_loops(seed, for_numba=False):
    rng = random.Random(seed)
    is_on_grid = rng.random() < 0.85
    while True:
        with quietly():
            example = Writer(rng, for_numba).example(is_on_grid)
        if (example := fitted(example)) and (not for_numba or fitted(_widened(example))):
            return replace(example, is_scheduled=rng.random() < 0.5)


def _widened(example):
    """With integers that do not wrap, and so give floats as large as Numba's."""
    call = example.calls[0]
    for name in ("uint8", "int8", "uint16", "int16", "int32"):
        call = call.replace(f"'{name}'", "'int64'").replace(f"np.{name}(", "np.int64(")
    return replace(example, calls=(call,))


class Writer:
    parameters = "A, B, x, y, n, s, w, pair"
    rounded_share = 0.15

    def __init__(self, rng, for_numba):
        self.rng, self.pick = rng, rng.choice
        self.for_numba = for_numba  # it takes no captured objects, and only helpers of its own
        usual = self.pick(TYPES)
        self.types = {name: self.pick([usual, usual, self.pick(TYPES)]) for name in "ABxy"}
        self.held = self.pick([*CAPTURED_ARRAYS])
        self.is_held_passed = not for_numba and rng.random() < 0.05  # it is also the argument y
        if self.is_held_passed:
            self.types["y"] = CAPTURED_ARRAYS[self.held]
        self.scalars = {"s": self.pick(["float", "float", "int"]), "w": self.pick(list(SCALARS))}
        self.samples = run(DEFINITIONS)
        for name, dtype in self.types.items():
            self.samples[name] = np.ones((9,) * RANKS[name], dtype)
        for name, kind in self.scalars.items():
            run(f"{name} = {SCALARS[kind][0]}", self.samples)
        self.samples |= {"n": 3, "pair": (2, 0.5)} | dict.fromkeys("ijk", 1)
        self.numbers = ["s", "s", "w", "w", "n", "2", "0.5", "pair[0]", "pair[1]"]
        self.captured = [] if for_numba else rng.sample(CAPTURED_NUMBERS, self.pick([0, 1, 1, 2]))
        self.total_type = None  # of the terms of `total`, which starts as a Python number

    def example(self, is_on_grid):
        is_rounded = is_on_grid and not self.for_numba and self.rng.random() < self.rounded_share
        body = self.body(is_rounded) if is_on_grid else self.rounding_body()
        n = self.pick([0, 1, 2, 3, 4, 4, 5, 5, 5, 9])
        extent = max(2, self.pick([n, n, n + 1, n + 2, min(2 * n, 10)]))
        calls = [self.call(n, extent, is_on_grid, mentioned("\n".join(body)))]
        if not self.for_numba and ((change := random_change(self.rng, body)) or n > 4):
            calls.append(change + self.call(n - (self.rng.random() < 0.1), extent, is_on_grid, []))
        return Example(source_of(self.parameters, body), tuple(calls), is_on_grid, is_rounded)

    def call(self, n, extent, is_on_grid, captured):
        specials = random_specials(self.rng)
        lines = [
            f"{name} = "
            + random_array(self.rng, (extent,) * RANKS[name], dtype, specials, is_on_grid)
            for name, dtype in self.types.items()
        ]
        if self.is_held_passed and self.held.split(".")[0] in captured:
            lines.append(f"y = {self.held}[:{extent}]")
        elif self.rng.random() < 0.2 and self.keeps_types(line := self.pick(ALIASES + APART)):
            lines.append(line)
        s, w = (self.pick(SCALARS[kind]) for kind in self.scalars.values())
        if not is_on_grid and self.scalars["s"] == "float":
            s += " + 0.1"
        return "\n".join([*lines, f"arguments = A, B, x, y, {n}, {s}, {w}, (2, 0.5)"])

    def keeps_types(self, line):
        after = run(line, dict(self.samples))
        return all(after[name].dtype == dtype for name, dtype in self.types.items())

    def rounding_body(self):
        elements, numbers = ["x[i]", "y[i]", "A[i, 0]", "B[0, i]"], ["n", "0.1", *self.captured]
        while True:
            others = ["i", "s", "w", "(s / 3)", *numbers]
            value = rounding_expression(self.rng, self.samples, elements, others, self.pick([2, 3]))
            alone = rounding_expression(
                self.rng, self.samples, ["s", "w"], numbers, self.pick([0, 2])
            )
            if not (self.for_numba and "cross" in value + alone):
                loop = ["for i in range(n):", f"    R[i] = {value}"]
                return ["R = np.zeros(n)", *loop, f"return R, {alone}"]

    def body(self, is_rounded):
        head = ["p, r = x[0], y[1]", "T = np.zeros(len(x), x.dtype)", "tail = y[1:]"]
        run("\n".join(head), self.samples)
        lines = [line for _ in range(self.pick([1, 1, 1, 2])) for line in self.loop([], [])]
        if self.rng.random() < 0.15:
            whole = ["y[:] = x", "T[1:] = x[:-1]", "B[0] = 1", "y[:2] += x[-2:]", "T[:] = A[:, 1]"]
            line = self.pick(whole + ["bump(y, 1)", "bump(B[1], 2)"] * (not self.for_numba))
            if len(set(self.types.values())) == 1:
                lines = self.pick([[line, *lines], [*lines, line]])
        results = self.pick([[], ["p"], ["p", "r", "T"], ["T", "y"], ["r", "T"]])
        if self.total_type:
            head.append(f"total = {'0.0' if issubclass(self.total_type, np.floating) else '0'}")
            results.append("total")
        if is_rounded:
            lines += self.rounded()
            results.append("rounded")
        returned = "".join(f"{name}, " for name in results).strip() or "None"
        return [*head, *lines, f"return {returned}"]

    def rounded(self):
        while True:
            a, b = (self.pick(["x[i]", "y[i]", "T[i]", "B[i, 0]"]) for _ in "ab")
            value = self.pick(ROUNDED).format(a=a, b=b)
            if kind := self.type_of(value):
                start = f"rounded = np.zeros(n, np.{np.dtype(kind)})"
                return [start, "for i in range(n):", f"    rounded[i] = {value}"]

    def type_of(self, text):
        return type_of(text, self.samples)

    def loop(self, indices, scalars):
        name, outer = "ijk"[len(indices)], self.pick(indices or ["1"])
        if self.rng.random() < 0.15:
            item = f"e{name}"
            row = self.pick(["x", "x[1:]", f"A[{outer}]", f"A[:, {outer}]", "y"])
            forms = [f"{name}, {item} in enumerate({row})"]
            forms.append(f"{name}, {item} in zip(range(n), {row})")
            run(f"{item} = {row}[0]", self.samples)
            header, scalars = self.pick(forms), [*scalars, item]
        else:
            ends = ["n"] * 9 + ["len(x)", "1, n", "n - 1", "1, n - 1", "n - 1, -1, -1", "0, n, 2"]
            ends += ["n - 1, 0, -2", outer, f"{outer} + 1", f"{outer}, n"]
            ends.append(f"max(0, {outer} - 1), min(n, {outer} + 2)")
            ends.append(f"2 * {outer}, min(n, 2 * {outer} + 2)")
            header = f"{name} in range({self.pick(ends)})"
        return [f"for {header}:", *indented(self.block([*indices, name], scalars))]

    def block(self, indices, scalars):
        scalars = list(scalars)
        count = self.pick([1, 1, 1, 1, 2, 2, 3][: 8 - len(indices)])
        return [line for _ in range(count) for line in self.statement(indices, scalars)]

    def statement(self, indices, scalars):
        roll = self.rng.random()
        if roll < 0.28 and len(indices) < 3:
            return self.loop(indices, scalars)
        if roll < 0.4:
            lines = [f"if {self.test(indices, scalars)}:"]
            lines += indented(self.pick([["continue"]] + [self.block(indices, scalars)] * 6))
            return lines + self.pick([[], ["else:", *indented(self.update(indices, scalars))]])
        if roll < 0.52:
            names = [f"v{len(self.samples) + n}" for n in range(self.pick([1, 1, 1, 2]))]
            line = f"{', '.join(names)} = {', '.join(self.value(indices, scalars) for _ in names)}"
            run(line, self.samples)
            scalars += names
            return [line, *self.update(indices, scalars)]
        if roll < 0.57 and not self.for_numba:
            self.samples["c"] = 1
            items = self.pick(["TAPS", "(1, 2)", "static(range(2))", "reversed(TAPS)"])
            return [f"for c in {items}:", *indented(self.update(indices, [*scalars, "c", "c"]))]
        return self.update(indices, scalars)

    def update(self, indices, scalars):
        while True:
            value = self.value(indices, scalars)
            if self.rng.random() < 0.12:
                kind = self.type_of(f"0 + {value}")
                if kind and kind is (self.total_type or kind) and kind is not float:
                    self.total_type = kind
                    return [f"total += {value}"]
                continue
            variable = self.pick([name for name in scalars if name[0] == "v"] * 2 + ["p", "r"])
            written = self.element(indices, "BBBy" if indices[1:] else ["y", "y", "T", "B", "tail"])
            target = self.pick([variable, written, written, written])
            form = self.pick(UPDATES)
            if self.fits(form, target, value):
                return [form.format(t=target, v=value)]

    def fits(self, form, target, value):
        """A variable keeps its type. An element converts what it gets, if that is defined."""
        wanted = self.type_of(target)
        if "max(" in form or "<" in form:
            return self.type_of(value) is wanted
        sign = form.split()[1][:-1]
        result = (
            f"{target} {sign} {value}" if sign else form.format(t=target, v=value).split("= ", 1)[1]
        )
        if (found := self.type_of(result)) is None or "[" not in target:
            return found is wanted
        return (
            np.dtype(found).kind != "f" or np.dtype(wanted).kind == "f" or self.may_truncate(wanted)
        )

    def may_truncate(self, kind):
        return np.dtype(kind).kind != "u" and not self.for_numba and self.rng.random() < 0.2

    def element(self, indices, arrays):
        array = self.pick(arrays)
        names = self.rng.sample(indices, len(indices)) * 2
        odd = ["{} + 1", "{} - 1", "n - 1 - {}", "0", "-1", "2 * {}", "{} // 2", "{} + i"]
        odd += ["2 * i + {}", "min({} + 1, n - 1)", "({} + 1) % len(x)"]
        if arrays[:2] == "AA":  # a read, whose index may come from data
            odd += ["int(x[{}] > 0)", "np.int8(A[i, {}] < 1) * -2", "int(x[{}] > 1) + i"] * 2
        keys = [self.pick(["{}"] * 50 + odd).format(name) for name in names[: RANKS[array]]]
        if len(keys) == 1:
            return f"{array}[{keys[0]}]"
        return array + self.pick(["[{}, {}]"] * 6 + ["[{}][{}]", ".T[{}, {}]"]).format(*keys)

    def leaf(self, indices, scalars):
        index = self.pick(indices)
        leaves = [self.element(indices, "AAAAAAAxxxxxxxxByT")] * 14 + scalars * 5
        leaves += [self.pick(self.numbers)] * 4 + self.captured * 3 + [index]
        if not self.for_numba:
            leaves += [self.pick([f"{self.held}[{index}]", f"summed(A[{index}])"])]
            leaves += (
                [f"{self.held}[{index}]", f"{self.held}[{index} + 1]"] * 6 * self.is_held_passed
            )
        return self.pick(leaves * 3 + ["p"])

    def value(self, indices, scalars, depth=0):
        while depth < 2 and self.rng.random() < (0.8, 0.3)[depth]:
            form = self.pick(ARITHMETIC + CHOICES * 2 + HELPERS * (not self.for_numba))
            parts = {
                name: self.value(indices, scalars, depth + 1)
                for name in "abc"
                if f"{{{name}}}" in form
            }
            if self.for_numba and form in ("(-{a})", "np.sign({a})"):
                # Numba wraps an unsigned number before it widens it, and takes 255's sign for -1.
                parts["a"] = f"(1 * {parts['a']})"
            if form in CHOICES:
                # With the running value second, a maximum treats NaN otherwise than Python does.
                is_running = parts["b"][0] in "prvByTt"
                if self.type_of(parts["a"]) is not self.type_of(parts["b"]) or is_running:
                    continue
            text = form.format(**parts, test="{test}" in form and self.test(indices, scalars, 2))
            if self.type_of(text):
                return text
        return self.leaf(indices, scalars)

    def test(self, indices, scalars, depth=1):
        one, other = self.pick(indices), self.pick([*indices, "0", "2", "n - 2"])
        compare = self.pick(["<", "<=", ">", ">=", "==", "!="])
        of_index = f"{one} {compare} {other}"
        of_data = f"{self.value(indices, scalars, depth)} {compare} {self.pick(['0', '1', 's'])}"
        both = f"{of_index} {self.pick(['and', 'or', 'and not'])} {of_data}"
        return self.pick([of_index, of_index, of_data, of_data, both, f"{one} % 2 == 0"])

"""Random whole programs for `autotune.kernel`: random loops, among the forms that no kernel has.

A form is a few lines with holes. `...` is a block, `{k}` the index of a loop that the form starts,
and `{i}` any index around the line. The other holes are named after the writer's methods.
"""

import random
import re
from dataclasses import replace

import numpy as np

import autotune
from tests.random_calls import check, fitted, quietly, random_array, run
from tests.random_loops import Writer, random_loops

LOOPS = """
{k} = -1
while {k} < n - 1:
    {k} += 1
    ...

{k} = n
while {k} > 0 and ({test}):
    {k} -= 1
    ...
else:
    count += 10

{k} = 0
while True:
    {k} += 1
    if {k} >= n or {test}:
        break
    ...

for {k} in range(n):
    ...
    if {test}:
        break
else:
    count += 1

for {k} in range(n):
    if {test}:
        return {value}, count
    ...

for {k} in range({ends}):
    ...

for {k} in range({ends}):
    ...
count += {k}

for {k}, _ in np.ndindex(n, 2):
    ...

for {k} in range(1, n):
    {recurrence}

for {k} in range(n):
    if {test}:
        T[count] = x[{k}]
        count += 1

for {k} in range(n):
    row = np.zeros({k} + 1, x.dtype)
    row[{i}:] += x[{k}]
    for q in range(len(row)):
        T[q] += row[q]

for {k} in range(n):
    if {test}:
        found.append({i} + count)

for {k} in range(n):
    {complex_update}

for {k} in range(n):
    {array_update}

for {k} in range(n):
    y[{k}] = y[{k}] > x[ids[{k}]]

for {k} in range(n):
    steps = 0
    while steps < {k} and ({test}):
        steps += 1
        count += 1
    U[{k}] = steps
    {scatter}

for {k} in range(n):
    steps = 0
    while steps < {k} and ({test}):
        steps += 1
        T[{k}] += x[steps]
    count += 1
"""
COMPOUND = """
for step in range(2):
    ...
    {swap}

for step in range(2):
    for part in range(step + 1):
        ...

if {option}:
    ...
else:
    ...

def inner(q, by=2):
    if x[q] > s:
        return x[q] * by
    T[q] += x[0]
    return x[q - 1] * by
p = inner({i}) + inner(ids[{i}], by=1)
"""
IN_PYTHON = """
count += len(str(n)) + len(set(ids.tolist()))

T[:] = np.sort(x)

B[{i}].sort()

count += sorted([{i}, n, 2])[1]

try:
    y[ids[{i}] * 2] = y[0]
    count += 1
except IndexError:
    count -= 1

with np.errstate(all="ignore"):
    ...
"""
SIMPLE = """
{array_update}; {array_update}; {array_update}; {array_update}; {array_update}; {complex_update}
{swap}; {scatter}; {scatter}; count += 1; count += int({test}); if {test}: return {vector}, p
if {test}: raise RuntimeError(count); assert n < 5 or {test}
"""
JUMPS = "if {test}: break; if {test}: continue; if {test}: return count"
ENDS = "ids[{i}]; ids[0], ids[{i}] + 1; 0, n, abs(ids[{i}]) + 1; count, n; int(x[{i}] > 0), n"
OPTIONS = "mode is None; mode == 'fast'; mode; not mode and n > 2; s > 0; len(x) > n; pair[0] < w"
SWAPS = "T, U = U, T; T, U = U, T; x, T = T, x; A = A.T; T = T[::-1]; T, U = U + T, T; T = T.copy()"
RECURRENCES = """
T[{k}] = T[{k} - 1] + x[{k}]; y[{k}] -= y[{k} - 1]; B[{k}] += B[{k} - 1]; p, T[{k}] = T[{k}] + p, p
B[:, {k}] = B[:, {k} - 1] * 2; T[{k}] = max(T[{k} - 1], x[{k}]); T[{k}] = x[{k}] - T[:{k}] @ x[:{k}]
"""
VECTOR_LEAVES = """
x; x; x; y; y; T; A[{i}]; A[:, {i}]; B[{i}]; x[ids]; y[::-1]; np.arange(len(x)); z.imag
A[ids, {i}]; A.ravel()[1 : len(x) + 1]; np.linspace(1, len(x), len(x)); np.nanmax(A, axis=1)
np.bincount(ids % len(x), minlength=len(x)); A[ids, ids[::-1]]; np.full(len(x), {value})
"""
VECTORS = """
({vector} + {vector}); ({vector} - {vector}); ({vector} * {vector}); ({vector} * {value})
({value} - {vector}); np.where({mask}, {vector}, {vector}); np.maximum({vector}, {vector})
abs({vector}); np.cumsum({vector}); (A @ {vector}); ({vector} @ B); np.take({vector}, ids)
{vector}.astype(np.float32); ({mask}).astype(np.int8); (A * {vector}).sum(axis=0); {vector}[::-1]
np.concatenate(({vector}[{i}:], {vector}[:{i}])); np.clip({vector}, 0, 2); (z * {vector}).real
np.outer({vector}, x).max(axis=1); ({vector} // 2); (A @ B)[{i}]; {vector}[ids]
"""
MASKS = "{vector} > 0; {vector} <= {value}; (x < y) & (ids != 1); ~({vector} == {vector})"
REDUCTIONS = """
{vector}.sum(); {vector}.max(); {vector}[{i}:].min(); {vector}[:{i}].sum(); np.argmax({vector})
({vector} @ {vector}); ({mask}).any(); np.nansum({vector}); {vector}[{mask}].sum(); {vector}[{i}]
len(x[{mask}]); A[:{i}, {i}:].sum(); np.count_nonzero({vector}); sum(e * 2 for e in {vector})
"""
ARRAY_UPDATES = """
T[:] = {vector}; y[:] = {vector}; B[{i}] = {vector}; B[:, {i}] += {vector}; T += {vector}
y[1:] = y[:-1]; y[:-1] += y[1:]; T[::-1] = T; B[:] = B.T; B += B[{i}]; B[1:] -= B[:-1] * 2
y[:{i}] = {vector}[:{i}]; T[{i}:n] -= {vector}[{i}:n]; y[::2] = {value}; y[1:n] = {vector}[: n - 1]
y[{mask}] = {value}; T[{mask}] += x[0]; y[x > 0] = {vector}[x > 0]; B[{mask}] = 1; B[A > B] *= 2
y[y > 0] = y[y > 0] * x[y > 0]; T[x > 0] = x[x > 0] - T[x > 0]; y[x > y] = -y[x > y]
y[ids] = {vector}; T[ids] += {vector}; B[ids, {i}] = {value}; y[ids[:n]] = y[:n]; B[:] = A @ B
B[1:-1, 1:-1] = A[2:, 1:-1] + B[1:-1, :-2]; B[:n, :n] += np.outer(x[:n], y[:n])
"""
SCATTERS = "y[ids[{i}]] += {value}; T[ids[{i}]] = {value}; B[ids[{i}], {i}] -= {value}"
COMPLEX_UPDATES = """
z[{i}] = z[{i}] * z[{i} - 1] + {value}; z[{i}] += complex({value}, 1); phase = phase * 1j + z[{i}]
z *= 1j; z[:] = z.conj() * {vector}; phase += (z * z[::-1]).sum(); z.real[{i}] = {value}
z[{i}] = phase.conjugate() - z[ids[{i}]] / 2; count += int(z[{i}] == z[0]); z[1:] -= z[:-1] ** 2
"""
VARIABLES = {
    "count": "0",
    "i": "1",
    "p": "x[0]",
    "r": "y[1]",
    "T": "x[::-1].copy()",
    "U": "x.copy()",
    "tail": "y[1:]",
    "phase": "z[0]",
    "found": "[0]",
}
RESULTS = "x[1:n]; B[::2].T; y[ids]; (x + y)[n:]; A[-1]; x[x > 0]; np.cumsum(A, axis=0)[1:]; None"


def check_loops(seed):
    """Random loops are mostly one kernel, and the rest of them have recurrences or overlaps."""
    rng = random.Random(f"kind {seed}")
    example = random_loops(seed) if rng.random() < 0.65 else random_program(seed)
    # Compiling is nearly all of the cost, so most examples are spared the dearer kinds of it.
    example = replace(
        example,
        is_scheduled=rng.random() < 0.3,
        has_small_regions=rng.random() < 0.25,
        is_brief=rng.random() < 0.6,
        threads=rng.choice([1, 3]),
    )
    return check(example, autotune.kernel)


def random_program(seed):
    rng = random.Random(seed)
    may_fail = rng.random() < 0.2
    while True:
        with quietly():
            example = ProgramWriter(rng, may_fail).example(is_on_grid=True)
        if example := fitted(example, may_fail):
            return example


class ProgramWriter(Writer):
    parameters = f"{Writer.parameters}, ids, z, mode"
    rounded_share = 0

    def __init__(self, rng, may_fail):
        super().__init__(rng, for_numba=False)
        self.may_fail = may_fail
        self.index_type = self.pick(["int64", "int64", "int32", "int8"])
        self.complex_type = self.pick(["complex64", "complex128"])
        self.samples["ids"] = np.ones(9, self.index_type)
        self.samples["z"] = np.ones(9, self.complex_type)
        run("\n".join(f"{name} = {start}" for name, start in VARIABLES.items()), self.samples)
        self.statements_left, self.operations_left = self.pick([2, 3, 4]), 5

    def call(self, n, extent, is_on_grid, captured):
        ids = self.rng.choices(range(self.pick([0, -extent]), extent), k=extent)
        if self.may_fail and self.rng.random() < 0.6:
            ids[self.rng.randrange(extent)] = self.pick([extent, -extent - 1, 100])
        real, imag = (random_array(self.rng, (extent,), "float32") for _ in "ri")
        lines = [
            super().call(n, extent, is_on_grid, captured),
            f"ids = np.array({ids}, '{self.index_type}')",
            f"z = ({real} + 1j * {imag}).astype('{self.complex_type}')",
            f"arguments += ids, z, {self.pick([None, 'fast', True, False])!r}",
        ]
        return "\n".join(lines)

    def body(self, is_rounded):
        lines = self.new_statement([], [])
        while self.statements_left > 0:
            lines += self.statement([], [])
        words = re.findall(r"\w+", "\n".join(lines))
        names = [name for name in VARIABLES if name in words]
        head = [f"{name} = {VARIABLES[name]}" for name in names]
        results = [name for name in names if name != "i" or self.rng.random() < 0.2]
        results.append(self.pick(options(RESULTS)))
        if self.total_type:
            head.append(f"total = {'0.0' if issubclass(self.total_type, np.floating) else '0'}")
            results.append("total")
        return [*head, *lines, f"return {', '.join(results)},"]

    def block(self, indices, scalars):
        lines = self.statement(indices, scalars := list(scalars))
        if self.statements_left > 0 and self.rng.random() < 0.4:
            lines += self.statement(indices, scalars)
        return lines

    def statement(self, indices, scalars):
        if self.statements_left > 0 and self.rng.random() < 0.6:
            return self.new_statement(indices, scalars)
        self.statements_left -= 1
        if self.statements_left < 0:
            return self.update(indices or ["i"], scalars)
        return super().statement(indices, scalars) if indices else self.loop([], scalars)

    def new_statement(self, indices, scalars):
        self.statements_left -= 1
        kinds = [options(SIMPLE)] * 4 + [forms(COMPOUND)] * 2 + [forms(IN_PYTHON)] * 2
        kinds += [forms(LOOPS)] * (7, 2, 1, 0)[len(indices)] + [options(JUMPS)] * 2 * bool(indices)
        form, lines = self.pick(self.pick(kinds)), []
        name = "ijk"[len(indices)] if "{k}" in form else None
        for line in form.splitlines():
            margin = line[: -len(line.lstrip())]
            around = [*indices, name] if name and margin else indices
            if line.endswith("..."):
                lines += [margin + each for each in self.block(around, scalars)]
            else:
                lines.append(self.filled(line, around or ["i"], scalars))
                lines[-1] = lines[-1].replace("{k}", name or "")
        return lines

    def filled(self, form, indices, scalars):
        tables = {"ends": ENDS, "option": OPTIONS, "swap": SWAPS, "recurrence": RECURRENCES}
        tables |= {"mask": MASKS, "complex_update": COMPLEX_UPDATES}

        def fill(hole):
            if hole[1] in tables:
                return self.filled(self.pick(options(tables[hole[1]])), indices, scalars)
            if hole[1] in "ik":
                return self.pick(indices) if hole[1] == "i" else hole[0]
            return getattr(self, hole[1])(indices, scalars)

        return re.sub(r"{(\w+)}", fill, form)

    def typed(self, table, indices, scalars):
        """An expression of one of these forms that Python can evaluate."""
        while not self.type_of(text := self.filled(self.pick(options(table)), indices, scalars)):
            pass
        return text

    def vector(self, indices, scalars):
        self.operations_left -= 1
        is_leaf = self.operations_left < 0 or self.rng.random() < 0.45
        return self.typed(VECTOR_LEAVES if is_leaf else VECTORS, indices, scalars)

    def array_update(self, indices, scalars, table=ARRAY_UPDATES):
        """It converts no float to an integer, which is undefined out of the integer's range."""
        while True:
            line = self.filled(self.pick(options(table)), indices, scalars)
            target, value = map(self.type_of, re.split(r" [-+*]?= ", line))
            if target and value and (np.dtype(target).kind == "f" or np.dtype(value).kind != "f"):
                return line

    def scatter(self, indices, scalars):
        return self.array_update(indices, scalars, SCATTERS)

    def value(self, indices, scalars, depth=1):
        return super().value(indices, scalars, depth)

    def leaf(self, indices, scalars):
        roll = self.rng.random()
        if roll < 0.12 and self.operations_left > 0:
            return self.typed(REDUCTIONS, indices, scalars)
        if roll < 0.25:
            return self.typed("count; x[ids[{i}]]; A[{i}, ids[{i}]]; y[count]", indices, scalars)
        return super().leaf(indices, scalars)


def options(table):
    return re.split(r"; |\n", table.strip())


def forms(table):
    return table.strip().split("\n\n")

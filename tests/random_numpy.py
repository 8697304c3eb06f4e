"""Random NumPy functions for `autotune.fuse`, each made from a seed."""

import random
from dataclasses import replace

import numpy as np

import autotune
from autotune.python.fuse import Fused
from space.reference.evaluate import evaluate
from tests.random_calls import (
    CAPTURED_ARRAYS,
    CAPTURED_NUMBERS,
    DEFINITIONS,
    TYPES,
    UNFIT,
    Example,
    check,
    fitted,
    quietly,
    random_array,
    random_change,
    random_specials,
    rounding_expression,
    run,
    source_of,
)

PARAMETERS = "x, y, z, s, n, w"
NUMBERS = ("2", "-3", "0.5", "True", "np.float32(1.5)", "np.int16(3)", "s", "n", "(n + 1)", "-s")
NUMBERS += ("w", "w", "(s * n)", "(n // 2)")
NUMPY_SCALARS = ("np.float32({})", "np.float64({})", "np.int8({})", "np.uint8({})", "np.int64({})")
OPERATORS = ("+", "-", "*", "+", "-", "*", "&", "|", "^", "<", "<=", "==", "!=", ">")
EXACT = """
{a} {op} {b}; {a} {op} {b}; {a} {op} {number}; {number} {op} {a}; -{a}; ~{a}; abs({a}); {a} ** 2
{a} // 2; {a} % 3; {a} / 4; {a} >> 1; np.maximum({a}, {b}); np.minimum({a}, {number}); np.floor({a})
np.fmax({a}, {b}); np.square({a}); np.logical_and({a}, {b}); np.logical_not({a}); np.sign({a})
np.where({a} > 0, {b}, {number}); np.where({a}, {b}, {c}); np.where({a}, 1, {number})
np.clip({a}, 0, 2); {a}.clip(-1.5, {b}); ({a} > 1).astype('{type}'); {a}.astype('float32')
{a}.sum({axes}{keep}); np.sum({a}, axis={axis}{keep}); {a}.max({axes}{keep}); np.min({a}, {axes})
({a} > 0).prod({axes}); {a}.any({axes}{keep}); np.all({a}, {axis}); {a}.argmax({axis}{keep})
np.argmin({a}); np.add.reduce({a}); np.count_nonzero({a}, {axis}); np.ptp({a}, {axis})
{a}[{key}]; {a}[{key}]; {a}[{key}]; {a}[{key}]; {a}.T; {a}.transpose({order}); {a}.swapaxes(0, -1)
np.moveaxis({a}, {axis}, 0); np.expand_dims({a}, {axis}); {a}.squeeze(); np.flip({a}, {axes})
{a}.reshape({shape}).copy(); {a}.flatten(); {a}.reshape(len({a}), -1) + 0; {a}.copy()
np.broadcast_to({a}, (2, *{a}.shape)); {a}.diagonal({small}); np.trace({a}); np.triu({a}, {small})
{a} @ {b}; {a} @ {a}.T; np.dot({a}, {b}); np.inner({a}, {a}); np.outer({a}, {b}); np.vdot({a}, {a})
np.einsum('{einsum}', {a}, {b}, {c}); np.einsum('...i,...i', {a}, {b}); np.subtract.outer({a}, {b})
np.concatenate([{a}, {b}, {a}], {axis}); np.stack([{a}, -{a}], {axis}); np.hstack([{a}, {a}])
np.repeat({a}, 2, {axis}); np.tile({a}, (2, 1)); np.diag({a}); np.column_stack([{a}, {a}])
np.nansum({a}, {axis}); np.polyval([2, 0, -1], {a}); np.take({a}, ({b} > 0) * -1, {axis})
{a}[({b} > 1).astype('uint8')]; {a}[..., {b}.argmax() % 2]; {a}[({b} > 0) - 1, ..., ({b} < 2) * 1]
(({a} + 1j) * ({b} - 2j)).real; np.conj({a} * 1j + {b}).sum({axis}).imag; np.nanmax({a}, {axis})
np.roll({a}, {small}, {axis}); np.pad({a}, (1, 2), '{mode}'); np.diff({a}, axis={axis})
np.split({a}, 2, {axis})[1]; sliding_window_view({a}, 2, {axis}); np.zeros_like({a})
np.full({a}.shape, {number}); {a} * {a}.shape[{axis}]; {a} - len({a}); {a}[: {a}.shape[0] // 2]
{a} + np.arange({a}.shape[-1]); {a} * np.array([1, 2], 'int8'); np.asarray({a}, 'float64')
{a} * {b} - {c} * {a}; {a} * {number}; {a} + {number}; {a} - {number} * {number}; np.isnan({a})
scaled({a}); scaled({a}, by={number}); shifted({a}); both({a}, {b})[1]; cross({a}, {b}, {c}, {a})
{a} + HELD[: {a}.shape[-1]]; {a} * OWNER.array[1 : {a}.shape[-1] + 1]; {a} * TAPS; {a}[TAPS]
sum(c * {a} for c in TAPS); sum(row for row in {a}); [{a}, {b}][n - 1]; dict(u={a}, v={b})['v']
np.stack([each + 1 for each in ({a}, {a} * 2)]); {a} if {number} > 1 else {b}; {a}[n]; {a}[:n]
{a}[tuple(TAPS)]; sum(u * v for u, v in zip({a}, reversed({b}))); max(TAPS) * {a}
"""
ROUNDED = """
{a}.mean({axes}{keep}); {a}.var({axes}{keep}); {a}.std({axis}, ddof=1); np.linalg.norm({a})
np.exp({a} / 64); np.sqrt(abs({a})); {a} / (abs({b}) + 0.5)
abs({a} + 1j * {b}); np.arctan2({a}, abs({b}) + 0.5); np.nanmean({a}, {axis})
np.tanh({a}); {a} / np.sqrt({a}.size); {a} ** 0.5
{a} * {a}.shape[0] ** -0.5; {a} * math.sqrt(s); {a} * 0.1
{a} * math.log(1 + {a}.size); {a} * (1 / len({a})); {a} if n > 1 else -{a}
"""
WRITES = """
{a} += {b}; {a} *= {number}; {a}[{key}] = {number}; {a}[{key}] += 1; {a}[{key}] = {b}[{key}]
{a}[{a} > 1] = 0; np.add({a}, {b}, out={a}); {a}[::-1] = {a}; {a}[1:] -= {a}[:-1]
"""
RESULTS = ["{a}, {b}", "{a}, {b}", "{a},", "[{a}], {{'b': ({b}, n)}}", "{a}, {b}, {a}"]
ALIASES = ["y = x", "y = x[::-1]", "z = x.T", "z = y[0]", "x = np.broadcast_to(x, x.shape)"]


def check_numpy(seed):
    return check(random_numpy(seed), autotune.fuse)


def random_numpy(seed):
    rng = random.Random(seed)
    is_on_grid = rng.random() < 0.85
    while True:
        with quietly():
            example = _example(rng, is_on_grid)
        if example := fitted(example):
            return replace(example, is_scheduled=rng.random() < 0.5)


def evaluate_function(function, *values):
    """What the fused function returns, worked out by the NumPy evaluator."""
    fused = Fused(function)
    arguments = dict(zip(fused.parameters, fused.bind(values, {})[0], strict=True))
    return _evaluated(fused.translate(arguments))(*arguments.values())


def assert_same(result, expected, rtol=2e-5, atol=1e-5):
    if isinstance(expected, tuple):
        for one, other in zip(result, expected, strict=True):
            assert_same(one, other, rtol, atol)
        return
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(result, expected, rtol, atol)
    else:
        np.testing.assert_array_equal(result, expected)


def _evaluated(translation):
    def run(*values):
        definition = translation.source.definition
        names = [parameter.name for parameter in definition.inputs]
        inputs = dict(zip(names, translation.inputs(values), strict=True))
        sizes = definition.bind({name: np.shape(value) for name, value in inputs.items()}, {})
        outputs = evaluate(definition.program(sizes), inputs)
        for name in inputs.keys() & outputs.keys():
            inputs[name][...] = outputs[name]
        results = tuple(array[()] for array in outputs.values())
        return translation.result(results if len(results) > 1 else results[0], values)

    return run


def _example(rng, is_on_grid):
    lengths = [rng.choice([1, 2, 2, 3, 4, 4, 6] * 6 + [0, 9]) for _ in range(3)]
    shapes = [tuple(rng.choices(lengths, k=rng.choice([1, 2, 2, 2, 3]))) for _ in "xyz"]
    shapes = shapes if is_on_grid else [(9,), (2, 9), (9,)]
    types, scalar = rng.choices(TYPES, k=3), rng.choice(NUMPY_SCALARS)
    specials = random_specials(rng)
    alias, lines = rng.choice(ALIASES + [""] * 40) * is_on_grid, []
    if "y[0]" in alias and not shapes[1][0]:
        alias = ""
    if is_on_grid and rng.random() < 0.04:  # a captured array is also an argument
        held = f"{rng.choice([*CAPTURED_ARRAYS])}[:4]"
        alias, lines = (
            f"x = {held}",
            rng.sample([f"t = x + {held}", rng.choice(["x += 1", "pass"])], 2),
        )

    def call(s, n, w):
        arrays = [
            random_array(rng, *each, specials, is_on_grid)
            for each in zip(shapes, types, strict=True)
        ]
        made = [f"{name} = {array}" for name, array in zip("xyz", arrays, strict=True)]
        last = f"arguments = x, y, z, {s if is_on_grid else s + 0.1}, {n}, {scalar.format(w)}"
        return "\n".join(filter(None, [*made, alias, last]))

    calls = [call(1.5, 2, 3)]
    captured = rng.sample(CAPTURED_NUMBERS, rng.choice([0, 1, 1, 2]))
    if is_on_grid:
        body = _body(rng, calls[0], lines, [*NUMBERS, *captured * 6], np.inf in specials)
    else:
        numbers = ["s", "w", "0.1", "(s / 3)", *captured]
        arrays = rounding_expression(rng, _namespace(calls[0]), "xyz", numbers, rng.choice([2, 3]))
        body = [f"return {arrays} * np.ones(9, 'int8'),"]
    if (change := random_change(rng, body)) or rng.random() < 0.3:
        calls.append(change + call(rng.choice([1.5, 4.0, 2]), rng.choice([2, 2, 1]), 100))
    is_rounded = body[-1].endswith("rounded")
    return Example(source_of(PARAMETERS, body), tuple(calls), is_on_grid, is_rounded)


def _body(rng, call, lines, numbers, has_infinities):
    """Each line is tried on real arrays, and kept if NumPy accepts it and its floats are exact."""
    wanted, is_rounded = len(lines) + rng.randint(1, 5), rng.random() < 0.3
    values = _values(call, lines)
    while len(lines) < wanted + is_rounded:
        if len(lines) == wanted:
            start, forms = "rounded = ", ROUNDED
        else:
            start, forms = ("", WRITES) if rng.random() < 0.2 else (f"t{len(lines)} = ", EXACT)
        form = rng.choice(forms.strip().replace("\n", ";").split(";")).strip()
        if has_infinities and "einsum" in form:
            continue  # it may sum before it multiplies, and inf * (a + b) is not inf * a + inf * b
        line = start + _fill(rng, form, values, numbers)
        try:
            values = _values(call, [*lines, line])
        except UNFIT:
            continue
        lines.append(line)
    results = rng.choice(RESULTS).format(a=list(values)[-1], b=rng.choice(list(values)))
    return [*lines, f"return {results.rstrip(',')}, rounded" if is_rounded else f"return {results}"]


def _namespace(call):
    return run(f"{PARAMETERS} = arguments", run(call, run(DEFINITIONS)))


def _values(call, lines):
    names = _namespace(call)
    for line in lines:
        run(line, names, is_watched=True)
    return {name: names[name] for name in names if name[0] in "txyz"}


def _fill(rng, form, values, numbers):
    a, b, c = rng.choices(list(values), [1.6**n for n in range(len(values))], k=3)
    shape = np.shape(values[a])
    rank = len(shape)
    labels = ["".join(rng.choices("ijkl", k=np.ndim(values[name]))) for name in (a, b, c)]
    kept = "".join(rng.sample("ijkl", rng.randint(0, 2)))
    ends = ["", "", "", "0", "1", "2", "-1", "-2", "5", "n", "-n", "n + 1"]
    items = [
        f"{rng.choice(ends)}:{rng.choice(ends)}:{rng.choice([1, 1, -1, 2, -2])}" for _ in "123"
    ]
    items += [":", "0", "-1", "None", "...", "n"]
    return form.format(
        **{"a": a, "b": b, "c": c, "op": rng.choice(OPERATORS), "number": rng.choice(numbers)},
        axis=rng.randrange(-rank, rank) if rank else 0,
        axes=rng.choice([None, -1, 0, tuple(rng.sample(range(rank), rng.randint(0, rank)))]),
        keep=rng.choice(["", ", keepdims=True"]),
        key=", ".join(rng.sample(items, rng.randint(1, 3))),
        order=rng.sample(range(rank), rank),
        shape=rng.sample([-1, *rng.choices([1, 2, 3, *shape], k=2)], rng.randint(1, 3)),
        type=rng.choice(TYPES),
        small=rng.randint(-2, 2),
        mode=rng.choice(["constant", "edge", "wrap"]),
        einsum=",".join(labels) + rng.choice(["", f"->{kept}"]),
    )

"""Random NumPy functions, and a comparison of their traces with NumPy that compiles nothing."""

import math
import random
import warnings

import numpy as np

from autotune.python.fuse import Fused
from space.errors import InputError
from space.reference.evaluate import evaluate

TYPES = ("float32", "float64", "int8", "uint8", "int32", "int64", "bool")
NUMBERS = ("2", "-3", "0.5", "True", "np.float32(1.5)", "np.int16(3)", "s", "n", "(n + 1)", "-s")
OPERATORS = ("+", "-", "*", "+", "-", "*", "&", "|", "^", "<", "<=", "==", "!=", ">")
# On whole numbers and halves all of these are exact, so no rounding can tip a comparison.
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
np.nansum({a}, {axis}); np.polyval([2, 0, -1], {a})
np.roll({a}, {small}, {axis}); np.pad({a}, (1, 2), '{mode}'); np.diff({a}, axis={axis})
np.split({a}, 2, {axis})[1]; sliding_window_view({a}, 2, {axis}); np.zeros_like({a})
np.full({a}.shape, {number}); {a} * {a}.shape[{axis}]; {a} - len({a}); {a}[: {a}.shape[0] // 2]
{a} + np.arange({a}.shape[-1]); {a} * np.array([1, 2], 'int8'); np.asarray({a}, 'float64')
"""
ROUNDED = """
{a}.mean({axes}{keep}); {a}.var({axes}{keep}); {a}.std({axis}, ddof=1); np.linalg.norm({a})
np.exp({a} / 64); np.sqrt(abs({a})); {a} / {b}; np.tanh({a}); {a} / np.sqrt({a}.size); {a} ** 0.5
{a} * {a}.shape[0] ** -0.5; {a} * math.sqrt(s); {a}, {b}; {a}; {a}; {a}; {a}
"""
WRITES = """
{a} += {b}; {a} *= {number}; {a}[{key}] = {number}; {a}[{key}] += 1; {a}[{key}] = {b}[{key}]
{a}[{a} > 1] = 0; np.add({a}, {b}, out={a}); {a}[::-1] = {a}; {a}[1:] -= {a}[:-1]
"""
EXPECTED = (
    "float16",
    "cannot be written",
    "written after a reshape",
    "out of bounds for",
    "not fit",
)


def check_random_function(seed, compiles=False):
    """Compare at the sizes of the trace, and at others that its declarations accept.

    Returns False if the function was refused for a reason that the documentation gives.
    """
    rng = random.Random(seed)
    lengths = [rng.choice([1, 2, 2, 3, 4, 4, 6] + [0] * (seed % 8 == 0)) for _ in range(3)]
    axes = [rng.choices(range(3), k=rng.choice([1, 2, 2, 2, 3])) for _ in range(3)]
    types = rng.choices(TYPES, [4, 2, 1, 1, 2, 1, 1], k=3)
    arguments = _arguments(rng, types, [[lengths[axis] for axis in own] for own in axes])
    with warnings.catch_warnings(action="ignore"):
        text, function = _random_function(rng, arguments)
        try:
            translation = Fused(function).translate(arguments)
            _compare(function, arguments, Fused(function) if compiles else _evaluated(translation))
            _compare_at_other_sizes(rng, function, arguments, translation)
        except Exception as error:
            if isinstance(error, InputError) and any(word in str(error) for word in EXPECTED):
                return False
            error.add_note(
                f"seed {seed}, {[(v.dtype, v.shape) for v in _arrays(arguments)]}\n{text}"
            )
            raise
    return True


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
    if expected.dtype.kind == "f":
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
        results = tuple(outputs.values())
        return translation.result(results if len(results) > 1 else results[0], values)

    return run


def _compare(function, arguments, run):
    ours, theirs = _copies(arguments), _copies(arguments)
    result = run(*ours.values())
    assert_same(result, function(**theirs))
    assert_same(_arrays(ours), _arrays(theirs))


def _compare_at_other_sizes(rng, function, arguments, translation):
    definition = translation.source.definition
    sizes = {name: size + rng.choice([1, 2]) for name, size in translation.source.sizes[0].items()}
    if any(each.name.startswith(("constant", "scalar")) for each in definition.inputs):
        return  # those would have other values too
    try:
        definition.program(sizes)
    except InputError:
        return
    shapes = [parameter.tensor(sizes).shape for parameter in definition.inputs[:3]]
    others = _arguments(rng, [array.dtype for array in _arrays(arguments)], shapes)
    _compare(function, others | {name: arguments[name] for name in "sn"}, _evaluated(translation))


def _arguments(rng, types, shapes):
    draw = np.random.default_rng(rng.getrandbits(32)).integers
    arrays = [draw(-2, 4, shape).astype(type) for type, shape in zip(types, shapes, strict=True)]
    return dict(zip("xyz", arrays, strict=True)) | {"s": 1.5, "n": 2}


def _arrays(arguments):
    return tuple(arguments[name] for name in "xyz")


def _copies(arguments):
    return arguments | {name: arguments[name].copy() for name in "xyz"}


def _random_function(rng, arguments):
    """Each line is tried on real arrays, and kept if NumPy accepts it."""
    lines, values = [], {name: arguments[name] for name in "xyz"}
    wanted = rng.randint(1, 7)
    while True:
        is_last, is_write = len(lines) == wanted, rng.random() < 0.2
        forms = ROUNDED if is_last else WRITES if is_write else EXACT
        line = _fill(rng, rng.choice(forms.strip().replace("\n", ";").split(";")).strip(), values)
        line = f"result = {line}" if is_last else line if is_write else f"t{len(lines)} = {line}"
        names = {"np": np, "math": math, **_copies(arguments)}
        names["sliding_window_view"] = np.lib.stride_tricks.sliding_window_view
        try:
            exec("\n".join([*lines, line]), names)
        except (ValueError, TypeError, IndexError, ArithmeticError):
            continue
        found = {name: names[name] for name in names if name[0] in "txyz"}
        if any(np.size(v) > 600 or np.any(np.abs(v, dtype=float) > 400) for v in found.values()):
            continue
        lines, values = [*lines, line], found
        if is_last:
            body = "".join(f"    {line}\n" for line in lines)
            text = f"def f(x, y, z, s, n):\n{body}    return result, {list(values)[-1]}"
            exec(text, names)
            return text, names["f"]


def _fill(rng, form, values):
    a, b, c = rng.choices(list(values), [1.6**n for n in range(len(values))], k=3)
    shape = np.shape(values[a])
    rank = len(shape)
    labels = ["".join(rng.choices("ijkl", k=np.ndim(values[name]))) for name in (a, b, c)]
    kept = "".join(rng.sample("ijkl", rng.randint(0, 2)))
    ends = ["", "", "", "0", "1", "2", "-1", "-2", "5"]
    items = [
        f"{rng.choice(ends)}:{rng.choice(ends)}:{rng.choice([1, 1, -1, 2, -2])}" for _ in "123"
    ]
    items += [":", "0", "-1", "None", "..."]
    return form.format(
        **{"a": a, "b": b, "c": c, "op": rng.choice(OPERATORS), "number": rng.choice(NUMBERS)},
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

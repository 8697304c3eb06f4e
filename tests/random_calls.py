"""What the fuzzers of both decorators share: examples as scripts, and the check of one.

An example is run twice, in namespaces of its own: once as it stands, and once with its function
decorated. Floats can be compared exactly, since a kernel's freedom to reorder sums and to fuse a
multiply with an add changes nothing in either kind of example:

- In most, every float on the way is a small multiple of 1/16, or not finite. Only the line that
  assigns `rounded` may round, and that value is compared within a tolerance.
- The others have any floats, but no reduction, and no product is added to anything.
"""

import ast
import linecache
import re
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256
from operator import call as plain_call
from traceback import extract_tb
from unittest.mock import patch

import numpy as np

import autotune
from autotune.compiler.llvm.backend import optimize
from autotune.compiler.serial import sharing
from autotune.python.whole import program
from space.errors import BoundsError
from space.frontend.programs import regions

GRID, LARGEST, MOST_ELEMENTS = 1 / 16, 512, 600  # so that float32 holds a sum in any order
ULPS = 64  # for `rounded`: a few for each math function, and one for each of a few dozen terms
PRELUDE = """\
import math
from math import inf, nan
from types import SimpleNamespace
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from autotune import static
"""
FLOATS = ("float32", "float64")
TYPES = (*FLOATS * 3, "float32", "int8", "uint8", "int16", "uint16", "int32", "int64", "bool")

# By the name that a function mentions: its definition, and ways to change it between two calls.
# None changes a value's type. `cell` and `default` belong to the function itself.
STATE = {
    "GAIN": ("GAIN = 2", ["GAIN = 3", "GAIN = 0"]),
    "RATE": ("RATE = 0.5", ["RATE = -1.5", "RATE = nan"]),
    "NARROW": ("NARROW = np.float32(1.5)", ["NARROW = np.float32(-2)"]),
    "BOX": (
        "BOX = SimpleNamespace(inner=SimpleNamespace(gain=2))",
        [
            "BOX.inner.gain = 3",
            "BOX.inner = SimpleNamespace(gain=1)",
            "vars(BOX.inner)['gain'] = 0",
        ],
    ),
    "MODEL": (
        "class Base:\n    rate = 0.5\nclass Model(Base):\n    pass\nMODEL = Model()",
        ["Base.rate = 2.0", "Model.rate = 1.5", "MODEL.rate = -1.0"],
    ),
    "TABLE": (
        "TABLE = {'gain': 2, 'rates': [0.5, 1.5]}",
        ["TABLE.update(gain=3, rates=[1.0, 1.0])", "TABLE['gain'], TABLE['rates'][1] = 1, 2.0"],
    ),
    "TAPS": ("TAPS = [1, 2]", ["TAPS[0] = 3", "TAPS.reverse()", "TAPS.append(3)"]),
    "HELD": (
        "HELD = np.arange(20, dtype='float32') % 4",
        ["HELD[:] = 2", "HELD = HELD[::-1]", "HELD = HELD + 1"],
    ),
    "OWNER": (
        "OWNER = SimpleNamespace(array=np.arange(20, dtype='int16') % 3)",
        ["OWNER.array += 1", "OWNER.array = OWNER.array[::-1]"],
    ),
    "scaled": (
        "def scaled(v, by=2, *, shift=0):\n    return (v + shift) * by",
        [
            "scaled.__defaults__ = (3,)",
            "scaled.__kwdefaults__['shift'] = 1",
            "def scaled(v, by=1):\n    return (v + 1) * by",
            "def other(v, by, *, shift):\n    return 3 * v\nscaled.__code__ = other.__code__",
        ],
    ),
    "shifted": ("STEP = 1\ndef shifted(v):\n    return v + STEP", ["STEP = 2"]),
    "both": ("def both(a, b):\n    return a + b, a * b", []),
    "cross": ("def cross(a, b, c, d):\n    return a * b - c * d", []),
    "folded": ("def folded(v):\n    if v > 0:\n        return v\n    return v * v", []),
    "summed": ("def summed(row):\n    t = 0\n    for v in row:\n        t += v\n    return t", []),
    "bump": ("def bump(row, by):\n    for q in range(len(row)):\n        row[q] += by", []),
    "cell": ("", ["f.__closure__[0].cell_contents = 3"]),
    "default": ("", ["f.__defaults__ = (3,)"]),
}
DEFINITIONS = "\n".join([*(definition for definition, _ in STATE.values()), "cell = default = 2"])
CAPTURED_NUMBERS = (
    *("GAIN", "RATE", "NARROW", "BOX.inner.gain", "MODEL.rate", "TABLE['gain']"),
    *("TABLE['rates'][1]", "TAPS[0]", "TAPS[-1]", "len(TAPS)", "cell", "default"),
)
CAPTURED_ARRAYS = {"HELD": "float32", "OWNER.array": "int16"}


class UnfitError(Exception):
    """An example's floats would depend on the order of a sum, or its values are too large."""


# What makes an example unfit. Where Python raises on data, a kernel goes on.
UNFIT = (UnfitError, ArithmeticError, LookupError, TypeError, ValueError, RuntimeWarning)
UNFIT += (AttributeError,)  # a line may give a list, or an int as the sum of no rows, for an array
# What the decorated function has to raise as well, beside a ValueError about shapes.
FAILURES = (IndexError, AssertionError, RuntimeError, UnboundLocalError)
# How an example ran, from the most compiled to the least.
KERNEL, REGIONS, WHOLE, SPLIT, PYTHON = WAYS = (
    *("one kernel", "compiled whole with regions", "compiled whole", "split", "all in Python"),
)


@dataclass(frozen=True)
class Example:
    source: str  # defines `f`, and whatever it captures
    calls: tuple[str, ...]  # each may change captured state, and sets `arguments`
    is_on_grid: bool = True
    is_rounded: bool = False  # whether the last item of the result is
    is_scheduled: bool = True  # by the rules, and with all of LLVM's passes, which takes far longer
    has_small_regions: bool = False  # whether the tiniest loops of a program become kernels
    is_brief: bool = False  # whether to stop after one call, unless it is a single kernel
    threads: int = 1  # with more, every loop of serial code that may be shared is

    def __str__(self):
        calls = [f"{call}\nf(*arguments)" for call in self.calls]
        return "\n\n".join([PRELUDE + self.source, *calls])


def source_of(parameters, body):
    """A function `f`, after the definitions of all that it mentions."""
    names = mentioned("\n".join(body))
    lines = [f"def f({parameters}{', default=2' * ('default' in names)}):", *indented(body)]
    if "cell" in names:
        lines = ["def make(cell):", *indented([*lines, "return f"]), "f = make(2)"]
    return "\n".join([*filter(None, (STATE[name][0] for name in names)), *lines])


def mentioned(text):
    words = set(re.findall(r"\w+", text))
    return [name for name in STATE if name in words]


def indented(lines):
    return [f"    {line}" for line in lines]


def random_change(rng, body):
    """A statement that changes something which the function captures, if it captures anything."""
    changes = [STATE[name][1] for name in mentioned("\n".join(body)) if STATE[name][1]]
    return rng.choice(rng.choice(changes)) + "\n" if changes else ""


def random_array(rng, shape, dtype, specials=(), is_on_grid=True):
    """An array's source. Some narrow integers are near the ends of their type, so sums wrap."""
    if dtype in FLOATS:
        plain = range(-4, 7) if is_on_grid else range(-40, 70)
        values = [value / (2 if is_on_grid else 10) for value in plain]
        values += [*specials] * (1 if is_on_grid else 4)
    elif dtype == "bool":
        values = [0, 1]
    else:
        info = np.iinfo(dtype)
        values = [*range(max(-2, info.min), 4)]
        values += [info.max, info.max - 27, info.min] * (info.bits < 32 and rng.random() < 0.4)
    text = f"np.array({rng.choices(values, k=int(np.prod(shape)))}, '{dtype}')"
    if len(shape) > 1:
        text += rng.choice([f".reshape({tuple(shape)})"] * 5 + [f".reshape({shape[::-1]}).T"])
    return text + rng.choice([""] * 7 + ["[::-1]"])


def random_specials(rng):
    return rng.choice([(), (), (), (np.nan,), (np.nan, np.inf, -np.inf), (np.inf, -0.0)])


def rounding_expression(rng, samples, variables, constants, depth, is_term=False):
    """Arithmetic whose every bit is specified.

    A term of a sum is never a product. In a difference of products, both have one type, and each
    has one of the variables as a factor, so that neither is worked out beforehand.
    """
    differences = [
        "({a} * {c} - {b} * {d})",
        "({a} * {c} - {c} * {a})",
        "cross({a}, {c}, {d}, {b})",
    ]
    forms = ["({t} + {u})", "({t} - {u})", "({a} / {b})", "({a} // {b})", "({a} % {b})"]
    forms += ["np.sqrt({a})", "abs({t})", "np.float32({t})", *differences * 2]
    while depth > 0:
        form = rng.choice(forms + ["({a} * {b})"] * (0 if is_term else 4))
        parts = {name: rng.choice(variables) for name in "abcd"}
        for name in "abtu":
            if f"{{{name}}}" in form:
                rest = depth - rng.randint(1, 2), name in "tu"
                parts[name] = rounding_expression(rng, samples, variables, constants, *rest)
        left, right = (
            type_of(each.format(**parts), samples) for each in ("{a} * {c}", "{b} * {d}")
        )
        if type_of(text := form.format(**parts), samples) and (left is right or "{d}" not in form):
            return text
    return rng.choice([*variables, *variables, *constants])


def type_of(text, samples):
    """Of a number or an array's elements. None if Python refuses it, or no kernel has that type."""
    try:
        value = eval(text, samples)
    except UNFIT:
        return None
    kind = value.dtype.type if isinstance(value, np.ndarray) else type(value)
    return None if kind in (np.float16, complex) else kind


def run(text, names=None, is_watched=False):
    """Runs a script as a notebook does, with its source in `linecache`. Returns its namespace."""
    if names is None:
        names = {"__name__": "example", "fit": _fit}
        exec(_compiled(PRELUDE, False), names)
    exec(_compiled(text, is_watched), names)
    return names


@contextmanager
def quietly():
    """Overflow and NaN are part of the test. Only the cast of a NaN to an integer is undefined."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="warn"):
        warnings.filterwarnings("error", "invalid value encountered in cast")
        yield


def fitted(example, may_fail=False):
    """The example up to its first call that is unfit, or None if that leaves no call."""
    calls = []
    with quietly():
        names = run(example.source, is_watched=example.is_on_grid)
        for call in example.calls:
            try:
                result = names["f"](*run(call, names)["arguments"])
                if any(getattr(each, "dtype", None) == np.float16 for each in _leaves(result)):
                    break
            except (*UNFIT, *FAILURES) as error:
                is_of_shapes = type(error) is ValueError and re.search(
                    "shape|size|empty", str(error)
                )
                if not (may_fail and (isinstance(error, FAILURES) or is_of_shapes)):
                    break
            calls.append(call)
    return replace(example, calls=tuple(calls)) if calls else None


def check(example, decorator, peer=lambda function: function, invoke=plain_call, **options):
    """Raises unless every call is right. Returns the last of the `WAYS` that a result took."""
    try:
        with quietly(), ExitStack() as patches:
            if example.has_small_regions:
                patches.enter_context(patch.object(regions, "LEAST_WORK", 2))
                patches.enter_context(patch.object(program, "SMALL_ARRAY", 0))
            if example.threads > 1:
                patches.enter_context(patch.multiple(sharing, SAMPLE=1, LEAST_SHARED=1))
            if not example.is_scheduled:
                patches.enter_context(patch("autotune.runtime.program.optimize", _optimize_little))
            return _check(example, decorator, peer, invoke, options)
    except BaseException as error:
        schedule = "default" if example.is_scheduled else "empty"
        small = ", small regions" * example.has_small_regions
        error.add_note(f"\n# {schedule} schedule{small}, threads={example.threads}\n{example}")
        raise


def tally(check_seed, seeds):
    """How many of the examples ran in each of the `WAYS`."""
    ways = Counter()
    for seed in seeds:
        try:
            ways[check_seed(seed)] += 1
        except Exception as error:
            error.add_note(f"\nTo replay: {check_seed.__name__}({seed})")
            raise
    return ways


def assert_alike(ours, theirs, ulps=0):
    if isinstance(theirs, dict):
        assert type(ours) is dict and list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()), ulps)
    elif isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs), f"{ours!r} for {theirs!r}"
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, ulps)
    elif not isinstance(theirs, np.ndarray | np.generic):
        # A variable that starts as a Python number, and may get a NumPy one, has the latter's type.
        assert type(ours) is type(theirs) or isinstance(ours, np.generic), f"{ours!r}, {theirs!r}"
        assert ours == theirs or (ours != ours and theirs != theirs), f"{ours!r} for {theirs!r}"
    else:
        assert isinstance(ours, np.ndarray | np.generic), f"{ours!r} for {theirs!r}"
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if theirs.dtype.name == "bfloat16":  # in which NumPy's assertions find no NaN
            assert ours.dtype == theirs.dtype
            ours, theirs = ours.astype("float32"), theirs.astype("float32")
        if ulps and theirs.dtype.kind == "f":
            info = np.finfo(theirs.dtype)
            np.testing.assert_allclose(ours, theirs, ulps * info.eps, info.tiny, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def _check(example, decorator, peer, invoke, options):
    ours, theirs = run(example.source), run(example.source)
    decorated, function = (
        decorator(ours["f"], threads=example.threads, **options),
        peer(theirs["f"]),
    )
    unscheduled = None if example.is_scheduled else decorated.with_schedule("")

    def compiled(*arguments):
        if unscheduled:
            with suppress(autotune.InputError):  # only a single kernel takes a schedule
                return invoke(unscheduled, *arguments)
        return invoke(decorated, *arguments)

    way = None
    for call in example.calls:
        run(call, ours)
        run(call, theirs)
        try:
            expected = function(*theirs["arguments"])
        except (*FAILURES, ValueError) as error:
            if type(_raised(type(error), compiled, ours["arguments"])) is BoundsError:
                break  # a single kernel checks its indices first, and may have written less
            if isinstance(error, IndexError) and _is_at_index_array(error):
                break  # NumPy checks all of those first, and serial code may have written more
        else:
            found = compiled(*ours["arguments"])
            if example.is_rounded:
                assert_alike(found[-1], expected[-1], ULPS)
                found, expected = found[:-1], expected[:-1]
            assert_alike(found, expected)
            way = _way(decorated)
        assert_alike(_arrays(ours), _arrays(theirs))
        if example.is_brief and way != KERNEL:
            break
    return way or _way(decorated)


def _is_at_index_array(error):
    lines = [frame.line for frame in extract_tb(error.__traceback__) if frame.name == "f"]
    return bool(re.search(r"\bids\b(?!\[\w\])", lines[-1] or "") and "= " in lines[-1])


def _optimize_little(text, cpu, scalar_loops):
    return optimize(text, cpu, scalar_loops=False)


def _raised(kind, function, arguments):
    try:
        found = function(*arguments)
    except kind as error:
        return error
    raise AssertionError(f"{found!r} for {kind.__name__}")


def _way(decorated):
    """A call that ran in Python is right, but shows nothing about the compiler."""
    whole = decorated.fallback.run if hasattr(decorated, "fallback") else None
    if not isinstance(whole, program.WholeProgram):
        return PYTHON
    if whole.drivers:
        return SPLIT if any(each.compiled.versions for each in whole.with_helpers()) else PYTHON
    if whole.compiled.versions:
        return REGIONS if whole.compiled.regions() else WHOLE
    return KERNEL


def _arrays(names):
    """The arguments, the arrays of which they are views, and those that are captured."""
    return {name: value for name, value in names.items() if isinstance(value, np.ndarray)}


def _leaves(value):
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [value]


def _fit(value):
    for each in _leaves(value):
        if isinstance(each, int) and abs(each) > 2**40:
            raise UnfitError
        if isinstance(each, float | complex | np.inexact | np.ndarray):
            array = np.asarray(each)
            if array.size > MOST_ELEMENTS or array.dtype == np.float16:
                raise UnfitError
            if array.dtype.kind == "c":
                _fit((array.real, array.imag))
            if array.dtype.kind == "f":
                finite = array[np.isfinite(array)]
                if (finite % GRID).any() or (abs(finite) > LARGEST).any():
                    raise UnfitError
    return value


class _Watcher(ast.NodeTransformer):
    """Passes each value that is computed through `fit`."""

    def visit_BinOp(self, node):
        return ast.Call(ast.Name("fit", ast.Load()), [self.generic_visit(node)], [])

    visit_Call = visit_BinOp

    def visit_AugAssign(self, node):
        after = ast.parse(f"fit({ast.unparse(node.target)})").body
        return [self.generic_visit(node), *after]

    def visit_Assign(self, node):
        if not ast.unparse(node.targets[0]).startswith("rounded"):
            self.generic_visit(node)
        return node


@lru_cache(64)
def _compiled(text, is_watched):
    file = f"<cell {sha256(text.encode()).hexdigest()[:8]}>"
    if is_watched:
        return compile(ast.fix_missing_locations(_Watcher().visit(ast.parse(text))), file, "exec")
    if "def " in text:
        linecache.cache[file] = (len(text), None, f"{text}\n".splitlines(keepends=True), file)
    return compile(text, file, "exec")

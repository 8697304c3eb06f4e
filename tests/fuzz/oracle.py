"""A formula's meaning, from Python's `eval` on NumPy scalars. It shares no code with the product.

An element with more than one right value, such as a float sum that rounds, is masked.
"""

import ast
import copy
import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float32", "float64"]
HALVES = ["float16", "bfloat16"]  # a tensor of these is read as float32
TYPES = [*FLOATS, *INTEGERS, "bool"]


class OpenError(Exception):
    """The language leaves this value open."""


def run_oracle(kernel, inputs):
    """The outputs as masked arrays."""
    names = dict(kernel.sizes)
    for name, array in inputs.items():
        values = array.astype("float32") if array.dtype.name in HALVES else array
        names[name] = Tensor(values.__getitem__, array.dtype.name, array.shape)
    scalars = {name for name, array in inputs.items() if not np.ndim(array)}
    for statement, step in unrolled(kernel):
        target, *indices = [n.id for n in ast.walk(statement.targets[0]) if isinstance(n, ast.Name)]
        source = ast.unparse(Rewriter(scalars).visit(statement.value))
        visible = {**functions(strict=target not in kernel.ulps), **names, **step}
        element = eval(f"lambda {', '.join(indices)}: {source}", visible)
        names[target] = define(element, *kernel.declared.get(target, (None, None)))
        if not indices:
            scalars.add(target)
    with np.errstate(all="ignore"):
        return {name: collect(names[name], *kernel.declared[name]) for name in kernel.outputs}


def unrolled(kernel):
    """Each line as often as it runs, with the time loop's index if it is inside that."""
    for statement in ast.parse(kernel.compute).body:
        if not isinstance(statement, ast.For):
            yield statement, {}
            continue
        for step in eval(ast.unparse(statement.iter), dict(kernel.sizes)):
            for line in statement.body:
                yield copy.deepcopy(line), {statement.target.id: step}


class Tensor:
    def __init__(self, element, type=None, shape=None):
        self.element, self.type, self.shape = functools.cache(element), type, shape

    def __getitem__(self, at):
        at = at if isinstance(at, tuple) else (at,)
        assert self.shape is None or self.contains(at), f"read {at} of shape {self.shape}"
        return self.element(tuple(map(int, at)))  # an index from data would wrap in its own type

    def contains(self, at):
        return all(0 <= i < extent for i, extent in zip(at, self.shape, strict=True))


def define(element, type, shape):
    return Tensor(lambda at: convert(type, element(*at)) if type else element(*at), type, shape)


def collect(tensor, type, shape):
    values, mask = np.zeros(shape, type), np.zeros(shape, bool)
    for at in itertools.product(*map(range, shape)):
        try:
            values[at] = tensor[at]
        except (OpenError, OverflowError, ZeroDivisionError):
            mask[at] = True
    return np.ma.MaskedArray(values, mask)


class Rewriter(ast.NodeTransformer):
    """Route the operators whose result may be open through functions, and read scalars lazily."""

    def __init__(self, scalars):
        self.scalars = scalars

    def visit_Name(self, node):
        return ast.Subscript(node, ast.Tuple([])) if node.id in self.scalars else node

    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.Mult | ast.Div | ast.FloorDiv | ast.Pow):
            return ast.Call(ast.Name(f"_{type(node.op).__name__}"), [node.left, node.right], [])
        return node


@functools.cache
def functions(strict):
    """With `strict`, a rounding that depends on the schedule raises OpenError."""

    def total(terms):
        terms = np.array(list(terms))
        if strict and terms.dtype.kind == "f":
            require_exact_sum(terms)
        return terms.sum() if terms.size else 0  # of no type: random kernels cast such a sum

    def product(terms):
        terms = np.array(list(terms))
        if terms.dtype.kind == "f":
            require_exact_product(terms)
        return terms.prod() if terms.size else 1

    def multiply(a, b):
        result = a * b
        if strict and is_float(result):
            require_exact(result, [type(result)(a), type(result)(b)])
        return result

    def power(base, exponent):
        if is_float(base) and base == 0 and exponent < 0:  # a division by either zero
            raise OpenError
        result = base**exponent
        if strict and is_float(result):
            require_exact(result, [base] * exponent)
        return result

    return {
        **{type: functools.partial(convert, type) for type in TYPES},
        **{name: rounded(getattr(np, name)) for name in ("exp", "log", "tanh", "sin", "cos")},
        "erf": rounded(math.erf),
        "sqrt": lambda x: np.sqrt(x) if isinstance(x, np.generic) else math.sqrt(x),
        **{name: getattr(np, name) for name in ("real", "imag", "conj")},
        "complex": lambda a, b: np.array([a, b]).view(np.result_type(a, 1j))[0],
        "as_uint32": lambda x: x.view(np.uint32),
        "as_float32": lambda x: x.view(np.float32),
        "floor": np.floor,
        "ceil": np.ceil,
        "inf": math.inf,
        "pi": math.pi,
        "sum": total,
        "prod": product,
        "min": functools.partial(extreme, min, np.minimum),
        "max": functools.partial(extreme, max, np.maximum),
        "argmin": lambda terms: np.argmin(list(terms)),
        "argmax": lambda terms: np.argmax(list(terms)),
        "pad": pad,
        "edge": edge,
        "_Mult": multiply,
        "_Pow": power,
        "_Div": functools.partial(divide, operator.truediv),
        "_FloorDiv": functools.partial(divide, operator.floordiv),
    }


def is_float(value):
    return isinstance(value, float | np.floating)


def convert(type, value):
    if type in INTEGERS and is_float(value):
        info = np.iinfo(type)
        if not (math.isfinite(value) and info.min <= int(value) <= info.max):
            raise OpenError
    return np.asarray(value).astype(type).astype("float32" if type in HALVES else type)[()]


def rounded(function):
    return lambda x: type(x)(function(np.float64(x)))


def extreme(on_python, on_numpy, *args):
    values = args if len(args) > 1 else list(args[0])
    is_numpy = any(isinstance(value, np.generic) for value in values)
    return functools.reduce(on_numpy, values) if is_numpy else on_python(values)


def divide(operation, a, b):
    if is_float(b) and b == 0:  # `min(0.0, -0.0)` may give either zero
        raise OpenError
    return operation(a, b)


def require_exact(result, factors):
    """A product that rounds gives another sum once it is fused with an add."""
    if all(map(math.isfinite, factors)):
        exact = math.prod(Fraction(float(factor)) for factor in factors)
        if not math.isfinite(result) or exact != float(result):
            raise OpenError


def require_exact_sum(terms):
    finite = [float(term) for term in terms if math.isfinite(term)]
    grain = max((term.as_integer_ratio()[1] for term in finite), default=1)
    if sum(map(abs, finite)) * grain >= 2 ** (np.finfo(terms.dtype).nmant + 1):
        raise OpenError


def require_exact_product(terms):
    ratios = [float(term).as_integer_ratio() for term in terms if math.isfinite(term) and term]
    if max(math.prod(abs(n) for n, _ in ratios), math.prod(d for _, d in ratios)) >= 2**24:
        raise OpenError


def pad(tensor, outside):
    return Tensor(lambda at: tensor[at] if tensor.contains(at) else convert(tensor.type, outside))


def edge(tensor):
    def nearest(at):
        return tuple(min(max(i, 0), extent - 1) for i, extent in zip(at, tensor.shape, strict=True))

    return Tensor(lambda at: tensor[nearest(at)])

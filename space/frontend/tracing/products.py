"""Matrix products and einsum, as a series of sums over products of two tensors."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from space.frontend.tracing.array import Array
from space.frontend.tracing.dispatch import implements
from space.frontend.tracing.extents import ONE, ZERO, Size, extents, product, terms
from space.frontend.tracing.graph import Refusal, View, active, axes, type_name
from space.frontend.tracing.operands import as_array, cast, combine
from space.frontend.tracing.reductions import reduce_view
from space.frontend.tracing.scalar import is_number
from space.frontend.tracing.subscripts import Labels, read_subscripts

MOST_FOR_BEST_ORDER = 6  # operands; finding the best order takes factorial time
MOST_FOR_VARYING_ORDER = 4  # and each call compares the costs of all the orders

Path = Sequence[tuple[int, ...]]
Factor = tuple[View, Labels]


@implements("einsum")
def einsum(*arguments: Any, dtype: Any = None, optimize: Any = None) -> Array:
    """The order of the products is always chosen, whatever `optimize` says."""
    operands, labels, output = read_subscripts(arguments, lambda value: as_array(value).ndim)
    arrays = list(map(as_array, operands))
    for array in arrays:
        if dtype is not None and not np.can_cast(array.dtype, dtype):
            raise Refusal(f"einsum cannot safely cast {array.dtype} to {np.dtype(dtype)}.")
    result = _contract(arrays, labels, output, dtype)
    is_view = len(arrays) == 1 and output and set(labels[0]) == set(output)
    return arrays[0].twin(result.value) if is_view else result


@implements("matmul", "linalg.matmul")
def matmul(x1: Any, x2: Any) -> Array:
    left, right = as_array(x1), as_array(x2)
    if not (left.ndim and right.ndim):
        raise Refusal("A scalar has no matrix product. Use * in place of @.")
    _match(left, -1, right, -min(2, right.ndim))
    rows, columns = "m" * (left.ndim > 1), "n" * (right.ndim > 1)
    dtype = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[-1]  # no bfloat16 loop
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", left, right, dtype=dtype)


@implements("vecdot")
def vecdot(x1: Any, x2: Any) -> Array:
    left, right = as_array(x1), as_array(x2)
    _match(left, -1, right, -1)
    dtype = np.vecdot.resolve_dtypes((left.dtype, right.dtype, None))[-1]
    return einsum("...k,...k->...", left.conj(), right, dtype=dtype)


@implements("tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    left, right = as_array(a), as_array(b)
    if is_number(axes):
        axes = range(-axes, 0), range(axes)
    labels = list(range(left.ndim)), list(range(left.ndim, left.ndim + right.ndim))
    mine, theirs = map(normalize_axis_tuple, axes, (left.ndim, right.ndim))
    for one, other in zip(mine, theirs, strict=True):
        _match(left, one, right, other)
        labels[1][other] = one
    output = [label for label in labels[0] + labels[1] if label not in mine]
    return _contract([left, right], labels, output)


@implements("dot")
def dot(a: Any, b: Any) -> Array:
    left, right = as_array(a), as_array(b)
    return tensordot(left, right, (-1, -min(2, right.ndim)) if left.ndim and right.ndim else 0)


@implements("inner")
def inner(a: Any, b: Any) -> Array:
    left, right = as_array(a), as_array(b)
    return tensordot(left, right, (-1, -1) if left.ndim and right.ndim else 0)


@implements("outer")
def outer(a: Any, b: Any) -> Array:
    return tensordot(as_array(a).ravel(), as_array(b).ravel(), 0)


@implements("vdot")
def vdot(a: Any, b: Any) -> Array:
    return tensordot(as_array(a).ravel().conj(), as_array(b).ravel(), 1)


@implements("trace")
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return as_array(a).diagonal(offset, axis1, axis2).sum(-1, dtype)


def _match(left: Array, one: int, right: Array, other: int) -> None:
    """Axes that are summed over together, and do not broadcast."""
    a, b = left.sizes[one], right.sizes[other]
    if a.value != b.value:
        raise Refusal(
            f"The shapes {extents(left.sizes)} and {extents(right.sizes)} have no product: "
            f"the axes to sum over have lengths {a.value} and {b.value}."
        )
    active().equate(a, b)


def _contract(
    arrays: Sequence[Array], labels: Sequence[Labels], output: Labels, dtype: Any = None
) -> Array:
    type = type_name(np.result_type(*[a.dtype for a in arrays]) if dtype is None else dtype)
    sizes = _label_sizes(arrays, labels)
    multiply = partial(_multiply, sizes)
    factors = [(cast(array.value, type), own) for array, own in zip(arrays, labels, strict=True)]
    # A label that only one factor has is summed over first.
    counts = Counter(label for own in (*labels, output) for label in set(own))
    factors = [
        multiply([(view, own)], [label for label in dict.fromkeys(own) if counts[label] > 1])
        for view, own in factors
    ]
    for positions in _order(factors, output, sizes):
        chosen = [factors[position] for position in sorted(positions)]
        factors = [factor for n, factor in enumerate(factors) if n not in positions]
        needed = {*output, *[label for _, own in factors for label in own]}
        present = dict.fromkeys(label for _, own in chosen for label in own)
        factors.append(multiply(chosen, [x for x in present if x in needed] if factors else output))
    return Array.of(factors[0][0])


def _label_sizes(arrays: Sequence[Array], labels: Sequence[Labels]) -> dict[Hashable, Size]:
    graph, sizes = active(), dict[Hashable, Size]()
    for number, (array, own) in enumerate(zip(arrays, labels, strict=True)):
        for label, size in zip(own, array.sizes, strict=True):
            first = array.sizes[own.index(label)]  # a diagonal does not broadcast
            both = graph.broadcast_size(sizes.get(label, ONE), size)
            if both is None or first.value != size.value:
                axis = f"the index {label}" if isinstance(label, str) else "an axis"
                raise Refusal(
                    f"Operand {number} has shape {extents(array.sizes)}, in which {axis} has "
                    f"length {size.value}. It had length {sizes[label].value} before."
                )
            graph.equate(first, size)
            sizes[label] = both
    return sizes


def _order(factors: Sequence[Factor], output: Labels, sizes: Mapping[Hashable, Size]) -> Any:
    """Which factors each product takes. Its result goes to the end of the list."""
    if len(factors) < 3:
        return [range(len(factors))]
    numbers = {label: number for number, label in enumerate(sizes)}
    arguments: list[Any] = []
    for _, own in factors:
        shape = [max(1, sizes[label].value) for label in own]
        arguments += [np.broadcast_to(0, shape), [numbers[label] for label in own]]
    method = "optimal" if len(factors) <= MOST_FOR_BEST_ORDER else "greedy"
    path, _ = np.einsum_path(*arguments, [numbers[x] for x in output], optimize=(method, 1 << 62))
    _guard_order(path[1:], [frozenset(own) for _, own in factors], output, sizes)
    return path[1:]


def _guard_order(
    path: Path, factors: list[frozenset[Hashable]], output: Labels, sizes: Mapping[Hashable, Size]
) -> None:
    """Admit only the sizes at which this is still the first of the cheapest orders."""
    graph = active()
    if len(path) == 1:  # nothing is summed
        return
    if len(factors) > MOST_FOR_VARYING_ORDER or graph.is_empty(tuple(sizes.values())):
        graph.sizes.hold(*terms(list(sizes.values())))
        return
    costs = dict(_costs(factors, frozenset(output), sizes))
    least, is_earlier = costs[tuple(path)], True
    for other, cost in costs.items():
        is_earlier &= other != tuple(path)
        graph.is_ordered(least + int(is_earlier), cost)


def _costs(
    factors: list[frozenset[Hashable]], output: frozenset[Hashable], sizes: Mapping[Hashable, Size]
) -> Iterator[tuple[Path, Size]]:
    """Every order, with its operations as `np.einsum_path` counts them."""
    if len(factors) == 1:
        yield (), ZERO
    for pair in combinations(range(len(factors)), 2):
        rest = [own for n, own in enumerate(factors) if n not in pair]
        both = factors[pair[0]] | factors[pair[1]]
        kept = both & output.union(*rest)
        cost = product([sizes[label] for label in sizes if label in both]) * (1 + (kept != both))
        for later, later_cost in _costs([*rest, kept], output, sizes):
            yield (pair, *later), cost + later_cost


def _multiply(sizes: Mapping[Hashable, Size], factors: Sequence[Factor], kept: Labels) -> Factor:
    """The product of the factors, summed over every label that is not kept."""
    graph = active()
    every = list(dict.fromkeys([*kept, *[label for _, own in factors for label in own]]))
    shape = tuple(sizes[label] for label in every)
    names = dict(zip(every, axes(len(every)), strict=True))
    views = []
    for view, own in factors:
        pairs = zip(own, view.shape, strict=True)
        views.append(view.at([ZERO.term if graph.is_one(n) else names[x] for x, n in pairs], shape))
    term = views[0]
    for view in views[1:]:
        term = combine("multiply", term.type, "a * b", [term, view])
    return reduce_view("sum", term, range(len(kept), len(every))), kept

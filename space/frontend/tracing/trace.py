"""Runs a function once on traced arguments, and works out how to call the formula in its place."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from operator import itemgetter
from types import CodeType
from typing import Any

import numpy as np

from space.frontend.formula.definition import Definition
from space.frontend.terms.nodes import variables
from space.frontend.terms.printer import Formula, Parse
from space.frontend.terms.promotion import widening
from space.frontend.tracing.array import TRACED, Array, NdArray, Storage
from space.frontend.tracing.graph import (
    ACTIVE,
    Graph,
    Refusal,
    View,
    active,
    axes,
    type_name,
)
from space.frontend.tracing.operands import as_array
from space.frontend.tracing.scalar import COUNT_TYPES, Scalar, look, peek
from space.frontend.tracing.tape import Tape
from space.frontend.tracing.writer import write_formula
from space.ir.types import NumpyNumber

_TABLES = ("creation", "elementwise", "indexing", "joining", "nan_reductions", "products", "shapes")
for _module in _TABLES:
    import_module(f"{__package__}.{_module}")  # each adds its functions to the table

Builder = Callable[[Sequence[Any]], Any]  # the function's result, from the formula's outputs


@dataclass(frozen=True)
class Trace:
    formula: Formula
    tape: Tape
    slots: tuple[int, ...]  # of the tape, which hold the formula's inputs
    fixed: frozenset[str]  # the scalar parameters whose values it depends on
    build: Builder
    counts: tuple[int, ...]  # the positions of the arguments that are sizes
    exposed: frozenset[str]  # as the graph has it

    def agrees_with(self, other: "Trace") -> bool:
        pairs = zip(self.tape.constants, other.tape.constants, strict=False)
        return self.formula == other.formula and all(
            a is b or np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in pairs
        )


def trace(
    run: Callable[[dict[str, Any]], Any],
    code: CodeType,
    arguments: Mapping[str, Any],
    widen: bool = False,
    varying: Collection[str] = (),
    may_grow: Callable[[], bool] = lambda: True,
    parse: Parse = Definition.parse,
) -> Trace:
    """`run` calls the function, whose code is `code`, with the arguments that it is given.

    The integers that are named in `varying` are sizes. Any other is a constant where one is needed.
    `may_grow` is asked once, if the trace becomes long.
    """
    graph = Graph(code, len(arguments), may_grow)
    token = ACTIVE.set(graph)
    try:
        traced = {name: _argument(name, arguments[name], n) for n, name in enumerate(arguments)}
        for name in varying:
            _make_count(traced[name])
        arrays = [(array, array.value) for array in traced.values() if isinstance(array, Array)]
        contents = [array.memory.contents for array, _ in arrays]
        with widening(widen):
            returned = run(traced)
        if graph.refusals:  # the function has caught one, and taken a branch that NumPy would not
            raise graph.refusals[0]
        updated = [(array, old.tensor) for array, old in arrays if array.value != old]
        pairs = zip(arrays, contents, strict=True)
        if sum(array.memory.contents is not old for (array, _), old in pairs) > len(updated):
            raise Refusal("It writes an argument and then restores it. Work on a copy.")
        outputs = _Outputs([array for array, _ in updated])
        build = outputs.builder(returned)
        if not (outputs.results or updated):
            raise Refusal("The function returns no array and changes none. Return its result.")
        updates = {old: array.value for array, old in updated}
        formula = write_formula(graph, outputs.results, updates, parse)
    finally:
        ACTIVE.reset(token)
    return Trace(
        formula,
        graph.tape,
        tuple(slot for slot, _ in graph.inputs),
        frozenset(graph.fixed | graph.sizes.pinned_counts()),
        build,
        tuple(list(arguments).index(name) for name, _ in formula.assumptions.counts),
        frozenset(graph.exposed),
    )


def captured_array(name: str, value: np.ndarray[Any, Any]) -> Array:
    """A proxy that reads the array itself on every call."""
    graph = active()
    view = graph.input(name, type_name(value.dtype), value.shape, graph.tape.constant(value))
    return NdArray(Storage(view), axes(value.ndim), view.shape, is_writable=False)


def _argument(name: str, value: Any, slot: int) -> Any:
    if isinstance(value, np.ndarray):
        view = active().input(name, type_name(value.dtype), value.shape, slot)
        return Array.of(view, is_scalar=False)
    if isinstance(value, bool | np.bool):
        active().fixed.add(name)
    elif isinstance(value, int | float | complex | NumpyNumber):
        return Scalar(value, frozenset([name]), slot=slot, name=name)
    return value


def _make_count(value: Any) -> None:
    if type(value) is Scalar and type(value.value) in COUNT_TYPES and value.value >= 0:
        assert value.slot is not None
        value.term = active().count(value.name, int(value.value), value.slot)
        value.causes = frozenset(variables(value.term))


class _Outputs:
    """Numbers the arrays in a result, which may be nested in tuples, lists and dicts."""

    def __init__(self, updated: Sequence[Array]) -> None:
        self.updated = updated
        self.results: list[View] = []
        self._places: dict[int, int] = {}  # an array that is returned twice is one object

    def builder(self, value: Any) -> Builder:
        if value is None or (isinstance(value, str) and TRACED not in value):
            return lambda outputs: value
        if (kind := type(value)) in (dict, OrderedDict):
            keys, build_values = list(map(_key, value)), self.builder(list(value.values()))
            return lambda outputs: kind(zip(keys, build_values(outputs), strict=True))
        if isinstance(value, tuple | list):
            make, parts = getattr(value, "_make", type(value)), list(map(self.builder, value))
            return lambda outputs: make([part(outputs) for part in parts])
        if is_dataclass(value) and not isinstance(value, type) and _has_only_fields(value):
            names = [each.name for each in fields(value)]
            build_values = self.builder([getattr(value, name) for name in names])
            return lambda outputs: _record(kind, names, build_values(outputs))
        for n, array in enumerate(self.updated):
            if value is array:
                return itemgetter(n - len(self.updated))
        self.results.append(as_array(value).value)
        place = len(self.results) - 1
        place = self._places.setdefault(id(value), place) if isinstance(value, NdArray) else place
        if type(peek(value)) in (bool, int, float, complex):
            return lambda outputs: outputs[place].item()
        return itemgetter(place)


def _has_only_fields(record: Any) -> bool:
    return getattr(record, "__dict__", {}).keys() <= {each.name for each in fields(record)}


def _record(kind: type, names: Sequence[str], values: Sequence[Any]) -> Any:
    """Its `__init__` and `__post_init__` have run in the trace."""
    record: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(record, name, value)
    return record


def _key(key: Any) -> Any:
    return tuple(map(_key, key)) if type(key) is tuple else look(key)

"""A call as a node of PyTorch's graphs: the custom operator `autotune::call`.

The node changes nothing. It writes copies and returns them, and the graph then copies them back.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import islice, permutations
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from autotune.runtime.arguments import share_memory
from autotune.torch.shapes import infer
from autotune.torch.values import NUMERIC, Template, array_of, tensors_of
from space.errors import Error, InputError

# A graph holds only text and numbers, so it names what it calls.
OPERATORS: WeakValueDictionary[str, Any] = WeakValueDictionary()
_NODES: dict[str, "_Node"] = {}
_NAMES: dict[Hashable, str] = {}
_SYMBOLS: dict[Any, Callable[[Any], Any]] = {torch.SymInt: int, torch.SymFloat: float}


@dataclass(frozen=True)
class _Node:
    function: Any
    call: Template
    places: tuple[int, ...]  # for each of the call's holes, its tensor
    written: tuple[int, ...]
    results: tuple[tuple[str, int], ...]  # the type and the rank of each new tensor


def traced(function: Any, call: Template, given: Sequence[Any], may_write: bool) -> Any:
    """What the function returns, by way of the custom operator."""
    call = replace(call, leaves=[_SYMBOLS.get(type(x), lambda x: x)(x) for x in call.leaves])
    outcome = infer(function, call, given)
    if outcome.written and not may_write:
        raise InputError(f"{function.name} writes a tensor while a gradient is recorded.")
    tensors = list({id(each): each for each in given}.values())
    places = tuple([list(map(id, tensors)).index(id(each)) for each in given])
    written = tuple(dict.fromkeys([places[n] for n in outcome.written]))
    new = [item for item in outcome.items if not isinstance(item, int)]
    node = _Node(function, call, places, written, tuple([(t, len(shape)) for t, shape in new]))
    extents = [extent for _, shape in new for extent in shape]
    outputs = iter(torch.ops.autotune.call(_name(node), tensors, extents))
    for n in written:
        tensors[n].copy_(next(outputs))
    items = [given[item] if isinstance(item, int) else next(outputs) for item in outcome.items]
    return outcome.result.filled(items)


def _name(node: _Node) -> str:
    """It tells the results' types too, since Inductor keeps code on disk by a graph's text."""
    texts = [repr(x) if type(x) in (bool, int, float, str) else "" for x in node.call.leaves]
    others = [id(x) for x, text in zip(node.call.leaves, texts, strict=True) if not text]
    form = repr((node.call.structure, node.places, node.written, node.results, texts))
    new = f"{node.function.name}.{len(_NAMES)}.{sha256(form.encode()).hexdigest()[:8]}"
    name = _NAMES.setdefault((node.function, form, *others), new)
    _NODES.setdefault(name, node)
    return name


def _shapes(node: _Node, extents: Sequence[Any]) -> list[tuple[str, tuple[Any, ...]]]:
    rest = iter(extents)
    return [(type, tuple(islice(rest, rank))) for type, rank in node.results]


def _fake(name: str, tensors: Sequence[Any], extents: Sequence[Any]) -> list[Any]:
    node = _NODES[name]
    copies = [tensors[n].new_empty(tensors[n].shape) for n in node.written]
    shapes = _shapes(node, extents)
    return copies + [tensors[0].new_empty(shape, dtype=getattr(torch, t)) for t, shape in shapes]


def _real(name: str, tensors: Sequence[Any], extents: Sequence[int]) -> list[Any]:
    if (node := _NODES.get(name)) is None:
        raise Error(f"This graph calls {name}, which only the process that traced it has.")
    arrays = [array_of(tensor, n, is_writable=False) for n, tensor in enumerate(tensors)]
    for n, other in permutations(range(len(arrays)), 2) if node.written else ():
        if n in node.written and share_memory(arrays[n], arrays[other]):
            raise InputError(
                f"{node.function.name} writes a tensor that overlaps another. Pass a clone."
            )
    for n in node.written:
        arrays[n] = arrays[n].copy()
    args, kwargs = node.call.filled([arrays[n] for n in node.places])
    copies = [arrays[n] for n in node.written]
    values = Template.of(node.function(*args, **kwargs), NUMERIC)[1]
    results = [np.asarray(x, order="C") for x in values if not any(x is each for each in copies)]
    found = [(each.dtype.name, each.shape) for each in results]
    if found != _shapes(node, extents):
        raise Error(
            f"{node.function.name} has returned {found}, and the graph was made for "
            f"{_shapes(node, extents)}. Call it under torch.compiler.disable."
        )
    return tensors_of(copies + results)


_LIBRARY = torch.library.Library("autotune", "DEF")
_LIBRARY.define("call(str name, Tensor[] tensors, SymInt[] extents) -> Tensor[]")
_LIBRARY.impl("call", _real, "CPU")
torch.library.register_fake("autotune::call", _fake, lib=_LIBRARY)

"""Shape inference: what a call will return and write, from tensors that have no contents."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from autotune.library import Kernel
from autotune.python.function import DecoratedFunction
from autotune.torch.values import NUMERIC, Template
from space.errors import Error, InputError
from space.frontend.formula.declarations import evaluate, known_type

Shape = Sequence[Any]  # of integers, or of PyTorch's symbols


@dataclass(frozen=True)
class Outcome:
    result: Template
    items: Sequence[int | tuple[str, Shape]]  # a written tensor's number, or a type and a shape
    written: tuple[int, ...]


def infer(function: Any, call: Template, tensors: Sequence[Any]) -> Outcome:
    """Comparing a symbol makes it a guard of PyTorch's, so the graph serves only where it holds."""
    examples = [np.empty(list(map(_hint, t.shape)), _type_of(t)) for t in tensors]
    shapes = {id(array): tensor.shape for array, tensor in zip(examples, tensors, strict=True)}
    args, kwargs = call.filled(examples)
    if found := _kernel_of(function, args, kwargs):
        kernel, operands, finish = found
        outputs = _outputs(kernel, operands, shapes)
        result = finish(tuple(outputs) if len(outputs) > 1 else outputs[0])
        written = [n for n, array in enumerate(examples) if any(array is x for x in outputs)]
    else:
        _ = [int(extent) for shape in shapes.values() for extent in shape]
        result, written = _rehearsed(lambda: function(*args, **kwargs), examples, function.name)
    template, values = Template.of(result, NUMERIC)
    numbers = {id(examples[n]): n for n in written}
    items = [
        numbers.get(id(x), (np.asarray(x).dtype.name, shapes.get(id(x), np.shape(x))))
        for x in values
    ]
    return Outcome(template, items, tuple(written))


def _kernel_of(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Kernel, Sequence[Any], Callable[[Any], Any]] | None:
    """The one kernel of a call, its operands, and what makes the result from its outputs."""
    if not isinstance(function, DecoratedFunction):
        return None if kwargs else (function, args, lambda outputs: outputs)
    arguments, out = function.bind(args, kwargs)
    try:
        translation, kernel, values = function.specialize(arguments)
    except function.refusals:
        return None
    if out is not None:
        return None
    return kernel, translation.operands(values), lambda outputs: translation.result(outputs, values)


def _outputs(kernel: Kernel, operands: Sequence[Any], shapes: dict[int, Shape]) -> list[Any]:
    """An example of each output, whose shape is added to `shapes`."""
    definition, exact = kernel.source.definition, kernel.workload(*operands).sizes
    inputs = dict(zip(definition.inputs, operands, strict=False))
    assumed = kernel.source.assumptions
    counts = operands[len(inputs) :]
    shown = [(size, int(n)) for (_, size), n in zip(assumed.counts, counts, strict=False)]
    for parameter, value in inputs.items():
        shown += zip(parameter.dimensions, shapes.get(id(value), np.shape(value)), strict=True)
    sizes = {**exact, **{size: n for size, n in reversed(shown) if size.isidentifier()}}
    holds = [bool(evaluate(size, sizes) == extent) for size, extent in shown]
    if kernel.enforces_assumptions:
        holds += [bool(evaluate(condition, sizes) >= 0) for condition in assumed.conditions]
    assert all(holds), "they hold for the examples"
    outputs = []
    for parameter in definition.outputs:
        if isinstance(example := inputs.get(parameter), np.ndarray):
            outputs.append(example)
        else:
            outputs.append(np.zeros(parameter.tensor(exact).shape, parameter.type))
            shapes[id(outputs[-1])] = [evaluate(size, sizes) for size in parameter.dimensions]
    return outputs


def _rehearsed(run: Callable[[], Any], examples: list[Any], name: str) -> tuple[Any, list[int]]:
    """Only a run shows what a whole program returns, and which arrays it may change."""
    generator = np.random.default_rng(0)
    for array in examples:
        array[...] = 1 if array.dtype.kind in "biu" else generator.uniform(-1, 1, array.shape)
    try:
        with np.errstate(all="ignore"):
            result = run()
    except Exception as error:
        raise Error(
            f"{name} is no single kernel, so its results' shapes come from a run on drawn arrays. "
            f"That raised {type(error).__name__}: {error}\nCall it under torch.compiler.disable."
        ) from None
    return result, _written(run, examples, range(len(examples)))


def _written(run: Callable[[], Any], examples: list[Any], among: range) -> list[int]:
    """Those that it refuses as read-only. Drawn values might not make it change them."""
    for n, array in enumerate(examples):
        array.flags.writeable = n not in among
    with suppress(Exception), np.errstate(all="ignore"):
        run()
        return []
    if len(among) == 1:
        return list(among)
    half = len(among) // 2
    return _written(run, examples, among[:half]) + _written(run, examples, among[half:])


def _hint(extent: Any) -> int:
    """Its value in the call that is traced, with no guard."""
    hint = extent.node.hint if isinstance(extent, torch.SymInt) else None
    return int(extent if hint is None else hint)


def _type_of(tensor: Any) -> str:
    if tensor.device.type not in ("cpu", "meta"):
        raise InputError(f"An operator takes tensors in the CPU's memory, not on {tensor.device}.")
    return known_type(str(tensor.dtype).removeprefix("torch."))

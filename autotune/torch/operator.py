"""`autotune.torch.op`: a kernel with tensors in and out, a backward pass, and a place in graphs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._pytree import tree_leaves

from autotune.library import Kernel
from autotune.python.containers import flatten
from autotune.python.function import DecoratedFunction
from autotune.torch.graph import OPERATORS, traced
from autotune.torch.values import NUMERIC, Template, run, tensor_of, tensors_of
from space.errors import Error, InputError

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NUMBERS = (int, float)
_serial_numbers = count()


class Operator:
    """Called as its `function` is."""

    def __init__(self, function: Any, backward: Callable[..., Any] | None = None) -> None:
        if not isinstance(function, Kernel | DecoratedFunction):
            raise InputError(
                f"Expected a kernel, not {function!r}. Decorate it with autotune.fuse or "
                "autotune.kernel first."
            )
        if not (backward is None or callable(backward)):
            raise InputError(f"backward is a kernel or a function of tensors, not {backward!r}.")
        self.function = function
        self.backward = (
            Operator(backward) if isinstance(backward, Kernel | DecoratedFunction) else backward
        )
        self.key = f"{function.name}.{next(_serial_numbers)}"
        OPERATORS[self.key] = self

    def __repr__(self) -> str:
        return f"<operator of {self.function!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Operator, (self.function, self.backward)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            from autotune.torch.dynamo import apply

            return apply(self.key, args, kwargs)
        is_transformed = forward_ad._current_level >= 0 or _are_functorch_transforms_active()
        if kwargs or is_transformed or _is_observed():
            return self.apply(args, kwargs)
        for each in args:
            if type(each) in _PLAIN:
                if each.requires_grad and torch.is_grad_enabled():
                    return self.apply(args, kwargs)
            elif type(each) not in _NUMBERS:
                return self.apply(args, kwargs)
        result = self.function(*args)  # the entry point takes tensors by itself
        if type(result) is np.ndarray:
            return tensor_of(result)
        if type(result) in _PLAIN:
            return result
        template, values = Template.of(result, NUMERIC)
        return template.filled(tensors_of(values))

    def apply(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Any call, by the long way."""
        if _are_functorch_transforms_active():
            raise InputError(f"{self.function.name} cannot run under a transform of torch.func.")
        # Gradients come in the order of the parameters, whatever that of the keywords.
        names = self.function.parameters if isinstance(self.function, DecoratedFunction) else ()
        named = {name: kwargs[name] for name in (*names, *kwargs) if name in kwargs}
        call, tensors = Template.of((tuple(args), named))
        if any(forward_ad.unpack_dual(each).tangent is not None for each in tensors):
            raise InputError(f"{self.function.name} has no forward-mode gradient. Use backward.")
        if not (torch.is_grad_enabled() and any(each.requires_grad for each in tensors)):
            return self.forward(call, tensors, may_write=True)
        _, hidden = flatten(call.leaves) or ((), ())
        if any(isinstance(each, torch.Tensor) and each.requires_grad for each in hidden):
            raise InputError(
                f"A tensor in a record would get no gradient from {self.function.name}. Pass it by "
                "itself, or in a tuple, a list or a dict."
            )
        templates: list[Template] = []
        outputs = _Recorded.apply(self, call, templates, *tensors)
        return templates[0].filled(outputs)

    def forward(self, call: Template, tensors: Sequence[Any], may_write: bool) -> Any:
        if tensors and (_is_observed() or any(type(each) not in _PLAIN for each in tensors)):
            return traced(self.function, call, tensors, may_write)
        return run(self.function, call, tensors, range(len(tensors) * may_write))

    def gradients(self, call: Template, tensors: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        """One for each tensor, from one for each output."""
        name = self.function.name
        if self.backward is None:
            raise Error(f"{name} has no gradient. Give one with autotune.torch.op(..., backward=).")
        args, kwargs = call.filled(tensors)
        returned = self.backward(*given, *args, **kwargs)
        found = list(_in_order(returned, list(_dicts_in([*args, *kwargs.values()]))))
        if len(found) == len(call.leaves):
            found = [found[n] for n in call.holes]
        if len(found) != len(tensors):
            raise Error(
                f"The backward of {name} has returned {len(found)} gradient(s) for "
                f"{len(tensors)} tensor(s). Return one for each, or None in its place."
            )
        return tensors_of(found)


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, operator: Operator, call: Template, templates: list[Template], *tensors: Any
    ) -> tuple[Any, ...]:
        """`templates` receives that of the result."""
        template, outputs = Template.of(operator.forward(call, tensors, may_write=False))
        templates.append(template)
        context.operator, context.call = operator, call
        context.save_for_backward(*tensors)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *given: Any) -> tuple[Any, ...]:
        found = context.operator.gradients(context.call, context.saved_tensors, given)
        pairs = zip(found, context.needs_input_grad[3:], strict=True)
        return None, None, None, *[each if is_needed else None for each, is_needed in pairs]


def _is_dict(value: Any) -> bool:
    return isinstance(value, dict)


def _dicts_in(value: Any) -> Iterator[dict[Any, Any]]:
    for each in filter(_is_dict, tree_leaves(value, _is_dict)):
        yield each
        yield from _dicts_in(list(each.values()))


def _in_order(gradients: Any, dicts: list[dict[Any, Any]]) -> Iterator[Any]:
    """The leaves. Those of a dict go by its keys' order in the next of `dicts` that has them."""
    for each in tree_leaves(gradients, _is_dict):
        if not _is_dict(each):
            yield each
        elif places := [n for n, given in enumerate(dicts) if each.keys() <= given.keys()]:
            yield from _in_order([each[key] for key in dicts.pop(places[0]) if key in each], dicts)
        else:
            raise Error(
                f"No argument has the keys {list(each)} of these gradients. Return a tuple."
            )


def _is_observed() -> bool:
    """Whether a tracer or a mode has to see every operation."""
    return _len_torch_dispatch_stack() > 0 or _get_tracing_state() is not None


def op(function: Any, backward: Callable[..., Any] | None = None) -> Operator:
    """Wrap a kernel or a decorated function as a PyTorch operator, with tensors in and out.

    `backward` is another kernel, or a function of tensors. It takes the gradient of each output
    and then the call's own arguments, and returns a gradient or None for each tensor among them.
    """
    return Operator(function, backward)

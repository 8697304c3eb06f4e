"""PyTorch's tensors as NumPy arrays, and what autograd has to be told about them.

An array over a tensor leads to it through `.base`, so whatever writes the array can raise the
tensor's version. PyTorch is never imported here: a caller who has a tensor has done that.
"""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from autotune.runtime.cpython import capsule_pointer, keep_forever
from autotune.runtime.entry.structs import DL_CODES, DL_WIDTHS, ExchangeApi
from autotune.runtime.entry.table import TORCH, native_view
from space.errors import InputError
from space.ir.types import PARTS, TYPES, import_type


def is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def detached(name: str, tensor: Any) -> Any:
    """An alias that shares its version, unless using it outside PyTorch would be wrong."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise InputError(
            f"{name} requires a gradient, which this call would not record. Call it under "
            f"torch.no_grad(), pass {name}.detach(), or wrap the kernel with autotune.torch.op."
        )
    # PyTorch can hold these back as flags, which DLPack drops without a word.
    for flag, what in (("neg", "negated"), ("conj", "conjugated")):
        if getattr(tensor, f"is_{flag}")():
            raise InputError(f"{name} is a lazily {what} tensor. Pass {name}.resolve_{flag}().")
    return tensor.detach()


def array_of(name: str, tensor: Any) -> Any:
    if (array := native_view()(tensor)) is not None:
        return array
    torch, alias = sys.modules["torch"], detached(name, tensor)
    if is_bfloat16 := alias.dtype == torch.bfloat16:
        import_type("bfloat16")
    _describe(torch)
    if (array := native_view()(alias)) is not None:
        return array
    if not alias.numel():  # `numpy` would keep it from ever being resized
        alias = torch.empty_like(alias)
    elif alias.is_cpu and not alias.data_ptr():  # `numpy` would make up its elements
        raise BufferError("it has no memory of its own")
    return alias.view(torch.int16).numpy().view("bfloat16") if is_bfloat16 else alias.numpy()


def tensor_behind(value: Any) -> Any:
    """The tensor that this is, or whose memory this array has. Otherwise None."""
    while isinstance(value, np.ndarray):
        value = value.base
    return value if is_torch_tensor(value) else None


def mark_written(value: Any) -> None:
    """After this, a backward pass that has saved the old contents is an error."""
    if (tensor := tensor_behind(value)) is not None:
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def _describe(torch: Any) -> None:
    """Give the entry point what it needs to take tensors by itself."""
    for type in (*TYPES, *PARTS):
        with suppress(TypeError):  # bfloat16, until it is first met
            dtype = np.dtype(type)
            TORCH.dtypes[DL_CODES[dtype.kind] * DL_WIDTHS + dtype.itemsize] = id(dtype)
    TORCH.mark_written = id(mark_written)
    if TORCH.tensor_type or not (capsule := getattr(torch.Tensor, "__dlpack_c_exchange_api__", 0)):
        return
    with suppress(ValueError):  # it is no capsule before DLPack 1.3
        api = ExchangeApi.from_address(capsule_pointer(capsule, b"dlpack_exchange_api"))
        if api.major == 1 and api.describe:
            TORCH.describe = api.describe
            objects = {
                "requires_grad": sys.intern("requires_grad"),
                "is_grad_enabled": torch.is_grad_enabled,
                **{name: getattr(torch.Tensor, name) for name in ("is_neg", "is_conj")},
                "increment_version": torch._C._increment_version,  # less its Python wrapper
                "parameter_type": torch.nn.Parameter,  # these two last, since they let it start
                "tensor_type": torch.Tensor,
            }
            keep_forever(objects, mark_written)
            for name, value in objects.items():
                setattr(TORCH, name, id(value))

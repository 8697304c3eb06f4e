"""Kernels as PyTorch operators. Only this package imports PyTorch."""

from importlib.util import find_spec

from space.errors import Error

if find_spec("torch") is None:
    raise Error("autotune.torch needs PyTorch. Install autotune with its extra, [torch].")

from autotune.torch.operator import Operator, op

__all__ = ["Operator", "op"]

"""Signatures: what a translation assumes of a call's arguments, and a kernel for one of them."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import permutations
from struct import calcsize
from types import BuiltinMethodType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from autotune.library import Kernel
from autotune.runtime.arguments import share_memory
from space.errors import InputError
from space.frontend.formula.syntax import parse_lines

_NUMBERS = (int, float, np.number, np.bool)
DEEPEST_VALUE = 8  # below this, a nested value counts by its identity, so cycles end


def signature_of(arguments: Sequence[Any], fixed: Sequence[int] = ()) -> Hashable:
    """Shapes and types, with the values of all that is no number and of those at `fixed`."""
    signature: list[object] = [
        (type(value), value.shape, value.dtype)
        if isinstance(value, np.ndarray)
        else type(value)
        if isinstance(value, _NUMBERS)
        else constant_signature(value)
        for value in arguments
    ]
    for position in fixed:
        value = arguments[position]
        signature.append(repr(value) if isinstance(value, _NUMBERS) else None)
    return tuple(signature)


def is_value(value: object) -> bool:
    """Whether it hashes by its contents, which is how a class says that it is immutable."""
    hasher: object = type(value).__hash__
    return hasher is not object.__hash__ and hasher is not None and value is not None


def constant_signature(value: Any, depth: int = 0) -> Hashable:
    """Equal only if no code could tell the values apart but by `is`.

    `==` will not do: 1 == 1.0, 0.0 == -0.0, and a class may leave fields out of it. An object that
    is no value counts by its id, so whoever keeps a signature keeps the object too.
    """
    kind: Any = type(value)
    if kind in (str, int, bool, bytes):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if not is_value(value) or depth > DEEPEST_VALUE:
        return id(value)
    if kind is tuple:
        return tuple([constant_signature(item, depth + 1) for item in value])
    if kind is MethodType or kind is BuiltinMethodType:
        return value, id(value.__self__)
    parts = list(getattr(value, "__dict__", {}).items()) if kind.__dictoffset__ else []
    parts += [(name, getattr(value, name, kind)) for name in slots(kind)]
    own: object = None
    if isinstance(value, tuple | frozenset):
        parts += enumerate(value)
    elif has_native_state(kind):
        own = value, repr(value)
    return kind, own, *[(name, constant_signature(part, depth + 1)) for name, part in parts]


@lru_cache(1024)
def slots(kind: Any) -> tuple[str, ...]:
    entries = [entry for base in kind.__mro__ for entry in vars(base).items()]
    members = [name for name, each in entries if type(each) is MemberDescriptorType]
    return tuple(name for name in members if name != "__dict__")


@lru_cache(1024)
def has_native_state(kind: Any) -> bool:
    """Whether its instances are larger than their attributes account for."""
    words = len(slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    visible = object.__basicsize__ + words * calcsize("P")
    return bool(kind.__basicsize__ > visible or kind.__itemsize__)


class OtherSignatureError(Exception):
    pass


class SignatureKernel(Kernel):
    """With a `signature`, it takes the function's own arguments, and any may be tried on it.

    Its entry point compares them with those that it knows far more quickly than Python can.
    """

    signature: Hashable = None

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        if self.signature is not None and signature_of(inputs) != self.signature:
            raise OtherSignatureError
        self._refuse_overlap(inputs)
        return super()._call_in_python(*inputs, out=out, **others)

    def _refuse_overlap(self, inputs: Sequence[object]) -> None:
        """A formula reads the old values of an overlapping argument, and Python would see new."""
        definition = self.source.definition
        pairs = zip(definition.inputs, inputs, strict=False)
        arrays = [(each, value) for each, value in pairs if isinstance(value, np.ndarray)]
        for (written, one), (read, other) in permutations(arrays, 2):
            if written in definition.outputs and share_memory(one, other):
                raise InputError(
                    f"{self._place_of(written.name)}\n{written.name} is written and overlaps "
                    f"{read.name}, so the order of writes would matter. Pass {read.name}.copy()."
                )

    def _place_of(self, written: str) -> str:
        if (python := self.source.python) is None:
            return f"{self.name}:"
        lines = parse_lines(self.source.definition.compute)
        number = python.lines[next(line.number for line in lines if line.target == written) - 1]
        text = python.text.splitlines()[number - python.first_line]
        return f"{python.file}, line {number}: {text.strip()}"

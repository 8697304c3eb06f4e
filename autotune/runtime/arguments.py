"""Checks a call's arguments, and turns them into arrays that compiled code may touch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from space.errors import Error, InputError
from space.frontend.formula.definition import Definition, Parameter
from space.ir.program import Program, Tensor, row_major
from space.ir.types import PARTS, BFloat16, is_complex, is_float, limits
from space.reference.pairs import as_pairs

Array = NDArray[Any]
Strides = tuple[int, ...]

OVERLAP_EFFORT = 10_000  # of NumPy's exact test, whose worst case is exponential


class Placeholder(np.ndarray[Any, Any]):
    """The shape and type of an array that lies elsewhere, in the memory of one element."""

    @classmethod
    def of(cls, shape: tuple[int, ...], type: Any) -> "Placeholder":
        return as_strided(np.zeros((), type), shape, [0] * len(shape)).view(cls)


@dataclass(frozen=True)
class Call:
    """Both mappings go by argument name, in the order of `program.arguments`."""

    program: Program
    given: Mapping[str, Any]  # what the caller passed; None for an output to allocate
    arrays: Mapping[str, Array]  # what the code runs on
    direct: bool  # no array was copied

    @property
    def strides(self) -> tuple[Strides, ...]:
        arrays = map(as_pairs, self.arrays.values())
        return tuple(element_strides(a.shape, a.strides, a.itemsize) for a in arrays)

    def results(self) -> Any:
        """Once the code has run: the outputs, each where the caller asked for it."""
        results = []
        for name in self.program.outputs:
            given, array = self.given[name], self.arrays[name]
            if not isinstance(given, np.ndarray):
                results.append(array if array.ndim else array[()])
                continue
            if not np.may_share_memory(given, array):
                np.copyto(np.asarray(given), array)
            results.append(given)
        return tuple(results) if len(results) > 1 else results[0]


def checked_inputs(definition: Definition, values: Sequence[object]) -> dict[str, Array]:
    """The inputs as arrays of the right types. Their shapes are the definition's to check."""
    if len(values) != len(definition.inputs):
        names = ", ".join(parameter.name for parameter in definition.inputs)
        fix = " Pass an output as out=." if len(values) > len(definition.inputs) else ""
        raise InputError(
            f"expected {len(definition.inputs)} arguments ({names}), got {len(values)}.{fix}"
        )
    return {
        parameter.name: _scalar(parameter, value)
        if parameter.rank == 0 and not isinstance(value, np.ndarray)
        else _array(parameter.name, value, parameter.type, str(parameter))
        for parameter, value in zip(definition.inputs, values, strict=True)
    }


def prepare(
    program: Program,
    values: Sequence[object],
    inputs: Mapping[str, Array],
    out: object,
    on_host: bool = True,
) -> Call:
    """Find or make the outputs, and copy what cannot be used where it lies. Nothing is written."""
    allocate = _allocate if on_host else lambda tensor: Placeholder.of(tensor.shape, tensor.type)
    given = dict(zip(program.inputs, values, strict=True))
    arrays = dict(inputs)
    direct = True
    targets = {}  # the caller's arrays that receive results
    for name, value in zip(program.outputs, _out_values(program, out), strict=True):
        if value is None and isinstance(given.get(name), np.ndarray):
            value = given[name]
        if value is None:
            given.setdefault(name, None)
            arrays[name] = inputs[name] if name in inputs else allocate(program.tensors[name])
            continue
        targets[name] = _target(program.tensors[name], value)
        if name in inputs and value is not given[name]:  # the update goes to `out` instead
            arrays[name], direct = inputs[name].astype(program.tensors[name].type), False
        else:
            arrays[name] = targets[name]
        given[name] = value
    for (name, one), (other_name, other) in combinations(targets.items(), 2):
        if share_memory(one, other):
            raise InputError(
                f"the outputs {name} and {other_name} overlap. Give each its own array."
            )
    for name, array in arrays.items():
        overwritten = name not in targets and any(share_memory(array, t) for t in targets.values())
        copied = overwritten or not _is_addressable(array)
        if copied:
            arrays[name] = array.astype(program.tensors[name].type)
        direct = direct and not copied
    return Call(program, given, arrays, direct)


def _array(name: str, value: object, type: str, expected: str) -> Array:
    if not isinstance(value, np.ndarray):
        raise InputError(
            f"{name} must be a NumPy array, {expected}, but is {_kind(value)}. "
            f'Pass np.asarray({name}, "{type}").'
        )
    if value.__class__ is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise InputError(
            f"{name} is a masked array, and its mask would be ignored. Pass {name}.filled(value)."
        )
    if not _has_type(value, type):
        raise InputError(
            f"{name} must be {expected}, but is {value.dtype.name}{list(value.shape)}. "
            f'Pass {name}.astype("{type}").'
        )
    return np.asarray(value)


def _scalar(parameter: Parameter, value: object) -> Array:
    name, type = parameter.name, parameter.type
    if is_complex(type) and isinstance(value, float | complex | np.inexact | BFloat16):
        with np.errstate(over="ignore"):
            return np.array(value, type)
    if isinstance(value, int | np.integer | np.bool) and not isinstance(value, np.timedelta64):
        low, high = limits(type)
        if not low <= int(value) <= high:
            raise InputError(f"{name} must be {type}, from {low} to {high}, but is {value}.")
    elif not (is_float(type) and isinstance(value, float | np.floating | BFloat16)):
        raise InputError(f"{name} must be a scalar of type {type}, but is {_kind(value)}.")
    try:
        with np.errstate(over="ignore"):
            return np.array(float(value) if is_float(PARTS.get(type, type)) else int(value), type)
    except OverflowError:
        raise InputError(f"{name} is too large an integer for {type}.") from None


def _out_values(program: Program, out: object) -> Sequence[object]:
    if out is None:
        return [None] * len(program.outputs)
    values = out if isinstance(out, tuple) else (out,)
    if len(values) != len(program.outputs):
        names = ", ".join(program.outputs)
        wanted = (
            f"a tuple of arrays, ({names})" if len(program.outputs) > 1 else f"one array, {names}"
        )
        came = f"a tuple of {len(values)}" if isinstance(out, tuple) else _kind(out)
        raise InputError(f"out must be {wanted}, but is {came}.")
    return values


def _allocate(tensor: Tensor) -> Array:
    try:
        return np.empty(tensor.shape, tensor.type)
    except (MemoryError, ValueError):
        raise Error(
            f"There is no memory for the {tensor.bytes:,} bytes of {tensor.name}."
        ) from None


def _target(tensor: Tensor, value: object) -> Array:
    name, expected = tensor.name, f"{tensor.type}{list(tensor.shape)}"
    if not isinstance(value, np.ndarray):
        raise InputError(f"the output {name} must be an array, {expected}, but is {_kind(value)}.")
    if value.shape != tensor.shape or not _has_type(value, tensor.type):
        came = f"{value.dtype.name}{list(value.shape)}"
        raise InputError(f"the output {name} must be {expected}, but is {came}.")
    array = _array(name, value, tensor.type, expected)
    if not array.flags.writeable:
        raise InputError(f"the output {name} is read-only. Pass an array that can be written.")
    if not isinstance(value, Placeholder) and overlaps_itself(array):
        raise InputError(
            f"elements of the output {name} share memory (its strides are {array.strides}). "
            "Pass an array in which each has its own."
        )
    return array


def _has_type(array: Array, type: str) -> bool:
    """In either byte order. The first test only saves time."""
    return array.dtype == type or array.dtype.name == type


def _is_addressable(array: Array) -> bool:
    """Whether its elements are native, aligned, and whole elements apart."""
    is_whole = array.dtype.kind != "c" or not any(s % array.itemsize for s in array.strides)
    return array.dtype.isnative and array.flags.aligned and is_whole


def element_strides(shape: tuple[int, ...], in_bytes: Strides, item: int) -> Strides:
    """A stride that is never stepped along is made the usual one, so that it needs no new code."""
    usual = row_major(shape)
    if 0 in shape:
        return usual
    return tuple(
        stride // item if extent > 1 else usual[axis]
        for axis, (extent, stride) in enumerate(zip(shape, in_bytes, strict=True))
    )


def share_memory(one: Array, other: Array) -> bool:
    """Exact, unless that is too hard to work out, which counts as sharing."""
    return np.may_share_memory(one, other, max_work=OVERLAP_EFFORT)  # type: ignore[arg-type]


def overlaps_itself(array: Array) -> bool:
    if array.flags.forc:
        return False
    axes = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1)
    span, nested = array.itemsize, True
    for stride, extent in axes:
        nested = nested and stride >= span
        span += stride * (extent - 1)
    if nested or span < array.nbytes or axes[0][0] < array.itemsize:
        return not nested
    # Axes that interleave, which only `as_strided` makes: look at every element.
    offsets = np.sort(sum(np.ix_(*[stride * np.arange(extent) for stride, extent in axes])), None)
    return bool((np.diff(offsets) < array.itemsize).any())


def _kind(value: object) -> str:
    return "None" if value is None else f"of type {type(value).__name__}"

"""The form of a function's arguments, which is their shapes and types, and its kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import is_dataclass
from itertools import permutations
from types import SimpleNamespace
from typing import Any

import numpy as np

from autotune.library import Kernel
from autotune.runtime.arguments import share_memory
from space.errors import InputError
from space.frontend.formula.syntax import parse_lines

_NUMBERS = (int, float, np.number, np.bool)


def form_of(arguments: Sequence[Any], fixed: Sequence[int] = ()) -> Hashable:
    """It has the values of the numbers at the `fixed` positions, and of all that is no number."""
    form: list[object] = [
        (type(value), value.shape, value.dtype)
        if isinstance(value, np.ndarray)
        else type(value)
        if isinstance(value, _NUMBERS)
        else _constant(value)
        for value in arguments
    ]
    for position in fixed:
        value = arguments[position]
        form.append(repr(value) if isinstance(value, _NUMBERS) else None)
    return tuple(form)


def _constant(value: Any) -> object:
    is_record = is_dataclass(value) or isinstance(value, tuple | SimpleNamespace)
    hasher: object = type(value).__hash__
    if not is_record or hasher is object.__hash__:
        return None, value
    if hasher is None:  # a translation that reads it keeps it alive
        return id(value)
    hash(value)  # raises if it holds an array, which is slow to print
    return repr(value), value  # since (1,) == (1.0,)


class OtherFormError(Exception):
    pass


class FormKernel(Kernel):
    """If it has a `form`, it takes the function's own arguments, and any may be tried on it.

    Its entry point compares them with those that it knows far more quickly than Python can.
    """

    form: Hashable = None

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        if self.form is not None and form_of(inputs) != self.form:
            raise OtherFormError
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

"""What a front end makes of a decorated function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from autotune.library import Kernel
from autotune.python.guards import Arguments, Guards
from autotune.runtime.arguments import share_memory
from autotune.runtime.kernel_file import KernelFile
from space.errors import InputError
from space.frontend.formula.syntax import parse_lines


class HasRun(InputError):
    """A trace has had side effects, so the function cannot be run once more in its place."""


@dataclass(frozen=True)
class Translation:
    """What a function means for arguments of some types, while its guards hold, and at the sizes
    that its source's declarations and assumptions admit."""

    source: KernelFile  # its one workload has the sizes of the call that it was made for
    inputs: Callable[[Arguments], Sequence[Any]]  # the kernel's; `tuple` if they are the same
    result: Callable[[Any, Arguments], Any]  # the function's, given what the kernel returned
    fixed: frozenset[str]  # the numeric arguments whose values it depends on
    guards: Guards
    counts: tuple[int, ...] = ()  # the positions of the arguments that are sizes

    def operands(self, values: Arguments) -> Sequence[Any]:
        """What its kernel is called with."""
        return [*self.inputs(values), *[values[position] for position in self.counts]]


class OverlapError(InputError):
    """A kernel cannot take this call, in which a written array overlaps another."""


class TranslatedKernel(Kernel):
    """After its inputs it takes the integers that are sizes, and it refuses the sizes for which
    the translation does not hold."""

    enforces_assumptions = True

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        self._sizes(inputs)  # another translation may be the one for this call
        self.refuse_overlap(inputs)
        return super()._call_in_python(*inputs, out=out, **others)

    def refuse_overlap(self, inputs: Sequence[object]) -> None:
        """A formula reads the old values of an overlapping argument, and Python would see new."""
        definition = self.source.definition
        pairs = zip(definition.inputs, inputs, strict=False)
        arrays = [(each, value) for each, value in pairs if isinstance(value, np.ndarray)]
        for (written, one), (read, other) in permutations(arrays, 2):
            if written in definition.outputs and share_memory(one, other):
                raise OverlapError(
                    f"{self._place_of(written.name)}\n{written.name} is written and overlaps "
                    f"{read.name}, so the order of writes would matter. Pass {read.name}.copy()."
                )

    def _place_of(self, written: str) -> str:
        if (python := self.source.python) is None:
            return f"{self.name}:"
        lines = parse_lines(self.source.definition.compute)
        line = next(each for each in lines if each.target == written)
        place, text = python.line_of(line.number)
        return f"{place}: {text or line.text}"

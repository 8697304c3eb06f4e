"""What a front end makes of a decorated function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from autotune.library import Kernel
from autotune.python.guards import Arguments, Guards
from autotune.runtime.arguments import checked_inputs, overlaps_itself, share_memory
from autotune.runtime.kernel_file import KernelFile
from space.errors import InputError
from space.frontend.formula.syntax import parse_lines


class HasRun(InputError):
    """A trace could not be undone, so the function cannot be run once more in its place."""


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


class UnfitCall(InputError):
    """A kernel cannot take this call, though it takes others with these types and sizes."""


class UnfitNumber(UnfitCall):
    """A number does not fit the type that the kernel has for it, or any compiled code would."""


class TranslatedKernel(Kernel):
    """After its inputs it takes the integers that are sizes, and it refuses the sizes for which
    the translation does not hold."""

    enforces_assumptions = True

    def _call_in_python(self, *inputs: object, out: object = None, **others: object) -> Any:
        self._sizes(inputs)  # another translation may be the one for this call
        self.refuse_unfit(inputs)
        return super()._call_in_python(*inputs, out=out, **others)

    def refuse_unfit(self, inputs: Sequence[object]) -> None:
        """Python may make sense of a number that does not fit its type, or of shared memory."""
        definition = self.source.definition
        try:
            checked_inputs(definition, inputs[: len(definition.inputs)])
        except InputError as error:
            raise UnfitNumber(f"{self.name}: {error}") from None
        pairs = zip(definition.inputs, inputs, strict=False)
        arrays = [(each, value) for each, value in pairs if isinstance(value, np.ndarray)]
        for written, one in arrays:
            if written in definition.outputs and (not one.flags.writeable or overlaps_itself(one)):
                problem = "overlaps itself" if one.flags.writeable else "is read-only"
                raise UnfitCall(f"{self.name}: {written.name} is written, and {problem}.")
        # A formula reads the old values of an overlapping argument, and Python would see the new.
        for (written, one), (read, other) in permutations(arrays, 2):
            if written in definition.outputs and share_memory(one, other):
                raise UnfitCall(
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

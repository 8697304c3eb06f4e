"""What a front end makes of a decorated function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.python.guards import Arguments, Guards
from autotune.runtime.kernel_file import KernelFile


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

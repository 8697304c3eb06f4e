"""What the header promises and the object file keeps: the C function's parameters and results."""

from enum import IntEnum

from space.ir.program import Program


class Status(IntEnum):
    OK = 0
    NO_MEMORY = 1  # the kernel's own result
    UNSUPPORTED_CPU = 2
    OVERLAP = 3
    BAD_INDEX = 4  # for any negative result of the kernel's
    BAD_SIZES = 5
    RAISED = 6  # by a function that is compiled whole


def by_value(program: Program, argument: str) -> bool:
    """A scalar that is only read goes by value, and everything else by address."""
    return not program.tensors[argument].shape and argument not in program.outputs

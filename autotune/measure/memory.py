"""Whether a workload fits in memory, which is asked before anything large is allocated."""

from autotune.measure.operands import span_bytes
from autotune.system.resources import free_memory
from space.errors import InputError
from space.ir.program import Workload

# A process holds two sets of inputs, and as much again while it receives or draws them.
INPUT_COPIES = 4
ARGUMENT_COPIES = 2  # the arrays that are passed, and what the check computes from them
PROCESS_BYTES = 128 << 20  # for Python, NumPy and LLVM
GIB = 1 << 30


def process_bytes(*workloads: Workload) -> int:
    """What the tuner needs, and each worker, to run code at all of these exact workloads."""
    return PROCESS_BYTES + sum(map(array_bytes, workloads))


def array_bytes(workload: Workload) -> int:
    program = workload.program
    inputs = sum(program.tensors[name].bytes for name in program.inputs)
    arguments = sum(span_bytes(workload, name) for name in program.arguments)
    return INPUT_COPIES * inputs + ARGUMENT_COPIES * arguments


def affordable_workers(*workloads: Workload) -> int:
    """How many workers fit in the free memory beside the tuner. None is an error."""
    each, available = process_bytes(*workloads), free_memory()
    if 2 * each > available:
        largest = max(workloads, key=array_bytes)
        sizes = ", ".join(f"{name}={size}" for name, size in largest.sizes.items())
        raise InputError(
            f"Checking and timing {sizes or 'this kernel'} needs about {2 * each / GIB:,.1f} GiB "
            f"of memory, and {available / GIB:,.1f} GiB is free. Tune smaller sizes: "
            "a call at a larger one adapts the nearest record."
        )
    return available // each - 1

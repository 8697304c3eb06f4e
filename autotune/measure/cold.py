"""Puts the caches in the state in which a call finds them, when some of its operands come cold."""

from collections.abc import Mapping
from functools import lru_cache

from autotune.compiler.compile import compile_object
from autotune.measure.operands import Operands
from autotune.measure.repeat import Repeater
from autotune.runtime.kernel_file import row_major_workload
from space.cpu import CACHE_LINE, Cpu
from space.frontend.formula.definition import Definition

# For each cold operand, its reuse distance: the bytes of other data that pass between two uses.
Cold = Mapping[str, int]

MOST_BYTES = 1 << 28
ROW = 1 << 14
_SWEEP = (
    f"Y[i] = max(X[i, {CACHE_LINE} * j] for j in range({ROW // CACHE_LINE}))",
    {"X": f"uint8[N, {ROW}]"},
    {"Y": "uint8[N]"},
)


class Cooler:
    """Called before a timed call. It reads that much other data, and then the warm operands."""

    def __init__(self, operands: Operands, cold: Cold, cpu: Cpu, threads: int) -> None:
        self._warm = [each.storage[::CACHE_LINE] for n, each in operands.items() if n not in cold]
        self._sweep = _sweep(sweep_bytes(cold, cpu, threads) // ROW, cpu, threads)
        self._touch = _sweep(1, cpu, 1)

    def __call__(self) -> None:
        self._sweep(1)
        for lines in self._warm:
            lines.max(initial=0)
        self._touch(1)  # the interpreter's own way to a call must not be cold


def sweep_bytes(cold: Cold, cpu: Cpu, threads: int) -> int:
    """Twice the caches' size leaves nothing in them."""
    return min(max(cold.values(), default=0), 2 * (cpu.l3 + threads * cpu.l2), MOST_BYTES)


@lru_cache(4)
def _sweep(rows: int, cpu: Cpu, threads: int) -> Repeater:
    """A kernel that reads a byte of each cache line. Each of its threads has caches to clear."""
    workload = row_major_workload(Definition.parse(*_SWEEP), {"N": max(1, rows)}, threads)
    operands = Operands(workload)
    operands["X"].storage.fill(1)  # until they are written, all its pages are one
    schedule = "parallel(i)" if threads > 1 else ""
    return Repeater(compile_object(workload, schedule, cpu), operands)

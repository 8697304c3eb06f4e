"""How the time and memory of a first call's compile grow with a formula's stages and sizes.

Usage: python -m benchmarks.growth
"""

import time
import tracemalloc
from math import inf

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.kernel_file import row_major_workload
from benchmarks.tables import head, row
from space.frontend.formula.definition import Definition
from space.rules.spaces import default_schedule

# Each line reads the one before it, T, and so doubles or triples what inlining would write out.
LINES = {
    "scaling": "2 * T[i, j] + 1",
    "a shared operand": "T[i, j] * T[i, j] + T[i, j]",
    "a stencil": "T[i - 1, j] + T[i + 1, j] + T[i, j + 1]",
    "a row's sum": "T[i, j] / sum(T[i, k] for k in range(N))",
}
JOBS = [(8, 1000), (80, 1000), (8, 10_000)]  # lines and N; the first is the usual one
ROUNDS = 2


def build(value: str, lines: int, size: int) -> None:
    rows = [f"T{n + 1}[i, j] = {value.replace('T', f'T{n}')}" for n in range(lines)]
    compute = "\n".join(["T0[i, j] = edge(X)[i, j]", *rows])
    shape, cpu = "float32[N, N]", target_cpu()
    definition = Definition.parse(compute, {"X": shape}, {f"T{lines}": shape})
    workload = row_major_workload(definition, {"N": size}, threads=1)
    compile_object(workload, default_schedule(workload, cpu), cpu)


def peak_bytes(value: str, lines: int, size: int) -> int:
    """Of Python's own objects."""
    tracemalloc.start()
    build(value, lines, size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    print(head("each line", "8 lines, N = 1,000", "80 lines", "N = 10,000"))
    for name, value in LINES.items():
        times = [inf] * len(JOBS)
        for _ in range(ROUNDS):
            for number, job in enumerate(JOBS):
                start = time.process_time()
                build(value, *job)
                times[number] = min(times[number], time.process_time() - start)
        peaks = [peak_bytes(value, *job) for job in JOBS]
        cells = [f"{s:.2f} s, {b / 1e6:.1f} MB" for s, b in zip(times, peaks, strict=True)]
        print(row(name, *cells), flush=True)


if __name__ == "__main__":
    main()

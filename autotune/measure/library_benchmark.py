"""Times NumPy's BLAS against a run's winner, each called as a user's program would call it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import machine_key
from autotune.log import reader
from autotune.log.rows import WorkloadKey
from autotune.log.writer import Writer
from autotune.measure.cases import Case
from autotune.measure.paired_benchmark import PairedBenchmark, WrongResult
from autotune.runtime.blas import blas_views
from autotune.runtime.kernel import CallableKernel
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.planner import Planner
from autotune.runtime.settings import library_allowed
from autotune.runtime.variant import Variant
from autotune.runtime.warn import warn_once
from space.cpu import Cpu
from space.frontend.formula.definition import Definition
from space.ir.program import Workload

SECONDS_EACH = 0.1


def library_can_compete(workload: Workload) -> bool:
    """A range's calls stay in machine code, since BLAS's lead changes from size to size.

    So do those with constants, which BLAS would pack again on every call.
    """
    is_plain = not (workload.dynamic or workload.program.constants)
    return library_allowed() and is_plain and blas_views(workload) is not None


def time_against_library(
    definition: Definition, workload: Workload, cpu: Cpu, db: Path, cases: Sequence[Case] = ()
) -> float | None:
    """Log and return how many times faster BLAS is than the workload's best, if it can compete."""
    if not library_can_compete(workload):
        return None
    key = WorkloadKey.of(definition.identity, workload, machine_key(cpu))
    best = next((each for each in reader.lookup(db, key) if each.threads == key.threads), None)
    if best is None:
        return None
    source = KernelFile(best.kernel, definition, [dict(workload.sizes)])
    benchmark = PairedBenchmark(workload, cases)
    contenders = {
        name: benchmark.calling(kind(source, db, workload.threads, cpu.name, best.schedule))
        for name, kind in (("The best schedule", CallableKernel), ("BLAS", _LibraryKernel))
    }
    warm_blas()
    try:
        generated_s, library_s = benchmark.times(contenders, SECONDS_EACH).values()
    except WrongResult as error:
        warn_once(f"{best.kernel} was not raced against BLAS. {error}")
        return None
    with Writer(db, COMPILER_VERSION) as log:
        log.set_library_speedup(best.trial, generated_s / library_s)
    return generated_s / library_s


def warm_blas() -> None:
    """A fresh OpenBLAS can run small products at half speed until it has done a large one."""
    large = np.ones((768, 768), np.float32)
    np.matmul(large, large)


class _LibraryPlanner(Planner):
    def variant(self, exact: Workload, *_: object, **__: object) -> Variant:
        return replace(super().variant(exact), origin="library")


class _LibraryKernel(CallableKernel):
    def _planner(self, definition: Definition) -> Planner:
        return _LibraryPlanner(**vars(super()._planner(definition)))

"""Writes records as a run would, without the run."""

from dataclasses import replace

from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import machine_key
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
from autotune.runtime.settings import log_path


def record(kernel, schedule, inputs, threads=1, time_s=1.0, machine=None, library=None):
    """`library` is how many times faster BLAS ran."""
    workload = replace(kernel.workload(*inputs), threads=threads)
    _write(kernel, workload, schedule, time_s, machine, library)


def record_range(kernel, schedule, **sizes):
    _write(kernel, kernel.source.workload(sizes, threads=1), schedule)


def _write(kernel, workload, schedule, time_s=1.0, machine=None, library=None):
    definition = kernel.source.definition
    key = WorkloadKey.of(definition.identity, workload, machine or machine_key(kernel.cpu))
    with Writer(kernel.db, COMPILER_VERSION) as log:
        operations = workload.operations
        workload_id = log.add_workload(kernel.name, definition.to_json(), key, operations)
        trial = log.add_trial(workload_id, Trial(schedule, "ok", time_s))
        if library:
            log.set_library_speedup(trial, library)
    kernel.refresh()


def record_part(part, schedule, time_s=1e-5):
    with Writer(log_path(), COMPILER_VERSION) as log:
        definition, operations = part.definition.to_json(), part.workload.operations
        workload = log.add_workload("part", definition, part.key, operations)
        log.add_trial(workload, Trial(schedule, "ok", time_s))

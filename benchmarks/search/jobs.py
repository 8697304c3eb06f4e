"""Runs of the kernel files in configs/."""

from pathlib import Path
from typing import Any

from autotune.compiler.target import host_cpu
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.search.job import Job
from benchmarks.cases import CONFIGS


def config_job(name: str, sizes: dict[str, int], threads: int, db: Path, **options: Any) -> Job:
    """`sizes` replace the file's."""
    file = read_kernel_file(CONFIGS / f"{name}.toml")
    workload = row_major_workload(file.definition, file.sizes[0] | sizes, threads)
    return Job(name, file.definition, workload, host_cpu(), db, **options)

"""TVM MetaSchedule at its default settings, for `benchmarks.tvm_time`.

As a script, with a workload's id, the threads, the trials and a folder, it tunes that workload.
"""

import json
import sys
import tempfile
import time
import types
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tvm
from tvm import te
from tvm.s_tir import meta_schedule

from benchmarks.cases import CONFIGS, Case, read_cases, select
from benchmarks.peers import Call, Job, Version, functions


def versions(job: Job) -> Iterator[Version]:
    yield Version("TVM", "MetaSchedule", partial(_load, job))


def _load(job: Job) -> Call:
    module = tvm.runtime.load_module(str(job.setup.cache / f"{job.case.id}.so"))
    return partial(module["main"], *map(tvm.runtime.from_dlpack, job.inputs + job.outputs))


def skip_other_devices() -> None:
    """Keep TVM from parsing the tensor intrinsics of GPUs and other chips, which it will not use.

    That takes over a minute in every builder process, and times out each candidate on a slow CPU.
    """
    for device in ("cuda", "rocm", "hexagon", "riscv_cpu"):
        name = f"tvm.s_tir.tensor_intrin.{device}"
        sys.modules[name] = types.ModuleType(name)


def tune(case: Case, threads: int, trials: int, folder: Path) -> None:
    """Write the winner to `ID.so`, and what the search took to `ID.json`."""
    inputs = [te.placeholder(each.shape, each.dtype, each.name) for each in case.inputs]
    output = functions("tvm", case)[case.operation](*inputs)
    program = te.create_prim_func([*inputs, output])
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    with tempfile.TemporaryDirectory() as scratch:
        skip_other_devices()
        start = time.perf_counter()
        builder = meta_schedule.builder.LocalBuilder(initializer=skip_other_devices)
        batch = min(trials, 64)
        database = meta_schedule.tune_tir(
            program, target, scratch, trials, num_trials_per_iter=batch, builder=builder, seed=0
        )
        wall = time.perf_counter() - start
        winner = meta_schedule.tir_integration.compile_tir(database, program, target)
    if winner is None:
        raise SystemExit(f"none of TVM's {trials} candidates ran")
    folder.mkdir(parents=True, exist_ok=True)
    tvm.compile(winner.mod, target).export_library(str(folder / f"{case.id}.so"))
    record = {"wall_s": wall, "version": tvm.__version__}
    (folder / f"{case.id}.json").write_text(json.dumps(record))


def gemm(a: Any, b: Any) -> Any:
    k = te.reduce_axis((0, a.shape[1]), "k")
    return te.compute((a.shape[0], b.shape[1]), lambda m, n: te.sum(a[m, k] * b[k, n], k), "C")


def conv_nhwc(image: Any, f: Any) -> Any:
    batch, height, width, channels = image.shape

    def pad(n: Any, y: Any, x: Any, c: Any) -> Any:
        inside = te.all(y >= 1, y <= height, x >= 1, x <= width)
        return te.if_then_else(inside, image[n, y - 1, x - 1, c], 0.0)

    padded = te.compute((batch, height + 2, width + 2, channels), pad, "Padded")
    r, s, c = (te.reduce_axis((0, f.shape[axis]), name) for axis, name in enumerate("rsc"))
    return te.compute(
        (batch, height, width, f.shape[3]),
        lambda n, y, x, o: te.sum(padded[n, y + r, x + s, c] * f[r, s, c, o], [r, s, c]),
        "Y",
    )


if __name__ == "__main__":
    workload, threads, trials, folder = sys.argv[1:]
    tune(select(read_cases(CONFIGS), [workload])[0], int(threads), int(trials), Path(folder))

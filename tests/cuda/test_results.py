"""Default, generated and random schedules give what NumPy does, at sizes that no tile divides.

FUZZ_EXAMPLES and FUZZ_SEED work as in tests/fuzz.
"""

import os
import random
from functools import cache

import pytest

from space.errors import InputError
from space.ir.expr import loads
from space.ir.program import Workload
from tests.cuda.trials import SM_80, Trial, random_schedule
from tests.fuzz.arrays import Layout
from tests.fuzz.kernels import random_kernel
from tests.fuzz.test_random_kernels import program_of
from tests.kernels import SMALL, config, formula
from tests.random_schedules import generated_schedule

MATRIX, VECTOR = {"X": "float32[M, N]"}, "float32[N]"
PRODUCT = {"M": 35, "N": 36, "K": 20}
# Sizes at which other rules apply than at the least ones.
WORKLOADS = {name: config(name, **sizes) for name, sizes in SMALL.items() if "K" not in sizes} | {
    **{name: config(name, **PRODUCT) for name in ("gemm_f64", "gemm_int8", "dense_relu")},
    **{name: config(name, M=9, N=12, K=16) for name in ("distances", "minplus")},
    "gemm": config("gemm", **SMALL["gemm"]),
    "bmm": config("bmm", Batch=2, M=9, N=8, K=16),
    "gemv": config("gemv", M=3, K=1500),
    "conv_nchw": config("conv_nchw", N=1, H=1, W=9, C=8, O=8),
    "long rows": config("softmax", M=3, N=1100),
    "cut row": config("softmax", M=1, N=33_001),
    "long sum": config("total", N=40_001),
    "columns": formula("Y[j] = max(X[i, j] for i in range(M))", MATRIX, {"Y": VECTOR}, M=70, N=45),
    "libdevice": formula(
        "Y[i, j] = sin(1e9 * X[i, j]) if j > 2 else X[i, j] % 0.3",
        MATRIX,
        {"Y": MATRIX["X"]},
        M=3,
        N=7,
    ),
    "time loop": formula(
        "for t in range(3):\n    U[i] = edge(U)[i - 1] + edge(U)[i + 1] + t",
        {"U": VECTOR},
        {"U": VECTOR},
        N=70,
    ),
}
SEED, EXAMPLES = (int(os.environ.get(n, v)) for n, v in (("FUZZ_SEED", 0), ("FUZZ_EXAMPLES", 4)))
DRAWS = [f"{kind} {SEED + n}" for kind in ("space", "steps", "kernel") for n in range(EXAMPLES)]


@cache
def trial(name):
    if name in WORKLOADS:
        return Trial(WORKLOADS[name])
    rng = random.Random(name)
    if name.startswith("kernel"):
        workload = _random_workload(rng)
    else:
        chosen = rng.choice(list(SMALL))
        workload = config(
            chosen,
            **{
                size: min(n, 11 if len(SMALL[chosen]) < 4 else 3)
                for size, n in SMALL[chosen].items()
            },
        )
    if name.startswith("space") or (name.startswith("kernel") and rng.random() < 0.5):
        return Trial(workload, generated_schedule(workload, SM_80, rng))
    return Trial(workload, random_schedule(workload, rng))


def _random_workload(rng):
    while True:  # a GPU takes no index from data
        program = program_of(kernel := random_kernel(rng))
        if not any(load.indirect for stage in program.stages for load in loads(stage.body)):
            break
    print(kernel)
    layouts = {
        name: Layout(rng, *kernel.declared[name], may_broadcast=name not in kernel.outputs)
        for name in program.arguments
    }
    return Workload(program, kernel.sizes, {n: each.strides for n, each in layouts.items()}, 1)


def ptx_of(name):
    try:
        return trial(name).ptx
    except InputError as error:
        if "libdevice" not in str(error):
            raise
        pytest.skip(str(error))


def test_every_kernel_file_is_tried():
    assert set(SMALL) <= set(WORKLOADS)


@pytest.mark.filterwarnings("ignore:The formula gives mostly NaN")
@pytest.mark.parametrize("name", [*WORKLOADS, *DRAWS])
def test_the_loops_are_right_and_have_no_race(name):
    trial(name).simulate()


@pytest.mark.parametrize("name", [*WORKLOADS, *DRAWS])
def test_the_ptx_assembles(name):
    ptx_of(name)
    trial(name).assemble()


@pytest.mark.filterwarnings("ignore:The formula gives mostly NaN")
@pytest.mark.parametrize("name", [*WORKLOADS, *DRAWS])
def test_the_ptx_runs(gpu, name):
    ptx_of(name)
    if "Mock" in gpu.model and "__nv_" in trial(name).listings.text("llvm"):
        pytest.skip("the mock driver lacks libdevice's instructions")
    trial(name).launch()


@pytest.mark.parametrize("name", SMALL)
def test_a_real_gpu_runs_each_kernel_file_at_its_own_size(gpu, name):
    if "Mock" in gpu.model:
        pytest.skip("too large for the mock driver")
    workload, rng = config(name), random.Random(SEED)
    for schedule in (None, generated_schedule(workload, gpu, rng)):
        Trial(workload, schedule, gpu).launch()

"""The GPU tests, and then a race against PyTorch: `python -m benchmarks.gpu`."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

import autotune
from autotune.compiler.cuda.driver import present_gpu
from autotune.runtime.kernel_file import read_kernel_file
from benchmarks.cases import CONFIGS, ROOT
from benchmarks.tables import head, row

ROUNDS, CALLS = 11, 20
HEAD_START = 50_000_000  # cycles that the GPU idles, while Python queues the calls behind them
COPIED = 1 << 26  # floats
COLUMNS = [
    "kernel",
    "sizes",
    "default",
    "tuned",
    "PyTorch",
    "vs PyTorch",
    "vs copy",
    "target",
    "host",
]

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    name: str  # of a file in configs/
    sizes: dict[str, int]  # past the second-level cache, where memory is the limit
    peer: Callable[..., torch.Tensor]
    target: tuple[str, float]  # a column, and the least ratio that is wanted in it


def _layer_norm(x: torch.Tensor, gain: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.layer_norm(x, gain.shape, gain, bias)


BANDWIDTH, LEVEL = ("vs copy", 0.85), ("vs PyTorch", 1.0)
CASES = [
    Case("gelu", {"M": 8192, "N": 4096}, partial(functional.gelu, approximate="tanh"), BANDWIDTH),
    Case("broadcast_add", {"N": 128, "C": 64, "H": 56, "W": 56}, torch.add, BANDWIDTH),
    Case("transpose", {"M": 8192, "N": 4096}, lambda x: x.T.contiguous(), BANDWIDTH),
    Case("total", {"N": 1 << 26}, torch.sum, BANDWIDTH),
    Case("gemv", {"M": 8192, "K": 8192}, torch.mv, BANDWIDTH),
    Case("softmax", {"M": 32768, "N": 1024}, partial(torch.softmax, dim=1), LEVEL),
    Case("layernorm", {"M": 8192, "N": 4096}, _layer_norm, LEVEL),
    Case("gemm", {"M": 4096, "N": 4096, "K": 4096}, torch.mm, ("vs PyTorch", 0.8)),
]


def gpu_seconds(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(HEAD_START)
    call()
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / CALLS


def host_seconds(call: Call) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS


def time_paired(calls: dict[str, Call]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name in random.sample(list(calls), len(calls)):
            times[name].append(gpu_seconds(calls[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def checked(kernel: autotune.Kernel, inputs: list[torch.Tensor], expected: torch.Tensor) -> Call:
    out = torch.full_like(expected, torch.nan, dtype=torch.float32)
    kernel(*inputs, out=out)
    torch.testing.assert_close(
        out.double(), expected, rtol=1e-4, atol=1e-6 * float(expected.abs().max())
    )
    return partial(kernel, *inputs, out=out)


def measure(case: Case, options: argparse.Namespace) -> list[str]:
    path = CONFIGS / f"{case.name}.toml"
    program = read_kernel_file(path).definition.program(case.sizes)
    inputs = [torch.rand(program.tensors[name].shape, device="cuda") for name in program.inputs]
    expected = case.peer(*[each.double() for each in inputs])
    untuned = autotune.load(path, db=options.db.with_suffix(".empty"), target="cuda")
    kernel = autotune.load(path, db=options.db, target="cuda")
    calls = {"default": checked(untuned, inputs, expected)}
    if options.seconds:
        kernel.tune(*inputs, seconds=options.seconds, workers=options.workers)
    source, copy = torch.rand(COPIED, device="cuda"), torch.empty(COPIED, device="cuda")
    calls["tuned"] = checked(kernel, inputs, expected)
    calls |= {"PyTorch": partial(case.peer, *inputs), "copy": partial(copy.copy_, source)}
    times = time_paired(calls)

    moved = sum(program.tensors[name].bytes for name in program.arguments)
    ratios = {
        "vs PyTorch": times["PyTorch"] / times["tuned"],
        "vs copy": moved / (2 * source.nbytes) * times["copy"] / times["tuned"],
    }
    column, least = case.target
    return [
        case.name,
        " ".join(f"{name}={size}" for name, size in case.sizes.items()),
        *[f"{times[name] * 1e6:.1f} µs" for name in ("default", "tuned", "PyTorch")],
        *[f"{ratio:.2f}x" for ratio in ratios.values()],
        f"{least:.2f}x {column}: {'met' if ratios[column] >= least else 'missed'}",
        f"{host_seconds(calls['tuned']) * 1e6:.0f} µs",
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    parser.add_argument("--seconds", type=float, default=20, help="of tuning for each; 0 for none")
    parser.add_argument("--workers", type=int, default=6, help="each holds the arrays")
    parser.add_argument("--db", type=Path, default=Path("build/gpu.db"), help="the tuning log")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "gpu.md")
    parser.add_argument("--no-tests", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        gpu = present_gpu()
    except autotune.Error as missing:
        sys.exit(str(missing))
    if not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU. Install a build for CUDA.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/cuda"]
    if not options.no_tests and subprocess.call(
        tests, cwd=ROOT, env=os.environ | {"REQUIRE_GPU": "1"}
    ):
        sys.exit("The GPU tests failed, so nothing was timed.")

    torch.set_float32_matmul_precision("highest")  # no TF32
    lines = [f"{gpu.model}, PyTorch {torch.__version__}, {options.seconds:g} s of tuning each", ""]
    lines.append(head(*COLUMNS))
    print(*lines, sep="\n", flush=True)
    for case in [case for case in CASES if case.name in (options.only or [case.name])]:
        lines.append(row(*measure(case, options)))
        print(lines[-1], flush=True)
        options.out.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

"""Small kernels, and ways to run them, that many tests share."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from autotune.compiler.compile import compile_object
from autotune.compiler.pipeline import PASSES
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from space.cpu import Cpu
from space.frontend.formula.definition import Definition

ROOT = Path(__file__).parent.parent
# Listings must not depend on the machine that runs the tests.
AVX2 = Cpu(
    "x86_64-unknown-linux-gnu", "haswell", frozenset({"avx2", "fma"}), 32 << 10, 1 << 19, 8 << 20
)
PASS_NAMES = ("lower", *[each.__name__ for each in PASSES])
MARGIN = 256  # bytes
PRODUCT = {"M": 13, "N": 37, "K": 43}
ROWS = {"M": 19, "N": 43}
IMAGE = {"N": 2, "H": 5, "W": 11}
SMALL = {  # awkward sizes for each file of configs/
    **dict.fromkeys(
        ["gemm", "gemm_f64", "gemm_int8", "dense_relu", "distances", "minplus"], PRODUCT
    ),
    **dict.fromkeys(["gelu", "layernorm", "softmax", "transpose"], ROWS),
    **dict.fromkeys(["conv_nchw", "conv_nhwc"], IMAGE | {"C": 5, "O": 19}),
    **dict.fromkeys(["broadcast_add", "depthwise"], IMAGE | {"C": 19}),
    "attention": {"H": 2, "T": 21, "D": 11},
    "blur": {"H": 13, "W": 37},
    "bmm": PRODUCT | {"Batch": 3},
    "gemv": {"M": 13, "K": 83},
    "jacobi": {"D": 5, "H": 7, "W": 23},
    "total": {"N": 1009},
}


def under_linux(name):
    """A named CPU whose assembly is the same on every system."""
    cpu = target_cpu(name)
    return replace(cpu, triple=f"{'x86_64' if cpu.x86 else 'aarch64'}-unknown-linux-gnu")


def config(name, threads=1, dtype=None, **sizes):
    file = read_kernel_file(ROOT / "configs" / f"{name}.toml")
    definition = file.definition
    if dtype:
        definition = Definition.from_json(definition.to_json().replace("float32", dtype))
    return row_major_workload(definition, file.sizes[0] | sizes, threads)


def formula(compute, inputs, outputs, threads=1, **sizes):
    return row_major_workload(Definition.parse(compute, inputs, outputs), sizes, threads)


def fastmath(workload):
    return replace(workload, program=replace(workload.program, fastmath=True))


def whole_numbers(workload, seed=0):
    """Inputs on which sums of products are exact in any order."""
    rng, program = np.random.default_rng(seed), workload.program
    tensors = [program.tensors[name] for name in program.inputs]
    return [rng.integers(-4, 5, tensor.shape).astype(tensor.type) for tensor in tensors]


def run(workload, schedule, *inputs, code=None):
    """The outputs, which start as poison and must leave the bytes around them alone."""
    program = workload.program
    tensors = [program.tensors[name] for name in program.outputs]
    blocks = [np.full(tensor.bytes + 2 * MARGIN, 0xFF, np.uint8) for tensor in tensors]
    outputs = [
        block[MARGIN:-MARGIN].view(tensor.type).reshape(tensor.shape)
        for block, tensor in zip(blocks, tensors, strict=True)
    ]
    load_object(code or compile_object(workload, schedule, target_cpu())).run([*inputs, *outputs])
    for block in blocks:
        assert (block[:MARGIN] == 0xFF).all() and (block[-MARGIN:] == 0xFF).all(), schedule
    return outputs[0] if len(outputs) == 1 else outputs


def assert_golden(name, text):
    """Set UPDATE_GOLDEN=1 to rewrite the files, and read the difference before committing it."""
    path = ROOT / "tests" / "golden" / f"{name}.txt"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text + "\n")
    assert text + "\n" == path.read_text()

"""Random kernels, some of whose inputs are constants, on a processor with tiny caches.

With those, small products are packed, blocked and prefetched as a model's large ones are.
"""

import random
from dataclasses import replace

import numpy as np

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import ranged
from space.ir.program import Workload
from space.reference.reference import reference
from space.rules.spaces import default_schedule
from tests.fuzz.arrays import FILL, Layout, random_values
from tests.fuzz.kernels import random_kernel, with_halves
from tests.fuzz.test_random_kernels import fuzz
from tests.random_schedules import generated_schedule, random_schedule, schedule_in_parts

# Each has terms of X with W, which is constant, and so is S.
PRODUCTS = [
    ("X[m, k] * W[k, n]", "float32[K, N]"),
    ("X[m, k] * W[n, k]", "float32[N, K]"),
    ("X[m, k] * W[2, k, n]", "float32[3, K, N]"),
    ("X[m, k] * float32(W[n, k])", "float16[N, K]"),
    ("X[m, k] * (float32(W[n, k]) * S[n, k // 8])", "int8[N, K]"),
    ("X[m, k] * sqrt(abs(W[k, n] / S[n, 0]))", "float32[K, N]"),
    ("float32(int32(int8(X[m, k] > 0)) * int32(W[k, n]))", "int8[K, N]"),
]
ENDINGS = ["{}", "max({} + S[n, 0], 0)", "{} * exp(S[n, 0] / 8)"]


@fuzz(examples=8)
def test_constants_change_no_result(example):
    check_constants(example)


def check_constants(example):
    rng = random.Random(example)
    definition, sizes = rng.choice(DRAWS)(rng, example)
    cpu = replace(target_cpu(), l1=rng.choice([64, 1024]), l2=rng.choice([2048, 1 << 16]))
    program = definition.program(sizes)
    declared = {each.name: each for each in definition.inputs + definition.outputs}
    strides = {
        name: Layout(rng, declared[name].type, program.tensors[name].shape, False).strides
        for name in program.arguments
    }
    workload = Workload(program, sizes, strides, rng.choice([1, 1, 2, 3]))
    if rng.random() < 0.5:
        ranges = {name: (size // 2, size + 9) for name, size in sizes.items()}
        workload = ranged(definition, workload, ranges, cpu)
    draws = [
        lambda: default_schedule(workload, cpu),
        lambda: generated_schedule(workload, cpu, rng),
        lambda: random_schedule(workload, rng),
        *[lambda: schedule_in_parts(workload, cpu, rng)] * (len(workload.program.stages) > 1),
    ]
    schedule = rng.choice(draws)()
    print(definition.to_json(), sizes, strides, workload.ranges, cpu.l1, cpu.l2, schedule, sep="\n")
    code = load_object(compile_object(workload, schedule, cpu))

    generator, arrays = np.random.default_rng(example), {}
    for name in program.arguments:
        tensor = program.tensors[name]
        values = random_values(generator, tensor.type, tensor.shape)
        arrays[name] = with_strides(values, strides[name])
    inputs = {name: arrays[name].copy() for name in program.inputs}
    given, prepared = list(arrays.values()), []
    for buffer in code.buffers:
        prepared.append(memory := np.full(buffer.bytes + 256, FILL, np.uint8))
        assert {program.arguments[n] for n in buffer.sources} <= {*program.constants}
        code.preparers[buffer.key].run([*buffer.sources_in(given), memory])
        assert (memory[buffer.bytes :] == FILL).all(), "bytes after a buffer were written"
    before = [memory.copy() for memory in prepared]
    code.run([*given, *prepared], workload.values(sizes, strides))
    assert all(map(np.array_equal, prepared, before)), "a call has written a prepared buffer"
    plain = definition.with_constants(()).program(sizes)
    for name, bounds in reference(plain, inputs).items():
        assert (mismatch := bounds.mismatch(arrays[name])) is None, f"{name}: {mismatch}"


def draw_kernel(rng, example):
    kernel = with_halves(random_kernel(rng), example)
    names = [name for name in kernel.inputs if name not in kernel.outputs and rng.random() < 0.7]
    parts = kernel.compute, kernel.inputs, kernel.outputs, kernel.intermediates
    definition = Definition.parse(*parts, constants=names)
    return definition, {name: kernel.sizes[name] for name in definition.size_names}


def draw_product(rng, _):
    term, weights = rng.choice(PRODUCTS)
    compute = "Y[m, n] = " + rng.choice(ENDINGS).format(f"sum({term} for k in range(K))")
    inputs = {"X": "float32[M, K]", "W": weights, "S": "float32[N, K // 8 + 1]"}
    definition = Definition.parse(compute, inputs, {"Y": "float32[M, N]"}, constants=["W", "S"])
    sizes = {"M": [1, 2, 7, 12, 20], "K": [8, 33, 64, 200], "N": [5, 48, 100, 200, 257]}
    return definition, {name: rng.choice(options) for name, options in sizes.items()}


def draw_update(rng, _):
    """Part of a cache is written in place, and then some of it is read."""
    test = rng.choice(["i == T", "T <= i < T + 3", "j == T", "i >= T and j < T", "i + j == T"])
    value = rng.choice(["W[j]", "C[i, j] + W[j]", "sum(W[k] * W[j] for k in range(N))"])
    compute = f"C[i, j] = {value} if {test} else C[i, j]\n"
    compute += "Y[i] = sum(C[i, k] * W[k] for k in range(N))"
    cache = {"C": "float32[M, N]"}
    declared = cache | {"W": "float32[N]"}, cache | {"Y": "float32[M]"}
    definition = Definition.parse(compute, *declared, constants=["W"] * rng.randrange(2))
    sizes = {"M": [3, 17, 40], "N": [5, 16, 70], "T": [0, 2, 11]}
    return definition, {name: rng.choice(options) for name, options in sizes.items()}


DRAWS = [draw_product, draw_product, draw_kernel, draw_kernel, draw_update]


def with_strides(values, strides):
    reach = sum(abs(stride) * extent for stride, extent in zip(strides, values.shape, strict=True))
    memory, size = np.zeros(2 * reach + 1, values.dtype), values.itemsize
    array = np.ndarray(
        values.shape, values.dtype, memory, reach * size, [s * size for s in strides]
    )
    array[...] = values
    return array

"""Random kernels that are compiled once for ranges of sizes, and called at many sizes in them.

Each result is held to the formula as exact code reads it at that size, which
`test_random_kernels.py` holds to Python loops.
"""

import random
import subprocess
import sys
from math import prod
from pathlib import Path

import numpy as np
import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.errors import Error, InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import MOST, ranged
from space.ir.program import Workload, byte_span
from space.reference.reference import reference
from space.rules.spaces import default_schedule
from tests.fuzz.arrays import Layout, random_values
from tests.fuzz.fenced import ROOM, Fenced
from tests.fuzz.kernels import SIZES, random_kernel, with_halves
from tests.fuzz.test_random_kernels import draw_schedule, fuzz

CALLS = 8
MOST_POINTS = 60_000  # of one stage in one call


@fuzz(examples=20)
def test_one_compile_serves_every_size_in_its_ranges(example):
    check_ranged(example)


def test_a_gather_from_rows_of_run_time_length_is_not_hoisted():
    check_ranged(5284)  # it reads a packed copy at a row that a scalar names


def test_a_masked_load_keeps_its_mask():
    check_ranged(134276)  # a least product, whose second vector ends after the array


def test_a_read_past_a_fenced_array_is_a_crash():
    script = (
        "import ctypes; from tests.fuzz.fenced import Fenced\n"
        "end = Fenced(0, 'float32', (5,), (1,), at_end=True).array.ctypes.data + 20\n"
        "ctypes.string_at(end - 1, 1); print('inside', flush=True); ctypes.string_at(end, 2)"
    )
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert done.stdout.strip() == "inside"
    assert done.returncode != 0


def check_ranged(example):
    rng, cpu = random.Random(example), target_cpu()
    kernel = with_halves(random_kernel(rng), example)
    definition = Definition.parse(
        kernel.compute, kernel.inputs, kernel.outputs, kernel.intermediates
    )
    sizes = {name: kernel.sizes[name] for name in definition.size_names}
    program = definition.program(sizes)
    strides = {
        name: Layout(rng, *kernel.declared[name], may_broadcast=name not in kernel.outputs).strides
        for name in program.arguments
    }
    exact = Workload(program, sizes, strides, rng.choice([1, 1, 2, 3]))
    ranges = {name: draw_range(rng, size) for name, size in sizes.items() if rng.random() < 0.85}
    typical = rng.choice([None, sizes, dict.fromkeys(sizes, 40)])
    workload = ranged(definition, exact, ranges, cpu, typical)
    print(kernel, f"{strides=} {workload.program.sizes} {workload.kept_exact}", sep="\n")
    assert set(ranges) <= {
        *workload.dynamic,
        *workload.kept_exact,
        *[n for n, (a, b) in ranges.items() if a == b],
    }
    assert workload.values(sizes, strides) is not None
    schedule = draw_schedule(rng, workload)
    schedule = default_schedule(workload, cpu) if schedule is None else schedule
    print(f"threads={workload.threads}", schedule, sep="\n")
    code = load_object(compile_object(workload, schedule, cpu))
    for each in draw_sizes(rng, workload, sizes):
        check_call(definition, workload, code, each, rng)


def draw_range(rng, size):
    low = rng.choice([0, 0, 1, size // 2, size])
    return min(low, size), rng.choice([size, size + 1, 2 * size + 5, max(size, 70), 1024, MOST])


def draw_sizes(rng, workload, first):
    """The first call's, the least, and mixtures of 0, 1, the capacity and others."""
    least = {name: low for name, (low, _) in workload.ranges.items()}
    drawn = [first, first | least]
    for _ in range(CALLS - len(drawn) if least else 0):
        sizes = dict(first)
        for name, (low, high) in workload.ranges.items():
            wanted = rng.choice([0, 1, min(high, 1024), rng.randrange(100), *rng.sample(SIZES, 3)])
            sizes[name] = min(max(wanted, low), high)
        while _points(workload, sizes) > MOST_POINTS and any(sizes[n] > first[n] for n in least):
            name = rng.choice(list(least))
            sizes[name] = min(sizes[name], max(first[name], sizes[name] // 3))
        drawn.append(sizes)
    return list({str(sizes): sizes for sizes in drawn}.values())


def _points(workload, sizes):
    program = workload.program
    shapes = [stage.stops.values() for stage in program.stages]
    shapes += [tensor.dims for tensor in program.tensors.values()]
    return max(prod(max(1, dim.value(sizes)) for dim in shape) for shape in shapes)


def check_call(definition, workload, code, sizes, rng):
    print(sizes)
    names = workload.program.arguments
    if not workload.admits(sizes):
        with pytest.raises(Error, match="other sizes"):
            values = [sizes.get(size.name, 1) for size in workload.parameters]
            code.run([np.empty(0)] * len(names), values)
        return
    try:
        program = definition.program(sizes)
    except InputError as error:
        assert "can fall outside" in str(error)  # intervals prove less than elimination
        return
    strides, fenced = workload.at(sizes).strides, {}
    for number, name in enumerate(names):
        tensor = program.tensors[name]
        low, high = byte_span(tensor.shape, strides[name], 1)
        if 8 * (high - low) > ROOM - 512:
            return
        fenced[name] = Fenced(number, tensor.type, tensor.shape, strides[name], rng.random() < 0.7)
    generator, inputs = np.random.default_rng(rng.getrandbits(32)), {}
    for name in program.inputs:
        array = fenced[name].array
        array[...] = random_values(generator, array.dtype.name, array.shape)
        inputs[name] = array.copy()
    before = {name: each.buffer.copy() for name, each in fenced.items()}
    code.run([each.array for each in fenced.values()], workload.values(sizes, strides))
    for name, bounds in reference(program, inputs).items():
        assert (mismatch := bounds.mismatch(fenced[name].array)) is None, f"{name}: {mismatch}"
    for name, each in fenced.items():
        if name in program.outputs:
            assert each.is_clean_outside(), f"bytes around {name} were written"
        else:
            assert (each.buffer == before[name]).all(), f"the input {name} was written"

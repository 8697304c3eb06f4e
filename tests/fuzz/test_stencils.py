"""Random stencils under time tiles and sliding windows, against the NumPy evaluator."""

import random
from dataclasses import replace
from itertools import pairwise

import numpy as np

import autotune
from autotune.compiler.target import target_cpu
from space.errors import ScheduleError
from space.frontend.formula.definition import Definition
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from space.reference.evaluate import evaluate
from tests.fuzz.stencils import pipeline, sweep_steps, time_loop
from tests.fuzz.test_random_kernels import fuzz
from tests.random_schedules import generated_schedule


@fuzz(examples=5)
def test_time_tiles_change_no_result(example):
    check_time_tiles(example)


@fuzz(examples=5)
def test_sliding_windows_change_no_result(example):
    check_windows(example)


def check_time_tiles(example):
    rng = random.Random(example)
    return check(rng, time_loop(rng), tiled)


def check_windows(example):
    rng = random.Random(example)
    return check(rng, pipeline(rng), sliding)


def tiled(rng, workload, rank):
    lines, plans = [], apply_schedule(workload, "").plans
    orders = {}
    for number, plan in enumerate(plans):
        steps, orders[plan.stage.name] = sweep_steps(rng, plan, number)
        lines += steps
    sizes = [rng.choice([1, 1, 2, 5, 16]), *rng.choices([0, 1, 3, 8], k=rank - 1)]
    steps, parts = rng.choice([1, 2, 2, 3, 4, 8]), rng.choice([1, 1, 2, 3, "threads"])
    lines.append(f"tile_time({', '.join(map(str, sizes))}, steps={steps}, parts={parts})")
    for plan, reader in pairwise(plans):
        if (loops := orders[reader.stage.name]) and rng.random() < 0.3:
            step = rng.choice(["compute_at", "slide"])
            lines.append(f"{step}({plan.stage.name}, at={rng.choice(loops)})")
    return lines


def sliding(rng, workload, rank):
    lines, hosts, plans = [], [], apply_schedule(workload, "").plans
    for number, plan in reversed(list(enumerate(plans))):
        steps, order = sweep_steps(rng, plan, number)
        lines += steps
        if hosts:
            step = rng.choice(["slide", "slide", "slide", "compute_at"])
            lines.append(f"{step}({plan.stage.name}, at={rng.choice(hosts)})")
        elif rng.random() < 0.2:
            lines.append(f"parallel({order[0]})")
        hosts += order[:1] * (1 if hosts else 4) + order[1:2]
    return lines


def check(rng, kernel, draw):
    """Returns the schedule. Code for a range is called at smaller sizes too."""
    definition = Definition.parse(kernel.compute, kernel.inputs, kernel.outputs)
    threads, is_ranged = rng.choice([1, 2, 3]), rng.random() < 0.3
    counts = {"T": kernel.sizes["T"]} if "T" in kernel.sizes else {}
    compiled = autotune.define(
        kernel.compute,
        inputs=kernel.inputs,
        outputs=kernel.outputs,
        sizes=counts,
        threads=threads,
        dynamic=is_ranged,
    )
    workload = Workload(definition.program(kernel.sizes), kernel.sizes, {}, threads)
    if rng.random() < 0.25:  # with caches this small, the rules tile and slide
        tiny = replace(target_cpu(), l1=64, l2=1 << 10, l3=8 << 10)
        schedule = generated_schedule(workload, tiny, rng)
    else:
        schedule = legal_part(workload, draw(rng, workload, kernel.rank))
    print(kernel.compute, kernel.sizes, f"{threads=} {is_ranged=}", schedule, sep="\n")
    compiled = compiled.with_schedule(schedule)
    smaller = {name: rng.randint(1, size) for name, size in kernel.sizes.items()} | counts
    for sizes in [kernel.sizes, smaller][: 1 + is_ranged]:
        program, draws = definition.program(sizes), np.random.default_rng(0)
        shape = program.tensors[program.inputs[0]].shape
        inputs = {name: draws.integers(-99, 99, shape, np.int32) for name in program.inputs}
        expected = evaluate(program, {name: x.copy() for name, x in inputs.items()})
        try:
            results = compiled(*inputs.values())
        except ScheduleError:
            assert is_ranged  # a schedule has to be legal at every size
            return ""
        results = results if isinstance(results, tuple) else (results,)
        for name, result in zip(kernel.outputs, results, strict=True):
            np.testing.assert_array_equal(result, expected[name], err_msg=f"{name} at {sizes}")
    return schedule


def legal_part(workload, lines):
    """Without the lines that place a stage or tile the loop, where those are refused."""
    kept = []
    for line in lines:
        try:
            if line.startswith(("tile_time", "slide", "compute_at", "parallel")):
                apply_schedule(workload, "\n".join([*kept, line]))
        except ScheduleError:
            continue
        kept.append(line)
    return "\n".join(kept)

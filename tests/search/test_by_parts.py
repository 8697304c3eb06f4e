"""Parts are tuned and logged as kernels of their own, and equal ones share their records."""

import os
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autotune
from autotune.compiler.compile import COMPILER_VERSION
from autotune.compiler.target import machine_key, target_cpu
from autotune.log import reader
from autotune.log.rows import Trial
from autotune.log.writer import Writer
from autotune.runtime.part_records import PartRecords
from autotune.runtime.settings import log_path
from space.frontend.formula.of_stages import as_kernel
from space.ir.parts import Slicer
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from space.reference.evaluate import evaluate
from space.rules.spaces import fused_space
from space.schedule.holes import Space
from space.schedule.renaming import renamed_schedule
from tests.fuzz.kernels import random_kernel
from tests.fuzz.test_random_kernels import program_of, random_inputs

WIDTH = 384  # the weights are too large for any first cache


def two_layers(x, u, v):
    return np.maximum(np.maximum(x @ u, 0) @ v, 0)


def other_program(weights, rows, square):
    return (np.maximum(rows @ weights, 0) @ square).sum(axis=0)


def arrays(rows=8):
    rng = np.random.default_rng(0)
    return [rng.integers(-1, 2, (n, WIDTH)).astype("float32") for n in (rows, WIDTH, WIDTH)]


def records_of(function, *arguments):
    fused = autotune.fuse(function, threads=1)
    workload = fused.specialize(arguments).kernel.workload(*arguments)
    return PartRecords(workload, target_cpu(), log_path(), machine_key(target_cpu()))


def log_record(kernel, schedule):
    with Writer(log_path(), COMPILER_VERSION) as log:
        definition, operations = kernel.definition.to_json(), kernel.workload.operations
        workload = log.add_workload("part", definition, kernel.key, operations)
        log.add_trial(workload, Trial(schedule, "ok", 1e-5))


def test_equal_layers_are_searched_once_and_the_winner_is_one_schedule():
    fused, arguments = autotune.fuse(two_layers, threads=1), arrays()
    result = fused.tune(*arguments, trials=10, workers=1, seed=0)
    counts = reader.query(log_path(), "SELECT count(*) AS n FROM trials GROUP BY workload")
    assert result.trials == sum(row["n"] for row in counts) <= 10
    assert len(counts) == 2 and counts[0]["n"] <= 2 < counts[1]["n"]
    plan = fused.plan(*arguments)
    assert (plan.origin, plan.schedule) == ("tuned", result.schedule)
    assert_array_equal(fused(*arguments), two_layers(*arguments))


def test_a_parts_record_serves_every_equal_part_of_any_program():
    x, u, v = arrays()
    records = records_of(two_layers, x, u, v)
    first, second = map(records.kernel, records.guess)
    assert first is second
    summed, last = (stage.name for stage in first.workload.program.stages)
    log_record(first, f"a, b = split({last}.j, 24)\ncompute_at({summed}, at=a)\nvectorize(b)")
    for function, arguments in ((two_layers, (x, u, v)), (other_program, (u, x, v))):
        fused = autotune.fuse(function, threads=1)
        plan = fused.plan(*arguments)
        assert plan.origin == "nearest" and plan.schedule.count(".j, 24)") == 1
        assert_array_equal(fused(*arguments), function(*arguments))


@pytest.mark.parametrize("fuses", [False, True])
def test_neighbours_fuse_if_their_record_does(fuses):
    arguments = arrays()
    records = records_of(two_layers, *arguments)
    pair = records.pair(*records.guess)
    names = [stage.name for stage in pair.workload.program.stages]
    log_record(pair, "" if fuses else "part({}, {})\npart({}, {})".format(*names))
    assert len(records.spans()) == 2 - fuses
    fused = autotune.fuse(two_layers, threads=1)
    assert ("part(" in fused.plan(*arguments).schedule) != fuses


def test_a_record_that_is_illegal_leaves_its_part_to_the_rules():
    arguments = arrays()
    default = autotune.fuse(two_layers, threads=1).plan(*arguments).schedule
    records = records_of(two_layers, *arguments)
    log_record(records.kernel(records.guess[0]), "vectorize(nothing)")
    assert autotune.fuse(two_layers, threads=1).plan(*arguments).schedule == default


def test_the_part_of_a_range_is_a_range():
    fused, arguments = autotune.fuse(two_layers, threads=1, dynamic=["M"]), arrays(rows=40)
    workload = fused.specialize(arguments).kernel.variant(*arguments).workload
    exact = records_of(two_layers, *arguments).kernel(range(2))
    definition, part = as_kernel(Slicer(workload).part(range(2)))
    assert definition.identity == exact.definition.identity
    assert list(part.ranges.values()) == list(workload.ranges.values()) == [(17, 64)]


def test_a_parts_formula_computes_the_same_and_its_schedules_carry_over():
    seeds = range(int(os.environ.get("FUZZ_EXAMPLES", 25)))
    assert sum(map(check_formula, seeds)) > 0.7 * len(seeds)


def check_formula(seed):
    """Whether a formula can state the stages of a random kernel."""
    kernel = random_kernel(random.Random(seed))
    print(kernel)
    program = program_of(kernel)
    part = Slicer(Workload(program, kernel.sizes, {}, 2)).part(range(len(program.stages)))
    if not program.stages or not (found := as_kernel(part)):
        return False
    definition, workload = found
    print(definition.compute)
    inputs, own = random_inputs(kernel, seed), workload.program
    given = dict(zip(own.inputs, [inputs[name] for name in part.program.inputs], strict=True))
    expected, results = evaluate(program, inputs), evaluate(own, given)
    for ours, theirs in zip(own.outputs, part.program.outputs, strict=True):
        assert_array_equal(results[ours], expected[theirs])
    schedule = Space.parse(fused_space(workload, target_cpu())).guess
    apply_schedule(part, renamed_schedule(schedule, workload, part))
    return True


def test_a_part_keeps_its_constants():
    x, u, v = arrays()
    plain, packed = (
        records_of(two_layers, x, *map(make, (u, v))).kernel(range(2)).definition
        for make in (np.asarray, autotune.constant)
    )
    assert len(packed.constants) == 1 and packed.identity != plain.identity

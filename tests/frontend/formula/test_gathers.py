import random

import numpy as np
import pytest

import autotune
from autotune.compiler.compile import listing
from autotune.compiler.target import target_cpu
from autotune.measure.cases import make_cases
from autotune.runtime.kernel_file import row_major_workload
from space.frontend.formula.definition import Definition
from space.ir.printer import format_program
from space.reference.evaluate import evaluate
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, formula, run
from tests.random_schedules import random_schedule

ROWS = "Y[i, d] = Table[Ids[i], d]", {"Table": "float32[V, D]", "Ids": "int32[N]"}
FLAT = {"Table": "float32[V]", "Ids": "int64[N]"}
TABLE = np.arange(1, 12, dtype=np.float32) ** 2
WILD = np.array([3, -1, 0, 11, 10, 2**62, -(2**63), 5, 2**32 + 1, 7, 1])
INSIDE = (WILD >= 0) & (WILD < 11)


def flat(compute, inputs=FLAT, **outputs):
    return autotune.define(compute, inputs=inputs, outputs=outputs or {"Y": "float32[N]"})


def stage_names(compute, inputs=FLAT, **sizes):
    workload = formula(compute, inputs, {"Y": "float32[N]"}, **{"V": 11, "N": 5} | sizes)
    return [stage.name for stage in workload.program.stages]


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_looked_up_under_any_schedule(seed):
    workload = formula(*ROWS, {"Y": "float32[N, D]"}, threads=2, V=7, D=19, N=13)
    rng = np.random.default_rng(seed)
    table, ids = rng.random((7, 19), np.float32), rng.integers(0, 7, 13, np.int32)
    schedule = random_schedule(workload, random.Random(seed))
    np.testing.assert_array_equal(run(workload, schedule, table, ids), table[ids])


@pytest.mark.parametrize("shape", [(3, 1, 5), (1, 4, 5), (3, 4, 5)])
def test_a_copy_of_the_table_may_reorder_and_drop_its_dimensions(shape):
    inputs = {"Table": "int32[A, B, C]", "I": "int8[N]", "J": "int8[N]"}
    sizes = dict(zip("ABCN", (*shape, 6), strict=True))
    workload = formula("Y[i, c] = Table[I[i], J[0], c]", inputs, {"Y": "int32[N, C]"}, **sizes)
    table = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    rows, columns = (np.arange(1, 7, dtype="int8") % n for n in shape[:2])
    result = run(workload, "reorder(c, i)\ncache_read(Table)", table, rows, columns)
    np.testing.assert_array_equal(result, table[rows, columns[0]])


def test_lanes_that_share_an_index_load_a_plain_vector_and_others_gather():
    workload = formula(*ROWS, {"Y": "float32[N, D]"}, V=100, D=8, N=8)
    shared, own = (listing(workload, f"vectorize(Y.{a})", AVX2, "llvm") for a in "di")
    assert "load <8 x float>" in shared and "gather" not in shared
    assert "llvm.masked.gather.v8f32" in own


@pytest.mark.parametrize("bad", WILD[~INSIDE])
def test_a_bad_index_raises_on_every_call_and_nothing_is_written(bad):
    kernel, ids, out = flat("Twice = 2\nY[i] = Twice * Table[Ids[i]]"), WILD % 11, np.zeros(11, "f")
    for _ in range(2):
        np.testing.assert_array_equal(kernel(TABLE, ids, out=out), 2 * TABLE[ids])
    ids[9], out[:] = bad, 0
    with pytest.raises(IndexError, match=r"formula line 2: Y\[i\] = Twice") as caught:
        kernel(TABLE, ids, out=out)
    assert isinstance(caught.value, autotune.Error) and not out.any()


@pytest.mark.parametrize(
    "value",
    [
        "Table[Ids[i]] if 0 <= Ids[i] < V else 0",
        "0 if Ids[i] < 0 or Ids[i] >= V else Table[Ids[i]]",
        "Ids[i] >= 0 and Ids[i] < V and Table[Ids[i]]",
        "pad(Table, 0)[Ids[i]]",
        "sum(Table[Ids[k]] for k in range(i, i + 1) if 0 <= Ids[k] < V)",
        "sum(Table[Ids[i]] / 2 for k in range(2)) if 0 <= Ids[i] < V else 0",
        "edge(Table)[Ids[i]] * (0 <= Ids[i] < V <= V * Table[Ids[i]])",
    ],
)
def test_a_branch_that_is_not_taken_neither_faults_nor_raises(value):
    expected = np.where(INSIDE, TABLE[WILD % 11], 0)
    np.testing.assert_array_equal(flat(f"Y[i] = {value}")(TABLE, WILD), expected)


def test_one_variant_serves_tables_of_other_sizes_and_checks_against_each():
    kernel = autotune.define(
        "Y[i] = Table[Ids[i]]", inputs=FLAT, outputs={"Y": "float32[N]"}, dynamic=True
    )
    for length in (11, 5, 8):
        table, ids = TABLE[:length], WILD % length
        np.testing.assert_array_equal(kernel(table, ids), table[ids])
        assert kernel.plan(table, ids).dynamic == ("V", "N")
        with pytest.raises(IndexError):
            kernel(table, np.append(ids, length))


def test_a_gpu_refuses():
    workload = formula("Y[i] = Table[Ids[i]]", FLAT, {"Y": "float32[N]"}, V=9, N=9)
    with pytest.raises(autotune.InputError, match="line 1 has an index from data"):
        default_schedule(workload, target_cpu("sm_80"))


def test_edge_reads_the_nearest_element():
    np.testing.assert_array_equal(
        flat("Y[i] = edge(Table)[Ids[i]]")(TABLE, WILD), TABLE[WILD.clip(0, 10)]
    )


def test_an_empty_table_has_no_valid_index():
    kernel = flat("Y[i] = Table[Ids[i]] if Ids[i] >= 0 else 7")
    assert kernel(TABLE[:0], np.array([-1, -1])).tolist() == [7, 7]
    assert kernel(TABLE[:0], WILD[:0]).size == 0
    with pytest.raises(IndexError):
        kernel(TABLE[:0], np.array([-1, 0]))


@pytest.mark.parametrize("index", ["Ids[i] % V", "Ids[i] & 7", "min(max(Ids[i], 0), V - 1)"])
def test_an_index_that_is_proved_to_be_in_bounds_has_no_check(index):
    assert stage_names(f"Y[i] = Table[{index}]") == ["Y"]
    assert stage_names(f"Y[i] = Table[({index}) + 4]") == ["Y.check", "Y"]


def test_bytes_need_no_check_in_a_table_of_256():
    inputs = FLAT | {"Ids": "uint8[N]"}
    assert stage_names("Y[i] = Table[Ids[i]]", inputs, V=256) == ["Y"]
    assert stage_names("Y[i] = Table[Ids[i]]", inputs, V=255) == ["Y.check", "Y"]


def test_checks_come_before_all_writes_and_leave_the_time_loop():
    compute = "Z[i] = 1\nfor t in range(3):\n  Table[i] = Table[Ids[i]] + t"
    inputs = {"Table": "float32[N]", "Ids": "int64[N]"}
    program = formula(compute, inputs, {"Table": "float32[N]", "Z": "int8[N]"}, N=11).program
    assert program.checks_first and program.stages[0].name == "Table.check"
    ids, table = WILD % 11, TABLE.copy()
    flat(compute, inputs, Table="float32[N]", Z="int8[N]")(table, ids)
    np.testing.assert_array_equal(table, TABLE[ids][ids][ids] + 3)


def test_indices_that_change_in_the_time_loop_are_checked_in_each_step():
    compute = "for t in range(T):\n  Ids[i] = Next[Ids[i]]"
    inputs = {"Next": "int64[V]", "Ids": "int64[N]"}

    def chase(steps):
        kernel = autotune.define(
            compute, inputs=inputs, outputs={"Ids": "int64[N]"}, sizes={"T": steps}
        )
        return kernel(np.array([1, 2, 9]), np.array([0, 0]))

    assert chase(3).tolist() == [9, 9]
    with pytest.raises(IndexError, match="line 2"):
        chase(4)


def test_an_assert_is_a_check():
    kernel = flat("assert sum(Ids[i] > V for i in range(N)) == 0\nY[i] = edge(Table)[Ids[i]]")
    assert kernel(TABLE, np.array([11, -5])).tolist() == [121, 1]
    with pytest.raises(autotune.BoundsError, match="line 1: assert"):
        kernel(TABLE, np.array([12, -5]))


def test_the_evaluator_and_the_listing_follow():
    program = formula("Y[i] = Table[Ids[Ids[i]]]", FLAT, {"Y": "float32[N]"}, V=11, N=11).program
    ids = WILD % 11
    assert (evaluate(program, {"Table": TABLE, "Ids": ids})["Y"] == TABLE[ids[ids]]).all()
    assert "Y[i] = Table[min(uint64(Ids[min(uint64(Ids[i]), 10)]), 10)]" in format_program(program)
    with pytest.raises(IndexError):
        evaluate(program, {"Table": TABLE, "Ids": WILD})


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        ("Y[i] = Table[Table[i]]", "is float32, and an index is an integer"),
        ("T[i] = Table[i]\nY[i] = T[Ids[i]]", "needs to know where T ends. Declare it"),
        ("Y[i] = sum(Table[k] for k in range(Ids[i]))", "which the ends of a range cannot"),
    ],
)
def test_refusals(compute, message):
    with pytest.raises(autotune.InputError, match=message):
        flat(compute)


def test_a_table_that_is_computed_has_to_be_stored():
    definition = Definition.parse(
        "T[i] = 2 * Table[i]\nY[i] = T[Ids[i]]", FLAT, {"Y": "float32[N]"}, {"T": "float32[V]"}
    )
    workload, ids = row_major_workload(definition, {"V": 11, "N": 11}, 1), WILD % 11
    assert (run(workload, "compute_at(T, at=Y.i)", TABLE, ids) == 2 * TABLE[ids]).all()
    with pytest.raises(autotune.ScheduleError, match="has to be stored"):
        run(workload, "inline(T)", TABLE, ids)


@pytest.mark.parametrize(("index", "limit"), [("Ids[i]", 500), ("4 * Ids[i] + 3", 125)])
def test_a_search_draws_indices_inside_the_table(index, limit):
    workload = formula(f"Y[i] = Table[{index}]", FLAT, {"Y": "float32[N]"}, V=500, N=900)
    for case in make_cases(workload):
        ids = case.inputs["Ids"]
        assert ids.min() >= 0 and limit // 4 < ids.max() < limit


def test_tuning_takes_copies_of_the_callers_indices():
    kernel, ids = flat("Y[i] = Table[Ids[i] - 1000]"), WILD % 11 + 1000
    with pytest.raises(autotune.InputError, match="with arrays of your own"):
        make_cases(kernel.workload(TABLE, ids))
    with pytest.raises(IndexError, match="line 1"):
        kernel.tune(TABLE, ids + 1, trials=2)
    kernel.tune(TABLE, ids, trials=1, workers=1)
    assert kernel.plan(TABLE, ids).origin == "tuned"

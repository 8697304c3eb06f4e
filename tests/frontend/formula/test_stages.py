import pytest

from space.frontend.formula.definition import Definition
from space.ir.expr import Const, Load, Op, Where, loads, walk
from space.ir.index import variable
from space.reference.evaluate import evaluate


def program(compute, inputs=None, output="float32[N]", **sizes):
    definition = Definition.parse(compute, inputs or {"X": "float32[N, N]"}, {"Y": output})
    return definition.program(sizes or {"N": 8})


def names(program):
    return [stage.name for stage in program.stages]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("sum(ROW)", ["Y"]),
        ("sum(ROW) / max(ROW) + sum(ROW)", ["Y.sum", "Y.max", "Y.sum2", "Y"]),
        ("sum(X[i, j] - sum(ROW) for j in range(N))", ["Y.sum", "Y"]),
        ("1 + sum(X[i, j] - sum(ROW) for j in range(N))", ["Y.sum2", "Y.sum", "Y"]),
        ("sum(sum(ROW) for j in range(2)) if sum(ROW) else 0", ["Y.sum3", "Y.sum2", "Y.sum", "Y"]),
        ("argmax(ROW)", ["Y.argmax.max", "Y.argmax", "Y"]),
    ],
)
def test_lifted_reductions_are_named_in_source_order(value, expected):
    assert names(program("Y[i] = " + value.replace("ROW", "X[i, k] for k in range(N)"))) == expected


def test_a_lifted_reduction_has_only_the_indices_that_it_uses():
    found = program("Y[i, j] = X[i, j] / sum(X[i, j] for j in range(N))", output="float32[N, N]")
    assert found.stages[0].extents == {"i": 8, "j": 8}
    assert found.tensors["Y.sum"].shape == (8,)


def test_an_integer_sum_accumulates_only_the_bits_that_are_stored():
    compute = "Y[i] = sum(int32(X[i, k]) * int32(X[k, i]) for k in range(N))"
    (stage,) = program(compute, {"X": "int8[N, N]"}, "int32[N]").stages
    assert [(node.name, node.type) for node in walk(stage.body) if isinstance(node, Op)] == [
        ("mul", "int32"),
        ("cast", "int32"),
        ("cast", "int32"),
    ]


@pytest.mark.parametrize(("size", "type"), [(2**17 - 1, "int32"), (2**17, "int64")])
def test_a_lifted_integer_sum_is_narrowed_only_where_it_cannot_overflow(size, type):
    compute = "Y = 0.5 * sum(int32(X[k]) * int32(X[k]) for k in range(N))"
    assert program(compute, {"X": "int8[N]"}, "float32", N=size).tensors["Y.sum"].type == type


def test_an_intermediate_covers_what_its_readers_need_and_unused_lines_go():
    found = program("Idle[i] = X[i, 99]\nT[i] = float32(i)\nY[i] = T[i - 3] + T[i + 1]")
    assert names(found) == ["T", "Y"]
    assert found.tensors["T"].shape == (12,)
    assert [str(load.indices[0]) for load in loads(found.stages[1].body)] == ["i", "i + 4"]


def test_a_sliding_window_is_as_long_as_the_window():
    compute = "Y[i] = sum(X[i, k] for k in range(max(0, i - 1), min(N, i + 2)))"
    assert program(compute, N=1000).stages[0].extents == {"i": 1000, "k": 3}


def test_a_triangle_is_a_box_with_a_guard():
    (stage,) = program("Y[i] = sum(X[i, k] for k in range(i))").stages
    assert stage.extents == {"i": 8, "k": 7}
    assert stage.body.conditions == (variable("i") - variable("k") - 1,)


def test_a_lifted_reduction_keeps_its_guard_only_if_a_read_needs_it():
    line = "Y[i, j] = sum(X[i, k] * X[{}, k] for k in range(N)) if j <= i else -inf"
    assert isinstance(program(line.format("j"), output="float32[N, N]").stages[0].body, Op)
    assert isinstance(program(line.format("i - j"), output="float32[N, N]").stages[0].body, Where)


def test_a_border_is_dropped_where_the_read_stays_inside():
    found = loads(program("Y[i] = pad(X, 1)[i, i] + pad(X, 1)[i, i + 1]").stages[0].body)
    assert [load.border for load in found] == [None, Const(1.0, "float32")]


def test_an_axis_of_extent_one_stays_in_its_reads():
    (stage,) = program("Y[i] = X[i, i]", N=1).stages
    assert stage.body == Load("X", (variable("i"), variable("i")), "float32")


def test_python_numbers_fold_and_do_not_widen_float32():
    (stage,) = program("Scale = 1 / sqrt(2 * N)\nY[i] = X[i, i] ** 2 * Scale").stages
    load = Load("X", (variable("i"), variable("i")), "float32")
    assert stage.body.args == (Op("mul", (load, load), "float32"), Const(0.25, "float32"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2 * Y[i]", ["Y"]),
        ("Y[i] - max(Y[k] for k in range(N))", ["Y.max", "Y"]),
        ("Y[N - 1 - i]", ["Y.old", "Y"]),
        ("sum(Y[i] for k in range(2))", ["Y.old", "Y"]),
    ],
)
def test_an_update_in_place_copies_only_when_it_must(value, expected):
    assert names(program(f"Y[i] = {value}", {"Y": "float32[N]"})) == expected


def test_an_update_in_place_copies_only_the_rows_and_columns_that_it_reads():
    text = "for k in range(N):\n    Y[i, j] = min(Y[i, j], Y[i, k] + Y[k, j])"
    found = program(text, {"Y": "float32[N, N]"}, "float32[N, N]")
    assert [found.tensors[each.tensor].shape for each in found.stages] == [(8, 1), (1, 8), (8, 8)]


def test_a_second_line_for_a_tensor_is_a_stage_of_its_own():
    first, second = program("Y[i] = X[i, 0]\nY[i] += X[i, 1]").stages
    assert (first.name, second.name, second.tensor) == ("Y", "Y.update1", "Y")
    assert loads(second.body)[0].tensor == first.tensor != "Y"


def test_a_stage_has_a_role_that_says_why_it_exists():
    compute = "X[i] = 2 * X[i]\nX[i] = X[N - 1 - i]\nX[i] = X[i] + argmax(X[k] for k in range(N))"
    vector = {"X": "float32[N]"}
    stages = Definition.parse(compute, vector, vector).program({"N": 8}).stages
    assert [(s.role, s.version_of, s.is_search) for s in stages] == [
        ("line", "X", False),
        ("line", "X", False),
        ("lifted", None, False),
        ("lifted", None, True),
        ("line", None, False),
    ]
    mirrored = Definition.parse("X[i] = X[N - 1 - i]", vector, vector).program({"N": 8})
    assert [stage.role for stage in mirrored.stages] == ["snapshot", "line"]


def test_the_least_value_of_an_argmin_is_not_narrowed_as_its_position_is():
    compute = "Y = 1 + argmin(k if X[k] > 0 else 2**63 - 1 for k in range(N))"
    program = Definition.parse(compute, {"X": "float32[N]"}, {"Y": "int64"}).program({"N": 5})
    assert evaluate(program, {"X": [-1] * 5})["Y"] == 1

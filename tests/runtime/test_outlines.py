"""A long formula is derived once, and what the cache keeps of it is never stale."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotune
from autotune.compiler.target import machine_key, target_cpu
from autotune.runtime import code_cache, outlines
from autotune.runtime.part_records import PartRecords
from autotune.runtime.settings import cache_folder, log_path
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import ranged
from space.ir.program import Workload, row_major
from tests.logs import record, record_part

SCALE = 2.0
X, W = np.linspace(0, 1, 160).reshape(20, 8), np.linspace(-1, 1, 64).reshape(8, 8)


def activation(x):
    return np.maximum(x, 0)


def model(x, w):
    return activation((x - x.mean(0)) @ w) * SCALE


@pytest.fixture(autouse=True)
def every_formula_is_long(monkeypatch):
    monkeypatch.setattr(outlines, "LONG_FORMULA", 1)


@pytest.fixture
def derived(monkeypatch):
    """Has an item for each time that a formula is checked, or its stages are made."""
    calls = []

    def counted(function):
        return lambda *arguments: calls.append(function) or function(*arguments)

    monkeypatch.setattr(Definition, "program_over", counted(Definition.program_over))
    monkeypatch.setattr(outlines, "checked_spelling", counted(outlines.checked_spelling))
    return calls


def started(*arguments, **options):
    """As in a new process, whose results must be NumPy's."""
    fused, arguments = autotune.fuse(model, threads=1, **options), arguments or (X, W)
    assert_allclose(fused(*arguments), model(*arguments), rtol=1e-4, atol=1e-5)
    return fused


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_second_start_derives_nothing_until_the_stages_are_asked_for(derived, dynamic):
    w = autotune.constant(W)
    first = started(X, w, dynamic=dynamic)
    derived.clear()
    second = started(X, w, dynamic=dynamic)
    assert second.plan(X, w) == first.plan(X, w) and not derived
    assert second.show(X, w) == first.show(X, w) and derived


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch: patch.setitem(globals(), "SCALE", 3.0),
        lambda patch: patch.setitem(globals(), "activation", np.abs),
        lambda patch: patch.setattr(activation, "__code__", (lambda x: x * x).__code__),
        lambda patch: patch.setattr(model, "__code__", (lambda x, w: x[1:] @ w).__code__),
        lambda patch: patch.setattr(code_cache, "compiler_fingerprint", lambda: "edited"),
        lambda patch: patch.setattr(np, "__version__", "9.0"),
    ],
)
def test_an_edit_or_another_version_is_a_miss(derived, monkeypatch, edit):
    started()
    derived.clear()
    edit(monkeypatch)
    started()
    assert len({*derived}) == 2


def test_other_sizes_strides_types_and_constants_have_entries_of_their_own():
    calls = [(X, W), (X[:9], W), (X, W.T), (X.astype("float32"), W), (X, autotune.constant(W))]
    for arguments in calls * 2:
        started(*arguments, dynamic=["x"])


@pytest.mark.filterwarnings("ignore:.*damaged")
@pytest.mark.parametrize("damage", ["truncated", "foreign"])
def test_a_damaged_entry_is_a_miss(derived, damage):
    started(dynamic=True)
    paths = [path for path in cache_folder().rglob("*.code") if b'["tuple"' in path.read_bytes()]
    contents = [path.read_bytes() for path in paths]
    for path, own, other in zip(paths, contents, contents[1:] + contents[:1], strict=True):
        path.write_bytes(own[:-1] if damage == "truncated" else other)
    derived.clear()
    started(dynamic=True)
    assert len(derived) >= len(paths) >= 3


def test_a_new_winner_in_the_log_is_used():
    kernel = started().specialize((X, W)).kernel
    for time_s, factor in ((1.0, 2), (0.5, 4)):
        record(kernel, f"a, b = split(result.j, {factor})", (X, W), time_s=time_s)
        assert f"split(result.j, {factor})" in started().plan(X, W).schedule


def test_the_choice_among_parts_is_kept_until_their_records_change(derived, tmp_path):
    def layers(x, w):
        return np.maximum(np.maximum(x @ w, 0) @ w, 0)

    def schedule():
        return autotune.fuse(layers, threads=1).plan(*arguments).schedule

    arguments = np.ones((8, 384), "float32"), np.ones((384, 384), "float32")
    workload = autotune.fuse(layers, threads=1).specialize(arguments).kernel.workload(*arguments)
    records = PartRecords(workload, target_cpu(), log_path(), machine_key(target_cpu()))
    part = records.kernel(records.guess[0])
    summed, last = (stage.name for stage in part.workload.program.stages)
    for time_s, factor in ((1.0, 24), (0.5, 12)):
        steps = f"a, b = split({last}.j, {factor})\ncompute_at({summed}, at=a)"
        record_part(part, steps, time_s)
        shutil.copy(log_path(), tmp_path / f"{factor}.db")
        assert f".j, {factor})" in schedule()
        derived.clear()
        assert f".j, {factor})" in schedule() and not derived
    shutil.copy(tmp_path / "24.db", log_path())
    assert ".j, 24)" in schedule()


def test_an_outline_passes_for_the_program_that_it_stands_for():
    definition = Definition.parse(
        "T[i] = X[2 * i] * sqrt(N)\nY[i] = T[i] + T[i + 1] + sum(Z[k] for k in range(N))",
        {"X": "float32[N]", "Z": "complex64[N]"},
        {"Y": "complex64[(N - 1) // 2]"},
    )
    sizes, ranges, cpu = {"N": 20}, {"N": (0, 64)}, target_cpu()
    program = definition.program(sizes)
    strides = {name: row_major(program.tensors[name].shape) for name in program.arguments}
    exact = Workload(program, sizes, strides, 1)
    expected = ranged(definition, exact, ranges, cpu)
    assert expected.program.requires or expected.ranges != ranges
    for _ in range(2):
        workload = outlines.ranged_of(definition, exact, ranges, cpu, ())
        assert repr(workload.signature) == repr(expected.signature)
        assert workload == expected == pickle.loads(pickle.dumps(workload))
        assert replace(workload.program) == expected.program
        assert outlines.program_of(definition, sizes).operations == program.operations

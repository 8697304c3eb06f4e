"""released/ holds a log of each released format, and what `best --top 2 --json` then printed."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import autotune
from autotune.compiler.target import machine_key, target_cpu
from autotune.log import reader
from autotune.log.merge import merge
from autotune.log.writer import Writer
from tests.released import arrays, loops
from tests.released.examples import Example, floats

FOLDER = Path(__file__).with_name("released")
each_log = pytest.mark.parametrize(
    "released", sorted(FOLDER.glob("*.db")), ids=lambda path: path.stem
)
pytestmark = pytest.mark.filterwarnings("error")  # a record that is passed over only warns


def assert_holds(rows, earlier):
    assert len(rows) == len(earlier) > 0
    for row, old in zip(rows, earlier, strict=True):
        assert {key: row[key] for key in old} == old


@each_log
def test_it_opens_whole_as_it_is_and_once_migrated_or_merged(released, tmp_path):
    copy, migrated, merged = (tmp_path / name for name in ("copy", "migrated", "merged"))
    for path in (copy, migrated):
        shutil.copy(released, path)
    Writer(migrated, 1).close()
    with Writer(merged, 1) as log:
        merge(copy, log)
    for path in (copy, migrated, merged):
        records = [asdict(record) for record in reader.best(path, top=2)]
        assert_holds(records, json.loads(released.with_suffix(".json").read_text()))
        for table in ("kernels", "labels", "workloads", "trials", "best", "passed", "names"):
            sql = f"SELECT * FROM {table} ORDER BY 1, 2"
            assert_holds(reader.query(path, sql), reader.query(released, sql))
    assert copy.read_bytes() == released.read_bytes()


def as_if_tuned_here(released, folder, threads=(1, 2)):
    path = shutil.copy(released, folder / "log.db")
    with closing(sqlite3.connect(path)) as log, log:
        log.execute("UPDATE workloads SET machine = 'another'")
        rows = [(machine_key(target_cpu()), count) for count in threads]
        log.executemany("UPDATE workloads SET machine = ? WHERE threads = ?", rows)
    return path


@each_log
def test_its_stored_formulas_keep_their_identities(released, tmp_path):
    names = reader.names(as_if_tuned_here(released, tmp_path))
    assert names
    for name, identity in names.items():
        assert autotune.load(name).source.definition.identity == identity


def test_records_of_format_1_serve_calls(tmp_path):
    as_if_tuned_here(FOLDER / "format1.db", tmp_path)
    a, b = np.ones((24, 32), np.float32), np.ones((32, 40), np.float32)
    x = np.arange(240, dtype=np.float32).reshape(20, 12).T / 100
    for name, inputs, expected in [
        ("gemm", (a, b), a @ b),
        ("größe", (x,), np.exp(x - x.max(1, keepdims=True))),
    ]:
        kernel = autotune.load(name, threads=2)
        assert kernel.plan(*inputs).origin == "tuned"
        np.testing.assert_allclose(kernel(*inputs), expected, rtol=1e-5)


def convolution(x, weights):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return np.einsum("nyxcrs,rsco->nyxo", windows, weights)


def from_file(name, function, *arguments):
    path = Path(__file__).parents[2] / "configs" / f"{name}.toml"
    return Example(function, lambda _, **options: autotune.load(path, **options), arguments)


EXAMPLES = {
    "gemm": from_file("gemm", np.matmul, floats(64, 96), floats(96, 80)),
    "conv_nhwc": from_file("conv_nhwc", convolution, floats(1, 8, 8, 8), floats(3, 3, 8, 16)),
    **loops.EXAMPLES,
    **arrays.EXAMPLES,
}
RECORDS = [
    pytest.param(record, id=f"{record.kernel}-{record.threads}")
    for record in reader.best(FOLDER / "format2.db")
]


def assert_right(kernel, example):
    ours, theirs = example.arguments(), example.arguments()
    found, expected = kernel(*ours), example.function(*theirs)
    assert (found is None) == (expected is None)
    for left, right in [*zip(ours, theirs, strict=True), (found, expected)]:
        if right is not None:
            np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("record", RECORDS)
def test_a_record_of_format_2_serves_the_file_or_function_that_was_tuned(record, tmp_path):
    as_if_tuned_here(FOLDER / "format2.db", tmp_path, [record.threads])  # or fewer might be faster
    example = EXAMPLES[record.kernel]
    kernel = example.decorated(threads=record.threads)
    plan = kernel.plan(*example.arguments())
    assert (plan.origin, plan.schedule, plan.threads) == ("tuned", record.schedule, record.threads)
    assert_right(kernel, example)


@pytest.mark.parametrize("record", RECORDS)
def test_every_schedule_in_format_2_still_applies_and_is_right(record):
    example = EXAMPLES[record.kernel]
    workload = f"SELECT workload FROM trials WHERE id = {record.trial}"
    sql = f"SELECT schedule FROM trials WHERE workload = ({workload})"
    trials = reader.query(FOLDER / "format2.db", sql)
    assert len(trials) > 1
    for trial in trials:
        kernel = example.decorated(threads=record.threads).with_schedule(trial["schedule"])
        assert_right(kernel, example)

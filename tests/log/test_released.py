"""released/ holds a log of each released format, and what `best --top 2 --json` then printed."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import autotune
from autotune.compiler.target import machine_key, target_cpu
from autotune.log import reader
from autotune.log.merge import merge
from autotune.log.writer import Writer

RELEASED = sorted(Path(__file__).with_name("released").glob("*.db"))
pytestmark = pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.stem)


def assert_holds(rows, earlier):
    assert len(rows) == len(earlier) > 0
    for row, old in zip(rows, earlier, strict=True):
        assert {key: row[key] for key in old} == old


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


@pytest.mark.filterwarnings("error")
def test_its_kernels_keep_their_identities_and_its_records_serve_calls(released, tmp_path):
    path = shutil.copy(released, tmp_path / "log.db")
    with closing(sqlite3.connect(path)) as log, log:
        log.execute("UPDATE workloads SET machine = ?", [machine_key(target_cpu())])
    for name, identity in reader.names(path).items():
        assert autotune.load(name).source.definition.identity == identity
    a, b = np.ones((24, 32), np.float32), np.ones((32, 40), np.float32)
    x = np.arange(240, dtype=np.float32).reshape(20, 12).T / 100
    for name, inputs, expected in [
        ("gemm", (a, b), a @ b),
        ("größe", (x,), np.exp(x - x.max(1, keepdims=True))),
    ]:
        kernel = autotune.load(name, threads=2)
        assert kernel.plan(*inputs).origin == "tuned"
        np.testing.assert_allclose(kernel(*inputs), expected, rtol=1e-5)

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.cli.log import app
from autotune.log import reader
from autotune.runtime.settings import log_path
from space.errors import InputError

RELEASED = Path(__file__).parent.parent / "log" / "released" / "format1.db"


def log(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def winners(path):
    return [(record.kernel, record.schedule, record.time_s) for record in reader.best(path)]


def test_logs_are_merged_and_pruned_into_a_small_one_to_ship(tmp_path):
    assert "Added 12 trials" in log("merge", RELEASED)
    assert json.loads(log("merge", RELEASED, "--json"))[0]["added"] == 0
    before = log_path().read_bytes()
    log("prune", "--out", tmp_path / "small.db", "--only", "gemm")
    assert winners(tmp_path / "small.db") == winners(RELEASED)[:1]
    assert log_path().read_bytes() == before
    (row,) = json.loads(log("prune", "--json"))
    assert row["kept"] == 12 - row["removed"] <= 6
    assert winners(log_path()) == winners(RELEASED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["merge", "good.db", "missing.db"], "There is no log"),
        (["merge", "good.db", "notes.txt"], "not a tuning log"),
        (["merge", "good.db", "cut.db"], "damaged"),
        (["merge", "good.db", "."], "not a file"),
        (["merge", "good.db", "--only", "gem"], "Did you mean gemm"),
        (["prune"], "There is no log"),
        (["prune", "--db", "good.db", "--out", "notes.txt"], "this file exists"),
        (["prune", "--db", "good.db", "--only", "gemm"], "--out"),
    ],
)
def test_a_mistake_is_refused_before_any_file_changes(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RELEASED, "good.db")
    Path("cut.db").write_bytes(RELEASED.read_bytes()[:-6000])
    Path("notes.txt").write_text("shopping list\n" * 50)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        log(*arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

import json
import shutil

import pytest

SMALL = ["--size", "M=8", "--size", "N=16", "--size", "K=4"]
BEST_KEYS = {"kernel", "sizes", "threads", "machine", "schedule", "time_s", "gflops"}


@pytest.fixture
def gemm(configs, tmp_path):
    return shutil.copy(configs / "gemm.toml", tmp_path)


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def test_what_a_run_finds_is_listed_queried_shown_and_benched(autotune, gemm):
    ran = autotune("run", gemm, *SMALL, "--trials", 3, "--workers", 1, "--json")
    [row] = json.loads(ran.out)
    assert row.keys() >= BEST_KEYS | {"wall_s", "default_time_s"}
    assert (ran.status, row["trials"], row["failed"]) == (0, 3, 0)
    assert "1 thread" in ran.err and "the default" in ran.err

    [best] = json.loads(autotune("best", "gemm", "--json").out)
    assert {key: best[key] for key in BEST_KEYS} == {key: row[key] for key in BEST_KEYS}
    assert autotune("best", "--top", 2).out.count("GFLOPS") == 2
    assert json.loads(autotune("best", "--size", "M=9", "--json").out) == []
    assert json.loads(autotune("best", "--cpu", "x86-64", "--target", "cpu", "--json").out) == []
    [shown] = json.loads(autotune("show", "gemm", "--stage", "schedule", "--json").out)
    assert (shown["sizes"], shown["listing"]) == (row["sizes"], row["schedule"])
    assert autotune("query", "SELECT count(*) AS n FROM trials").out.split() == ["n", "3"]
    assert autotune("show", "gemm", "--stage", "schedule").out.strip() == row["schedule"]

    rows = json.loads(autotune("bench", "gemm", "--json").out)
    assert [each["name"] for each in rows] == ["tuned", "default", "numpy"]
    assert all(each["time_s"] > 0 and each["gflops"] > 0 for each in rows)


def test_an_illegal_named_schedule_is_placed_and_explained(autotune, gemm):
    append(gemm, 'mine = """\nmo, mi = split(m, 4)\nparallel(k)\n"""\n')
    ran = autotune("run", gemm)
    place, reason, *_ = ran.err.splitlines()
    assert ran.status == 2
    assert place == f'{gemm}, schedule "mine", line 2: parallel(k)'
    assert "k" in reason


def test_a_space_that_cannot_be_read_is_bad_input_and_one_that_cannot_pass_a_failure(
    autotune, gemm
):
    append(gemm, '[spaces]\nhopeless = "parallel(k)"\n')
    ran = autotune("run", gemm, *SMALL, "--workers", 1)
    assert ran.status == 1 and "1 invalid" in ran.err
    append(gemm, 'broken = "split(m, choice())"\n')
    ran = autotune("run", gemm)
    assert ran.status == 2 and 'space "broken", line 1' in ran.err


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["run", "--size", "M"], "M=512"),
        (["run", "--size", "Q=4"], "no size Q"),
        (["run", "--strategy", "bays"], "Did you mean bayes?"),
        (["run", "--seconds", "0"], "above 0"),
        (["run", "--target", "gpu"], "Choose from cpu, cuda"),
        (["show", "--stage", "llmv"], "llvm"),
        (["show", "--schedule", "plane"], "Did you mean plain?"),
        (["bench", "--schedule", "tuned"], "autotune run"),
    ],
)
def test_a_bad_option_says_how_to_mend_it(autotune, gemm, arguments, advice):
    ran = autotune(*arguments, gemm)
    assert (ran.status, ran.out) == (2, "")
    assert advice in ran.err


def test_show_dumps_a_file_for_each_stage(autotune, gemm, tmp_path):
    assert autotune("show", gemm, *SMALL, "--dump", tmp_path / "dump").status == 0
    [llvm] = (tmp_path / "dump").glob("*/*-llvm.ll")
    assert "autotune_kernel" in llvm.read_text()


def test_a_querys_text_is_neither_markup_nor_terminal_control(autotune):
    assert autotune("query", "SELECT '[/b]' || char(27) AS '[x]'").out.split() == [
        "[x]",
        r"[/b]\x1b",
    ]
    assert json.loads(autotune("query", "SELECT x'ff' AS b", "--json").out) == [{"b": "ff"}]
    assert autotune("query", "DELETE FROM trials").status == 2


def test_log_path_prints_the_log_in_use(autotune, tmp_path):
    assert autotune("log", "path").out == f"{tmp_path / 'log.db'}\n"


def test_a_misspelt_step_in_a_space_is_refused_before_any_trial(autotune, gemm):
    append(gemm, '[spaces]\nmine = "maybe(unrol(k), likely=False)"\n')
    ran = autotune("run", gemm)
    assert ran.status == 2
    assert 'space "mine", line 1' in ran.err and "Did you mean unroll?" in ran.err

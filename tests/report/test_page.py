import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from autotune.compiler.target import host_cpu, machine_key
from autotune.log.rows import Trial, WorkloadKey
from autotune.log.writer import Writer
from autotune.measure.limits import Limits
from autotune.report.page import layouts
from autotune.report.study import read_studies
from autotune.runtime.kernel_file import row_major_workload
from space.frontend.formula.definition import Definition

TWICE = Definition.parse("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})
HOSTILE = "</pre></title><script src='//x'>\"{{ 7 * 7 }}&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def path(self, style):
        [found] = [a["d"] for tag, a in self.tags if tag == "path" and style in a["class"]]
        return found


@pytest.fixture
def log(tmp_path):
    def add(trials, label="twice", machine="elsewhere", size=1000):
        key = WorkloadKey.of(TWICE.identity, row_major_workload(TWICE, {"N": size}, 1), machine)
        with Writer(tmp_path / "log.db", 1) as writer:
            workload = writer.add_workload(label, TWICE.to_json(), key, size)
            for trial in trials:
                writer.add_trial(workload, trial)

    return add


@pytest.fixture
def report(tmp_path, autotune):
    def command(*options):
        out = tmp_path / "pages" / "report.html"
        assert autotune("report", "--out", out, *options).out == f"{out}\n"
        return Page(out)

    return command


def tiled(factor, time_s, **others):
    return Trial(f"o, v = split(i, {factor})\nvectorize(v)", "ok", time_s, **others)


def test_a_workload_shows_its_trials_winner_choices_and_roofline(log, report, monkeypatch):
    limits = Limits(100e9, 16e9, "float32", "copy", 8192)
    monkeypatch.setattr("autotune.report.study.workload_limits", lambda workload: limits)
    trials = [tiled(2, 4e-6, origin="default"), Trial("unroll(i)", "crash", error="It died.")]
    trials += [tiled(factor, (8 + n) * 1e-6 / factor) for n in range(3) for factor in (2, 8)]
    log(trials, machine=machine_key(host_cpu()))
    page = report()
    assert re.findall(r"^ +\d+ +\d+  (\w+)", page.text, re.M) == [each.status for each in trials]
    for part in ("It died.", "4.00x", "o, v = split(i, 8)", "in range(125)", "16 GB/s"):
        assert part in page.text
    assert "of the limit50%" in page.text  # 8,000 bytes in 1 us
    assert re.search(r"split\(i, 8\)\s*split\(i, 2\)", page.text)
    assert (page.path("passed").count("M"), page.path("failed").count("M")) == (7, 1)
    assert page.path("best").count("V") == 3


def test_another_machines_limits_are_not_guessed(log, report):
    log([tiled(8, 1e-6)])
    page = report()
    assert page.path("winner") and "only on that machine" in page.text and "GB/s" not in page.text


def test_a_gpus_winner_is_listed_with_its_blocks_and_threads(log, report):
    log([Trial("b, t = split(i, 64)\nbind(block=b, thread=t)", "ok", 1e-6)], machine="cuda:any")
    assert re.search(r"for t in \w*thread", report().text)


def test_a_broadcast_argument_is_named_and_its_bytes_count_once(tmp_path):
    workload = replace(row_major_workload(TWICE, {"N": 99}, 1), strides={"X": (0,), "Y": (1,)})
    with Writer(tmp_path / "log.db", 1) as writer:
        writer.add_workload("x", TWICE.to_json(), WorkloadKey.of(TWICE.identity, workload, "m"), 99)
    [study] = read_studies(tmp_path / "log.db")
    assert (layouts(study), study.intensity) == ("X (zero)", 99 / 400)


def test_a_schedule_that_was_later_found_wrong_is_not_the_best_so_far(log, report):
    log([tiled(2, 2e-6), tiled(8, 1e-6), Trial(tiled(8, 1).schedule, "wrong", error="Off by 1.")])
    assert report().path("best").count("V") == 1


def test_all_that_a_log_holds_stays_text_and_nothing_is_fetched(log, report):
    trials = [Trial(HOSTILE, "ok", 1e-6, origin=HOSTILE), Trial("", "wrong", error=HOSTILE)]
    log(trials, label=HOSTILE, machine=HOSTILE)
    page = report()
    assert page.text.count(HOSTILE) >= 7 and "refuses the schedule" in page.text
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img", "iframe"}
    assert all(a.get("href", "#").startswith("#") and "src" not in a for _, a in page.tags)


def test_workloads_with_no_winner_no_work_or_an_unreadable_kernel_are_listed(log, report, tmp_path):
    log([Trial("", "timeout", error="Too slow.")])
    log([Trial("", "ok", 1e-9)], size=0)
    log([], size=5)
    page = report("twice")
    assert page.text.count("No trial has passed") == 2 and "Too slow." in page.text
    with closing(sqlite3.connect(tmp_path / "log.db")) as db, db:
        db.execute("UPDATE kernels SET definition = '{}'")
    assert "cannot read the kernel" in report().text


def test_a_long_search_is_listed_whole_in_blocks(log, report, tmp_path):
    log([tiled(8, 1e-6)])
    with closing(sqlite3.connect(tmp_path / "log.db")) as db, db:
        db.executemany(
            """INSERT INTO trials (workload, schedule, status, time_s, origin, compiler, run,
            number, created_at) VALUES (1, '', 'ok', 2e-6, 'search', 1, 'long', ?, 0)""",
            [(number,) for number in range(2500)],
        )
    page = report()
    assert "Trials 2001 to 2501" in page.text and page.text.count("  ok ") == 2501
    assert page.path("passed").count("M") < 500


def test_an_empty_log_gives_a_page_that_says_what_to_do(report, tmp_path):
    assert "autotune run" in report().text
    assert not (tmp_path / "log.db").exists()


def test_the_shared_options_narrow_the_page(log, report):
    log([tiled(8, 1e-6)], size=64)
    log([tiled(8, 1e-6)], size=128)
    text = report("--size", "N=64", "--threads", "1", "--target", "cpu").text
    assert "N=64" in text and "N=128" not in text
    assert "0 workloads" in report("--threads", "2").text
    assert "0 workloads" in report("--cpu", "haswell").text


def test_the_page_never_replaces_the_log(log, autotune, tmp_path):
    log([tiled(8, 1e-6)])
    ran = autotune("report", "--out", tmp_path / "log.db")
    assert ran.status == 2 and "ends in .html" in ran.err

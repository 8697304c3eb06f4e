import json
import re
import sys
from pathlib import Path

import pytest

from autotune.compiler import listings
from autotune.compiler.listings import STAGES
from autotune.compiler.target import host_cpu

KEYS = "kernel sizes dtypes strides stage loop line vectorized lanes parallel reason"
LABELS = [
    '<script>alert("x")</script>',
    "../../outside",
    "..",
    "/tmp/it's \\ here",
    "[bold red]x[/] \x1b]0;title\x07\x1b[2J\nstage Y",
    "é" * 300,
]
KERNEL = '''# A comment, so that the file's lines are not the formula's.
name = {label}
compute = """

T[i] = X[i] * 2  # doubled

Y[i] = (T[i] +
        1)
"""
[inputs]
X = "float32[N]"
[outputs]
Y = "float32[N]"
[[sizes]]
N = 64
[schedules]
lanes = "inline(T)\\nvectorize(i)"
'''


@pytest.fixture
def kernel(tmp_path):
    def write(label="scale", more=""):
        path = tmp_path / "scale.toml"
        path.write_text(KERNEL.format(label=json.dumps(label)) + more)
        return path

    return write


def test_all_heads_each_stage_and_does_not_repeat_an_unchanged_listing(autotune, kernel):
    out = autotune("show", kernel(), "--stage", "all", "--schedule", "lanes").out
    headings = re.findall(r"^# ==== (\w+) \((\w+)\): \w.*\.$", out, re.M)
    assert [stage for stage, _ in headings] == [stage for stage in STAGES[:-1] if stage != "loops"]
    assert [stage for stage, author in headings if author == "LLVM"] == ["llvm_optimized", "asm"]
    assert re.search(r"==== dot_products .*\nno change\n", out)
    assert "Y[i] = T[i] + 1\n" in out and "\x1b" not in out


def test_all_lowers_the_kernel_once(autotune, kernel, monkeypatch):
    calls, loop_nests = [], listings.loop_nests
    monkeypatch.setattr(listings, "loop_nests", lambda *a: calls.append(a) or loop_nests(*a))
    assert autotune("show", kernel(), "--stage", "all", "--schedule", "lanes").status == 0
    assert len(calls) == 1


def test_a_terminal_gets_colours_and_the_same_text(autotune, kernel, monkeypatch):
    plain = autotune("show", kernel(), "--stage", "all").out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = autotune("show", kernel(), "--stage", "all").out
    assert coloured != plain and re.sub(r"\x1b\[[\d;]*m", "", coloured).split() == plain.split()


def test_dump_gives_each_variant_a_folder_with_an_index(autotune, kernel, tmp_path):
    file, folder = kernel(more="[[sizes]]\nN = 9\n"), tmp_path / "dump"
    printed = autotune("show", file, "--dump", folder).out.split()
    autotune("show", file, "--dump", folder, "--size", "N=9", "--schedule", "lanes")
    assert len(list(folder.iterdir())) == 3 and len(printed) == 2 * len(STAGES[:-1])
    [variant] = folder.glob("scale-float32-N64-*")
    index = (variant / "index.txt").read_text()
    assert "X: float32[64], strides [1]" in index and "(no change)" in index
    assert re.findall(r"^\d\d-\S+", index, re.M) == sorted(p.name for p in variant.glob("??-*"))
    [loops] = variant.glob("*-loops.txt")
    assert loops.read_text() == autotune("show", file, "--size", "N=64").out


def test_dumping_one_stage_prints_one_path_and_keeps_the_index_whole(autotune, kernel, tmp_path):
    options = ("show", kernel(), "--dump", tmp_path / "dump")
    [row] = json.loads(autotune(*options, "--stage", "llvm", "--json").out)
    [asm] = map(Path, autotune(*options, "--stage", "asm").out.splitlines())
    assert Path(row["path"]).read_text() == f"{row['listing']}\n" and ".globl" in asm.read_text()
    listed = re.findall(r"^\d\d-(\S+)", asm.with_name("index.txt").read_text(), re.M)
    assert listed == ["llvm.ll", "asm.s"]


def test_dump_to_a_file_is_bad_input(autotune, kernel):
    ran = autotune("show", kernel(), "--dump", kernel())
    assert ran.status == 2 and "Name another folder" in ran.err


def test_explain_gives_the_files_lines_and_ends_with_the_limits(autotune, kernel):
    inlined, loop = json.loads(autotune("explain", kernel(), "--schedule", "lanes", "--json").out)
    assert inlined.keys() == loop.keys() >= set(KEYS.split())
    assert (inlined["line"], loop["line"], loop["vectorized"]) == (5, 7, True)
    assert min(loop["time_s"], loop["compute_share"], loop["memory_share"]) > 0
    assert re.search(r"\ncompute: \d+% of the limit.*\nmemory: ", autotune("explain", kernel()).out)


def test_explain_works_for_a_cpu_that_cannot_run_here(autotune, kernel):
    other = "neoverse-n1" if host_cpu().x86 else "haswell"
    ran = autotune("explain", kernel(), "--cpu", other)
    assert ran.status == 0 and ran.out.endswith(f"{other} cannot run on this machine\n")


@pytest.mark.parametrize("label", LABELS)
def test_any_label_stays_text_and_in_the_folder(autotune, kernel, tmp_path, label):
    file, folder = kernel(label), tmp_path / "a" / "b" / "dump"
    options = (file, "--schedule", "lanes")
    shown = autotune("show", *options, "--dump", folder)
    explained = autotune("explain", *options, "--no-measure")
    [variant] = folder.iterdir()
    assert re.fullmatch(r"\w[\w-]+", variant.name, re.ASCII)
    assert {path.parent for path in (tmp_path / "a").rglob("*.*")} == {variant}

    escaped = label.replace("\x1b", r"\x1b").replace("\x07", r"\x07").replace("\n", r"\n")
    for text in (shown.err, explained.out, (variant / "index.txt").read_text("utf-8")):
        assert text.startswith(f"{escaped} N=64")
    rows = json.loads(autotune("explain", *options, "--no-measure", "--json").out)
    assert {row["kernel"] for row in rows} == {label}

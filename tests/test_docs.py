"""Runs the examples on the users' pages, each page from top to bottom.

| block | what is done |
| --- | --- |
| one that starts with `# NAME.py` or `# NAME.toml` | it is saved as that file |
| other `python` | it is run |
| `sh` | its `autotune` commands are run |
| `text` right after `python` | it is compared with what was printed |
| one under `<!-- not run -->` | nothing |
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from autotune.search.scheduler import Scheduler

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\w+)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def examples(page):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [block for skipped, *block in found if not skipped]


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if any(kind == "python" or code.startswith("autotune ") for kind, code, _ in examples(page))
]


@pytest.fixture
def short_searches(monkeypatch):
    def one_trial(self, trials=None, seconds=None, *_, rightly=Scheduler.__init__, **__):
        rightly(self, 1)

    monkeypatch.setenv("AUTOTUNE_LIBRARY", "0")
    monkeypatch.setattr(Scheduler, "__init__", one_trial)


@pytest.mark.usefixtures("short_searches")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run_and_print_what_it_shows(
    page, autotune, configs, tmp_path, monkeypatch, capsys
):
    if page.stem == "torch":
        pytest.importorskip("torch")
    shutil.copytree(configs, tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for number, (kind, code, shown) in enumerate(examples(page)):
        if named := re.match(r"# (\w+\.(?:py|toml))\n", code):
            Path(named[1]).write_text(code, "utf-8")
        elif kind == "python":
            file = tmp_path / f"block{number}.py"  # where a decorator finds the source
            file.write_text(code, "utf-8")
            exec(compile(code, file, "exec"), names)
            printed = capsys.readouterr().out
            assert not shown or printed == shown
        elif kind == "sh":
            for line in re.findall(r"(?m)^autotune (.*)", code):
                result = autotune(*shlex.split(line, comments=True))
                assert result.status == 0, f"{line}\n{result.err}"
                assert result.out or line.startswith("query"), f"{line}\n{result.err}"

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path, capsys):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    names, commands = {"__name__": "tutorial"}, []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "text":
            assert capsys.readouterr().out == block
        elif language == "sh":
            commands += block.splitlines()
        elif file := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / file[1]).write_text(block, encoding="utf-8")
        else:
            exec(block, names)
    assert commands
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    for command in commands:
        arguments = [sys.executable, "-m", *shlex.split(command)]
        assert "split(" in subprocess.check_output(
            arguments, cwd=tmp_path, env=variables, text=True
        )

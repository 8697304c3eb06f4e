import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_architecture_names_only_files_and_folders_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:space|autotune)/[\w/.]+)`", page)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []

import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.patience import SLOWDOWN

# Tests with these marks are reported as skipped on other systems.
SYSTEMS = {
    "unix": sys.platform != "win32",
    "linux": sys.platform == "linux",
    "windows": sys.platform == "win32",
}


def pytest_configure(config):
    # A shell's background job starts with Ctrl-C ignored, and a test of it would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for system in SYSTEMS:
        config.addinivalue_line("markers", f"{system}: needs {system.title()}")


def pytest_collection_modifyitems(items):
    for item in items:
        for system, present in SYSTEMS.items():
            if item.get_closest_marker(system) and not present:
                item.add_marker(pytest.mark.skip(reason=f"needs {system.title()}"))


@pytest.fixture(scope="session", autouse=True)
def patience():
    """Under an emulator, sound candidates and workers would run into the tuner's time limits."""
    if SLOWDOWN > 1:
        from autotune.measure import measurer, process, worker_pool

        measurer.COMPILE_S *= SLOWDOWN
        measurer.CALLS_S *= SLOWDOWN
        process.START_S *= SLOWDOWN
        worker_pool.ANALYSIS_S *= SLOWDOWN


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_DB", str(tmp_path / "log.db"))
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_warning_given_yet(monkeypatch):
    monkeypatch.setattr("autotune.runtime.warn._given", set())


@pytest.fixture(scope="session")
def configs():
    return Path(__file__).parent.parent / "configs"


@pytest.fixture
def autotune(capsys, monkeypatch):
    """Runs the command line in this process."""
    from autotune.cli.main import main

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["autotune", *map(str, arguments)])
        monkeypatch.setattr("warnings.showwarning", None)  # so that main's is undone afterwards
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit.value.code, out=out, err=err)

    return command

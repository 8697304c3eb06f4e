import ctypes
import os
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from autotune.compiler.cuda.driver import NoGpu, present_gpu


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """This machine's GPU. Where there is none, a mock driver takes its place, in workers too."""
    pytest.importorskip("cuda.bindings")
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if os.environ.get("REQUIRE_GPU"):
            raise
        _install_mock(tmp_path_factory.mktemp("driver"))
        return present_gpu()  # a mock that does not load is a failure, and no reason to skip
    try:
        return present_gpu()
    except NoGpu as missing:
        if os.environ.get("REQUIRE_GPU"):
            raise
        pytest.skip(str(missing))


@pytest.fixture
def mock(gpu):
    """The mock driver, for what a real one cannot be made to do."""
    if "Mock" not in gpu.model:
        pytest.skip("needs the mock driver")
    return import_module("tests.cuda.mock_driver")


def _install_mock(folder):
    if not shutil.which("gcc"):
        pytest.skip("the mock driver needs gcc")
    library, source = folder / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
    link = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *link, source, "-o", library], check=True)
    ctypes.CDLL(str(library))
    paths = [str(folder), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, paths))

"""A worker whose child runs on this machine."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from multiprocessing import Pipe
from typing import Any
from weakref import WeakSet

from autotune.measure.outcome import Failure
from autotune.measure.worker import Setup, Worker
from autotune.system.descriptors import is_shortage, none_left
from autotune.system.forks import fork_guard
from autotune.system.host import HOST
from autotune.system.resources import usable_cores
from space.errors import Error

START_S = 120.0
LONGEST_WAIT_S = 1e6  # the system refuses a wait of a month
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Process(Worker):
    """Owns one child at a time. A dead one is replaced when next needed, not beside a timing."""

    def __init__(self) -> None:
        self.host, self.cores = "", usable_cores()
        self._setup: Setup = ()
        self._lock = threading.Lock()
        self._closed = False
        self._child: _Child | None = _Child()

    def set_up(self, setup: Setup) -> None:
        self._setup = setup

    def ask(self, timeout: float, method: str, *arguments: object) -> Any:
        child = self._ready_child()
        try:
            answer = child.exchange((method, arguments), timeout)
        except TimeoutError:
            self._stop()
            return Failure("timeout", f"{method}: no answer in {timeout:.3g} s")
        except (EOFError, OSError):
            return Failure("crash", f"{method}: {self._stop()}")
        if isinstance(answer, Failure) and answer.status == "crash":
            self._stop()  # on Windows a kernel's fault can come back as an exception of ctypes
        return answer

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _ready_child(self) -> "_Child":
        with self._lock:
            if self._closed:
                raise Error("The run was stopped.")
            child = self._child = self._child or _Child()
        try:
            self.ready = self.ready or child.exchange(self._setup, START_S)
        except (EOFError, OSError):
            raise Error(f"A worker could not start: {self._stop()}") from None
        return child

    def _stop(self) -> str:
        with self._lock:
            child, self._child, self.ready = self._child, None, False
            return child.kill() if child else "the run was stopped"


class _Child:
    def __init__(self) -> None:
        try:
            with fork_guard:  # a forked child would hold the pipes open, and `Popen` waits on one
                self._start()
                _children.add(self)
        except OSError as error:
            cause = f"{error.strerror}."
            if is_shortage(error) or none_left():  # `tempfile` blames its folders
                cause = "Too many open files. Use fewer workers, or raise `ulimit -n`."
            raise Error(f"A worker could not start: {cause}") from None

    def _start(self) -> None:
        path = os.pathsep.join(map(str, sys.path))  # programs put Path objects there too
        tempfile.gettempdir()  # while the pipe's descriptors are still free
        self._pipe, far_end = Pipe()
        with far_end, ExitStack() as unless_started:
            unless_started.enter_context(self._pipe)
            self._stderr = unless_started.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "autotune.measure.child", str(far_end.fileno())],
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=os.environ | ONE_BLAS_THREAD | {"PYTHONPATH": path},
                **HOST.child_options(far_end.fileno()),
            )
            HOST.adopt_child(self._process.pid)
            unless_started.pop_all()

    def exchange(self, message: object, timeout: float) -> Any:
        self._pipe.send(message)
        if not self._pipe.poll(min(timeout, LONGEST_WAIT_S)):
            raise TimeoutError
        return self._pipe.recv()

    def disown(self) -> None:
        """In a fork of the tuner, whose copy of the input would keep the child alive."""
        if self._process.stdin:
            self._process.stdin.close()

    def kill(self) -> str:
        """Returns how it ended."""
        self._process.kill()
        self._process.communicate()
        with self._stderr as stderr:
            stderr.seek(0)
            last_words = stderr.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([HOST.describe_exit(self._process.returncode), *last_words])


_children: WeakSet[_Child] = WeakSet()


def _disown_children() -> None:
    for child in _children:
        child.disown()


HOST.at_fork(after_in_child=_disown_children)

"""The workers' child processes. Between uses they wait here, so that many runs pay for one start.

This module imports little, so that a child can start while the tuner is still being imported.
"""

import atexit
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from typing import Any
from weakref import WeakSet

from autotune.system.descriptors import is_shortage, none_left
from autotune.system.forks import GuardedLock, fork_guard
from autotune.system.host import HOST
from autotune.system.resources import free_memory, usable_cores, visible_cores
from space.errors import Error

IDLE_S = 15.0  # a child that holds no workload exits after this long
HELD_SHARE = 0.25  # of the free memory, for the arrays that children keep for another turn
LONGEST_WAIT_S = 1e6  # the system refuses a wait of a month
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Child:
    def __init__(self) -> None:
        self.holds: dict[str, int] = {}  # the bytes of each of its runners, the latest used last
        self.is_reusable = True  # once it holds nothing
        self.is_busy = False
        self.inherited = _inherited()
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
        tempfile.gettempdir()  # while the pipe's descriptors are still free
        self._pipe, far_end = Pipe()
        with far_end, ExitStack() as unless_started:
            unless_started.enter_context(self._pipe)
            self._stderr = unless_started.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "autotune.measure.child", str(far_end.fileno())],
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                env=self.inherited[0],
                **HOST.child_options(far_end.fileno()),
            )
            HOST.adopt_child(self._process.pid)
            unless_started.pop_all()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def exchange(self, token: str, method: str, arguments: object, timeout: float) -> Any:
        """Call a method of the runner with this token."""
        self.is_busy = True
        self._pipe.send((token, method, arguments))
        if not self._pipe.poll(min(timeout, LONGEST_WAIT_S)):
            raise TimeoutError
        answer, self.is_busy = self._pipe.recv(), False
        return answer

    def drop(self, token: str) -> None:
        if self.holds.pop(token, None) is not None:
            with suppress(OSError):  # whoever asks next finds that it has ended
                self._pipe.send((token, "drop", ()))

    def make_room(self) -> None:
        room = HELD_SHARE * free_memory() / usable_cores() if self.holds else 0
        while sum(self.holds.values()) > room:
            self.drop(next(iter(self.holds)))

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


_children: WeakSet[Child] = WeakSet()
_idle: list[Child] = []
_lock = GuardedLock()


def start_ahead(count: int = 1) -> None:
    """Have so many children ready by the time that a run asks for them."""
    for child in [take() for _ in range(count)]:
        give_back(child)


def take(token: str = "") -> Child:
    """An idle child, if possible one that holds this runner, or else a new one."""
    with _lock:
        now = _inherited()
        _end([child for child in _idle if child.has_ended or child.inherited != now])
        if _idle:
            _idle.remove(child := min(_idle, key=lambda child: token not in child.holds))
            return child
    return Child()


def give_back(child: Child) -> None:
    with _lock:
        _idle.append(child)


def forget(token: str) -> None:
    """Have the idle children free a runner."""
    with _lock:
        for child in _idle:
            child.drop(token)
        _end([child for child in _idle if not (child.holds or child.is_reusable)])


@atexit.register
def end_idle() -> None:
    with _lock:
        _end(list(_idle))


def _end(children: list[Child]) -> None:
    for child in children:
        _idle.remove(child)
        child.kill()


def _inherited() -> tuple[dict[str, str], int]:
    """What a child takes from this process. Once that changes, an older child is of no use."""
    path = os.pathsep.join(map(str, sys.path))  # programs put Path objects there too
    # Libraries of the tuner's set these as they are imported, for an OpenMP that no child loads.
    own = {name: text for name, text in os.environ.items() if not name.startswith("KMP_")}
    return own | ONE_BLAS_THREAD | {"PYTHONPATH": path}, visible_cores()


def _disown_children() -> None:
    for child in _children:
        child.disown()
    _idle.clear()


HOST.at_fork(after_in_child=_disown_children)

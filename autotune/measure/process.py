"""A worker whose child runs on this machine."""

import threading
from typing import Any

from autotune.measure import children
from autotune.measure.children import Child
from autotune.measure.outcome import Failure
from autotune.measure.worker import Setup, Worker
from autotune.system.resources import usable_cores
from space.errors import Error

START_S = 120.0


class Process(Worker):
    """Has one child at a time. A dead one is replaced when next needed, not beside a timing."""

    def __init__(self) -> None:
        self.host, self.cores = "", usable_cores()
        self._setup: Setup | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._child: Child | None = children.take()

    def set_up(self, setup: Setup) -> None:
        self._setup = setup

    def ask(self, timeout: float, method: str, *arguments: object) -> Any:
        assert self._setup, "a worker is set up before it is asked"
        child = self._ready_child(self._setup)
        try:
            answer = child.exchange(self._setup.token, method, arguments, timeout)
        except TimeoutError:
            self._stop()
            return Failure("timeout", f"{method}: no answer in {timeout:.3g} s")
        except (EOFError, OSError):
            return Failure("crash", f"{method}: {self._stop()}")
        if isinstance(answer, Failure) and answer.status == "crash":
            self._stop()  # on Windows a kernel's fault can come back as an exception of ctypes
        elif isinstance(answer, Failure) and answer.status == "wrong":
            child.is_reusable = False  # it may have written anywhere
        return answer

    def wake(self) -> None:
        if self._setup:
            self._ready_child(self._setup)

    def rest(self) -> None:
        with self._lock:
            if self._child and not self._child.is_busy:
                children.give_back(self._child)
                self._child, self.ready = None, False

    def close(self) -> None:
        self._closed = True
        self._stop()
        if self._setup:
            children.forget(self._setup.token)

    def _ready_child(self, setup: Setup, may_retry: bool = True) -> Child:
        with self._lock:
            if self._closed:
                raise Error("The run was stopped.")
            child = self._child = self._child or children.take(setup.token)
        if child.holds.pop(setup.token, None) is None:
            child.make_room()
            child.is_reusable &= not setup.cpu.gpu  # its context would keep the GPU's memory
            try:
                child.exchange(setup.token, "set_up", setup, START_S)
            except (EOFError, OSError) as error:
                ending = self._stop()
                if may_retry and not isinstance(error, TimeoutError):  # it may have idled too long
                    return self._ready_child(setup, may_retry=False)
                raise Error(f"A worker could not start: {ending}") from None
        child.holds[setup.token], self.ready = setup.bytes, True
        return child

    def _stop(self) -> str:
        with self._lock:
            child, self._child, self.ready = self._child, None, False
            return child.kill() if child else "the run was stopped"

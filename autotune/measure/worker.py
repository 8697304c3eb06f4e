"""A child process that runs candidate code, so that a crash or a hang is only a result."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing import Pipe
from typing import Any

from autotune.measure.outcome import Built, Failure
from space.errors import Error

START_S = 120.0
ONE_BLAS_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Worker:
    """Owns one child at a time and replaces it when it dies. The methods are `child.Station`'s."""

    def __init__(self) -> None:
        self.setup: tuple[Any, ...] = ()  # the arguments of each child's Station
        self._lock = threading.Lock()  # `close` comes from another thread after Ctrl-C
        self._closed = False
        self._start()

    def compile(self, schedule: str, timeout: float) -> bytes | Failure:
        code: bytes | Failure = self._ask(timeout, "compile", schedule)
        return code

    def check(self, code: bytes, timeout: float) -> Built | Failure:
        built: Built | Failure = self._ask(timeout, "check", code)
        return built

    def compare(self, code: bytes, incumbent: bytes, timeout: float) -> float | Failure:
        ratio: float | Failure = self._ask(timeout, "compare", code, incumbent)
        return ratio

    def race(
        self, codes: list[bytes], seconds: float, pause: bool, timeout: float
    ) -> list[float] | Failure:
        times: list[float] | Failure = self._ask(timeout, "race", codes, seconds, pause)
        return times

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _ask(self, timeout: float, method: str, *arguments: object) -> Any:
        if not self._ready:
            self._set_up()
        try:
            self._pipe.send((method, arguments))
            if self._pipe.poll(timeout):
                return self._pipe.recv()
        except (EOFError, OSError):
            return Failure("crash", f"{method}: {self._restart()}")
        self._restart()
        return Failure("timeout", f"{method}: no answer in {timeout:.3g} s")

    def _set_up(self) -> None:
        try:
            self._pipe.send(self.setup)
            self._ready = self._pipe.poll(START_S) and self._pipe.recv()
        except (EOFError, OSError):
            self._ready = False
        if not self._ready:
            raise Error(f"A worker could not start: {self._restart()}")

    def _start(self) -> None:
        self._pipe, far_end = Pipe()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`_stop` closes it)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "autotune.measure.child", str(far_end.fileno())],
            stdin=subprocess.PIPE,  # never written: the child exits when it closes
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            pass_fds=[far_end.fileno()],
            env=os.environ | ONE_BLAS_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the tuner alone
        )
        far_end.close()
        self._ready = False

    def _restart(self) -> str:
        """Returns how the old child ended."""
        with self._lock:
            if self._closed:
                return "the run was stopped"
            ending = self._stop()
            self._start()
        return ending

    def _stop(self) -> str:
        self._process.kill()
        self._process.communicate()
        status = self._process.returncode
        with self._stderr as stderr:
            stderr.seek(0)
            last_words = stderr.read().decode(errors="replace").strip().splitlines()[-1:]
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        return ": ".join([cause, *last_words])

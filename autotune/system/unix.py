"""What Linux and macOS share."""

import ctypes
import mmap
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from autotune.system.interface import System

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class Unix(System):
    def libraries(self) -> Sequence[ctypes.CDLL]:
        return [ctypes.pythonapi]  # the whole program, which links libc and libm

    def reserves(self, name: str) -> bool:
        return hasattr(_libm(), name)

    def allows_new_code(self) -> bool:
        """The middle page is tried, since to split a mapping may also be refused."""
        with mmap.mmap(-1, 3 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
            start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            middle, size = ctypes.c_void_p(start + mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE)
            return not ctypes.pythonapi.mprotect(middle, size, mmap.PROT_READ | mmap.PROT_EXEC)

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def child_options(self, pipe: int) -> dict[str, Any]:
        from subprocess import PIPE

        return {"stdin": PIPE, "pass_fds": [pipe], "process_group": 0}

    def adopt_child(self, pid: int) -> None:
        """Nothing to do: the child watches its input, which is never written."""

    def become_child(self, pipe: int) -> "Connection":
        import resource
        from multiprocessing.connection import Connection

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        return Connection(pipe)

    def describe_exit(self, status: int) -> str:
        names = {-number: number.name for number in signal.Signals}
        return names.get(status, f"exit status {status}")


@cache
def _libm() -> ctypes.CDLL:
    """It leads to libc too."""
    from ctypes.util import find_library

    return ctypes.CDLL(find_library("m"))


def _exit_with_parent() -> None:
    """However the parent ends, it closes our input. A kernel runs without the GIL, so we see it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)

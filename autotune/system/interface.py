"""All that the rest of the package asks of an operating system. `host.HOST` is this one."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import Connection


class System(ABC):
    # ---- The processor ----

    def cache_sizes(self) -> dict[int, int]:
        """Bytes of data cache by level, where known: a core's own in 1 and 2, shared in 3."""
        return {}

    def visible_cores(self) -> int:
        """How many this process may be scheduled on."""
        return os.cpu_count() or 1

    def performance_cores(self) -> int | None:
        """How many cores are not efficiency cores, or None where all of them count."""
        return None

    def spread_thread(self, index: int, count: int) -> None:
        """Ask for a core of its own for the calling thread, which is one of `count`."""
        return None

    # ---- This process ----

    @abstractmethod
    def libraries(self) -> Sequence[ctypes.CDLL]:
        """Where compiled code finds the functions of C, of Python and of the system, in order."""

    @abstractmethod
    def reserves(self, name: str) -> bool:
        """Whether a C function or a file of this name would take the place of the system's own."""

    @abstractmethod
    def allows_new_code(self) -> bool:
        """Whether memory that has been written can be made executable just now."""

    @abstractmethod
    def at_fork(self, **hooks: Callable[[], object]) -> None:
        """`os.register_at_fork`, where there are forks."""

    # ---- A child that may crash or hang, and that must not outlive its parent ----

    @abstractmethod
    def child_options(self, pipe: int) -> dict[str, Any]:
        """Arguments of `Popen` that pass this end of a `Pipe` on, and keep Ctrl-C away."""

    @abstractmethod
    def adopt_child(self, pid: int) -> None:
        """The parent's part in ending the child with it, however the parent ends."""

    @abstractmethod
    def become_child(self, pipe: int) -> "Connection":
        """The child's part in that. Its crashes leave no core file and open no dialog."""

    @abstractmethod
    def describe_exit(self, status: int) -> str:
        """How a child with this `returncode` ended."""

"""Makes a fork wait until no other thread is half way through something that the child needs.

A child has only the thread that forked. Whatever lock another one held stays held for ever: that of
a module being imported, of a `cached_property`, of LLVM, SQLite or BLAS. Most are not ours to take,
so the code that may hold any of them runs under `fork_guard`, in any number of threads at once.
"""

# A fork runs the latest hooks first. These two modules' hooks take locks that guarded code needs,
# so they must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
from collections.abc import Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from threading import RLock, get_ident
from time import monotonic, sleep
from typing import Any

from autotune.system.host import HOST

PATIENCE_S = 60.0  # a guarded thread may be waiting for the one that forks
TURN_S = 1.0  # or for one that the fork keeps out, so those are let in this often
POLL_S = 0.001

_entrance = RLock()  # a fork holds it
_inside: list[int] = []  # a thread's identity, for each guard that it is under
_foreign_locks: list[AbstractContextManager[object]] = []
_taken = ExitStack()  # those of them that a fork holds


class ForkGuard(ContextDecorator):
    def __enter__(self) -> None:
        if (thread := get_ident()) in _inside:
            _inside.append(thread)
        else:
            with _entrance:
                _inside.append(thread)

    def __exit__(self, kind: object = None, error: Any = None, _: object = None) -> None:
        _inside.remove(get_ident())


fork_guard = ForkGuard()


class GuardedLock:
    """A reentrant lock that a forked child never finds taken."""

    def __init__(self) -> None:
        self._lock = RLock()

    def __enter__(self) -> None:
        with fork_guard:  # undone if Ctrl-C ends the wait
            self._lock.acquire()
            fork_guard.__enter__()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        fork_guard.__exit__()


@contextmanager
def forks_allowed() -> Iterator[None]:
    """Lift this thread's guards around a long wait, during which it holds no lock."""
    depth = _inside.count(get_ident())
    for _ in range(depth):
        fork_guard.__exit__()
    try:
        yield
    finally:
        try:
            with _entrance:
                _inside.extend([get_ident()] * depth)
        except KeyboardInterrupt:
            _inside.extend([get_ident()] * depth)
            raise


def hold_during_forks(lock: AbstractContextManager[object]) -> None:
    """For a library's lock that is also taken outside any guard, as by a finalizer.

    A hook of its own would take it first, and then wait for the guarded threads that need it.
    """
    with fork_guard:
        _foreign_locks.append(lock)


def _close_entrance() -> None:
    # A thread that forks under a guard may hold a lock that the others are waiting for.
    patience_s = 3 * TURN_S if get_ident() in _inside else PATIENCE_S
    _entrance.acquire()
    start = turn = monotonic()
    while set(_inside) - {get_ident()} and monotonic() - start < patience_s:
        sleep(POLL_S)
        if monotonic() - turn > TURN_S:
            _entrance.release()
            try:
                sleep(POLL_S)
            finally:
                _entrance.acquire()
            turn = monotonic()
    for lock in _foreign_locks:
        _taken.enter_context(lock)


def _open_entrance() -> None:
    _taken.close()
    _entrance.release()


def _open_in_child() -> None:
    _inside[:] = [thread for thread in _inside if thread == get_ident()]
    _open_entrance()


HOST.at_fork(before=_close_entrance, after_in_parent=_open_entrance, after_in_child=_open_in_child)

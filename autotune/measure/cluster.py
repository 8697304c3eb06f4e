"""Workers whose children run on the machines of a Dask cluster.

joblib's own Dask backend cannot say where a task runs, and a timing must have its cores. So
the joblib tasks stay here, and each sends its requests as Dask tasks bound to one Dask worker.
A candidate's crash ends only that worker's child, and Dask never retries it.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, get_worker
from distributed.comm import get_address_host_port

from autotune.compiler.target import machine_key, require_runnable, target_cpu
from autotune.measure.memory import GIB
from autotune.measure.process import START_S, Process
from autotune.measure.worker import Lost, Setup, Worker
from autotune.runtime.code_cache import compiler_fingerprint
from autotune.system.resources import free_memory, usable_cores
from space.cpu import Cpu
from space.errors import Error, InputError

CONNECT_S = 5.0
POLL_S = 0.5  # a task that is bound to a dead worker waits for ever, so we look for the worker


@dataclass(frozen=True)
class WorkerThread:
    """One thread of a Dask worker."""

    address: str
    host: str
    cores: int
    free_bytes: int
    machine: str
    cpu: Cpu
    compiler: str


@dataclass(frozen=True)
class Cluster:
    """The part of a cluster whose machines are of one kind, so that their times compare."""

    address: str
    slots: tuple[WorkerThread, ...]

    @property
    def machine(self) -> str:
        return self.slots[0].machine

    @property
    def cpu(self) -> Cpu:
        return self.slots[0].cpu

    @property
    def cores(self) -> int:
        return min(slot.cores for slot in self.slots)

    def affordable_slots(self, each_bytes: int) -> list[WorkerThread]:
        """Those of one host share its memory."""
        slots: list[WorkerThread] = []
        for slot in self.slots:
            if sum(other.host == slot.host for other in slots) < slot.free_bytes // each_bytes:
                slots.append(slot)
        if not slots:
            raise InputError(
                f"A worker needs about {each_bytes / GIB:,.1f} GiB of memory, and no machine of "
                f"the kind {self.machine} at {self.address} has that much free. Tune smaller sizes."
            )
        return slots

    @contextmanager
    def start_workers(self, most: int | None, each_bytes: int) -> Iterator[list[Worker]]:
        slots = self.affordable_slots(each_bytes)[:most]
        with _connect(self.address) as client:
            workers: list[Worker] = [Remote(client, slot) for slot in slots]
            try:
                yield workers
            finally:
                for worker in workers:
                    worker.close()


def survey(address: str, cpu_name: str | None) -> list[Cluster]:
    """Each kind of machine among the scheduler's workers."""
    with _connect(address) as client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_S)
        except TimeoutError:
            raise Error(f"The cluster has no workers. Start one: dask worker {address}") from None
        slots = client.run(_describe, cpu_name, on_error="return")
        threads = client.nthreads()
    kinds: dict[tuple[str, str], list[WorkerThread]] = {}
    for worker, slot in sorted(slots.items()):
        if isinstance(slot, OSError):
            continue  # it has died, and the scheduler does not know yet
        if isinstance(slot, Exception):
            raise Error(f"The Dask worker {worker} cannot tune: {type(slot).__name__}: {slot}")
        if slot.compiler != compiler_fingerprint():
            raise Error(f"The Dask worker {worker} has another autotune. Install this version.")
        kind = (slot.machine, slot.cpu.triple)  # those of a kind exchange machine code
        kinds.setdefault(kind, []).extend([slot] * min(threads.get(worker, 1), slot.cores))
    if not kinds:
        raise Error(f"No worker of the cluster {address} answers.")
    return [Cluster(address, tuple(like)) for like in kinds.values()]


class Remote(Worker):
    def __init__(self, client: Client, slot: WorkerThread) -> None:
        self.host, self.cores = slot.host, slot.cores
        self._client = client
        self._address = slot.address
        self._setup: Setup | None = None
        self._process: Any = None  # the future of a `_Held`
        self._lost: Lost | None = None

    def set_up(self, setup: Setup) -> None:
        self._setup = setup

    def ask(self, timeout: float, method: str, *arguments: object) -> Any:
        if self._lost is None:
            try:
                return self._ask(timeout, method, arguments)
            except Exception as error:  # Dask has many for a broken link, with no common base
                cause = str(error).rstrip(".") or type(error).__name__
                self._lost = Lost(f"The Dask worker {self._address} is lost: {cause}.")
        raise self._lost

    def close(self) -> None:
        self._lost = self._lost or Lost("The run was stopped.")  # the child ends with the client

    def _ask(self, timeout: float, method: str, arguments: tuple[object, ...]) -> Any:
        if self._process is None:
            [setup] = self._client.scatter([self._setup], workers=[self._address], hash=False)
            self._process = self._submit(_Held, setup)
        answer = self._submit(_Held.ask, self._process, timeout, method, *arguments)
        deadline = time.monotonic() + timeout + 2 * START_S
        while time.monotonic() < deadline and not self._lost:
            with suppress(TimeoutError):
                return answer.result(POLL_S)
            if self._address not in self._client.nthreads():
                break
        raise ConnectionError("it no longer answers")

    def _submit(self, function: Callable[..., object], *arguments: object) -> Any:
        return self._client.submit(function, *arguments, workers=[self._address], pure=False)


class _Held(Process):
    """A task's result on a Dask worker, which Dask releases when the tuner goes, however it goes.

    A thread watches for that, since the object lives on while a request is under way.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.set_up(setup)
        worker = get_worker()
        task = worker.state.tasks[worker.get_current_task()]
        threading.Thread(target=self._close_when_released, args=[task], daemon=True).start()

    def _close_when_released(self, task: Any) -> None:
        while task.state in ("executing", "memory"):
            time.sleep(POLL_S)
        self.close()


def _connect(address: str) -> Client:
    try:
        get_address_host_port(address)  # a client that fails on its address hangs at exit
        return Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"There is no Dask scheduler at {address}: {error}.\n"
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None


def _describe(cpu_name: str | None, dask_worker: Any) -> WorkerThread:
    cpu = target_cpu(cpu_name)
    require_runnable(cpu)
    host = socket.gethostname(), usable_cores(), free_memory()
    return WorkerThread(dask_worker.address, *host, machine_key(cpu), cpu, compiler_fingerprint())

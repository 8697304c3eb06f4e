"""The program that a worker's child runs: the only place where unchecked code is called."""

import os
import resource
import sys
import threading
from functools import lru_cache, partial
from multiprocessing.connection import Connection

from autotune.compiler.compile import compile_object
from autotune.measure.cases import Case
from autotune.measure.checker import check
from autotune.measure.operands import Operands
from autotune.measure.outcome import Built, Failure
from autotune.measure.repeat import Repeater
from autotune.measure.timer import Timer
from space.cpu import Cpu
from space.errors import InputError
from space.ir.program import Workload


class Station:
    """Compiles, checks and times the candidates of one workload, on one set of arrays."""

    def __init__(self, workload: Workload, cpu: Cpu, cases: list[Case]) -> None:
        self._workload = workload
        self._cpu = cpu
        self._cases = cases
        self._operands = Operands(workload)
        self._load = lru_cache(2)(partial(Repeater, operands=self._operands))  # keeps the incumbent
        updated = set(workload.program.inputs) & set(workload.program.outputs)
        self._timer = Timer(self._operands, cases[-1].inputs, updated)

    def compile(self, schedule: str) -> bytes:
        return compile_object(self._workload, schedule, self._cpu)

    def check(self, code: bytes) -> Built | Failure:
        call = self._load(code)
        times = []
        for case in self._cases:
            outcome = check(call, self._operands, case)
            if isinstance(outcome, Failure):
                return outcome
            times.append(outcome)
        return Built(code, min(times))

    def compare(self, code: bytes, incumbent: bytes) -> float:
        return self._timer.compare(self._load(code), self._load(incumbent))

    def race(self, codes: list[bytes], seconds: float, pause: bool) -> list[float]:
        return self._timer.race([self._load(code) for code in codes], seconds, pause)


def serve(pipe: Connection) -> None:
    station = Station(*pipe.recv())
    pipe.send(True)
    while True:
        method, arguments = pipe.recv()
        try:
            answer = getattr(station, method)(*arguments)
        except InputError as error:
            answer = Failure("invalid", str(error))
        except Exception as error:
            answer = Failure("crash", f"{method}: {type(error).__name__}: {error}")
        pipe.send(answer)


def _die_with_parent() -> None:
    """However the parent ends, it closes our input. A kernel runs without the GIL, so we see it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is routine here
    threading.Thread(target=_die_with_parent, daemon=True).start()
    serve(Connection(int(sys.argv[1])))

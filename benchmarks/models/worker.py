"""The process that holds one contender's model. It imports only what that contender needs."""

import importlib
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

PROGRAM = "from benchmarks.models.worker import serve; serve()"


@dataclass(frozen=True)
class Setup:
    threads: int
    cache: Path  # for our code, and our log


class Worker:
    def __init__(self, peer: str, setup: Setup) -> None:
        os.environ.update(AUTOTUNE_DB=f"{setup.cache}/log.db", AUTOTUNE_CACHE=str(setup.cache))
        self.peer = importlib.import_module(f"benchmarks.models.with_{peer}")
        self.threads = setup.threads

    def load(self, model: str, *arguments: object) -> None:
        """`model` names the peer's function that makes it."""
        self.model = getattr(self.peer, model)(self.threads, *arguments)

    def encode(self, sentences: list) -> list:
        """Each one's vector and seconds."""
        return list(_timed(map(self.model, sentences)))

    def decode(self, prompt: list[int], count: int) -> list:
        """Each new token, and its seconds."""
        return list(_timed(islice(self.model(prompt), count)))

    def compiling_tokens(self, prompt: list[int], count: int) -> tuple[list[int], float]:
        """Which tokens, counted from 1, need new code, and the seconds that those take."""
        import autotune

        numbers, waited, variants = [], 0.0, 0
        with autotune.profile() as profile:
            for number, (_, seconds) in enumerate(_timed(islice(self.model(prompt), count)), 1):
                if len(profile.rows) > variants:
                    numbers.append(number)
                    waited, variants = waited + seconds, len(profile.rows)
        return numbers, waited

    def tune(self, seconds: float, method: str, *arguments: object) -> None:
        import autotune

        with autotune.profile() as profile:
            getattr(self, method)(*arguments)
        profile.tune(total_seconds=seconds)
        sys.stdout.flush()


def _timed(results):
    start = time.perf_counter()
    for result in results:
        yield result, time.perf_counter() - start
        start = time.perf_counter()


def serve() -> None:
    connection = Connection(int(sys.argv[1]))
    worker = Worker(*connection.recv())
    with suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            connection.send(getattr(worker, method)(*arguments))

"""What the two races share."""

import argparse
import os
import random
from collections.abc import Iterable, Mapping
from importlib.metadata import version

from autotune.compiler.target import target_cpu
from benchmarks.models.worker import PROGRAM, Setup
from benchmarks.options import absolute, positive
from benchmarks.paired import Contender


class Model(Contender):
    program = PROGRAM

    def __init__(self, peer: str, setup: Setup, *loaded: object) -> None:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        super().__init__(peer, setup)
        self.ask("load", *loaded)


def parser_for(description: str, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=positive, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0, help="of tuning, for each row")
    parser.add_argument("--rounds", type=positive, default=rounds)
    parser.add_argument("--out", type=absolute, help="a Markdown file for the tables")
    return parser


def raced(
    models: Mapping[str, Model], rounds: int, *request: object
) -> dict[str, list[list[float]]]:
    """For each model and each round, the seconds of each step."""
    times = {name: [] for name in models}
    for _ in range(rounds):
        for name in random.sample(list(models), len(models)):
            times[name].append([seconds for _, seconds in models[name].ask(*request)])
    return times


def machine(*packages: str) -> str:
    return ", ".join([target_cpu().name, *[f"{name} {version(name)}" for name in packages]])


def publish(parts: Iterable[str], options: argparse.Namespace) -> None:
    print(text := "\n\n".join(parts))
    if options.out:
        options.out.write_text(text + "\n", "utf-8")

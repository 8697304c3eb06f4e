"""A sentence encoder against ONNX Runtime and PyTorch: `python -m benchmarks.models.encoder`.

It fails if any vector differs from ONNX Runtime's.
"""

import argparse
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.models import hub, minilm
from benchmarks.models.race import Model, machine, parser_for, publish, raced
from benchmarks.models.worker import Setup
from benchmarks.paired import OURS, speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table

ONNX_NAME = "Xenova/all-MiniLM-L6-v2"
TOLERANCE = 1e-5  # for an element of a unit vector
ONNX, TORCH = "ONNX Runtime", "PyTorch"
SPEEDS = "threads", "contender", "ms a sentence", f"over {ONNX}", f"over {TORCH}", "greatest error"
STARTS = "threads", "contender", "first pass, s", "whole job, s"
NOTES = """{name} on {count} sentences, one at a time at their natural lengths:
{least} to {most} tokens, {mean:.0f} on average. {machine}.

Each contender has a process of its own, which is suspended while another runs. A time is the median
of {rounds} shuffled passes, and a speed the median of their ratios. Errors are against {onnx}.
The whole job runs from the start of a process to the end of its first pass: imports, loading the
weights, tracing, compiling and packing. Downloads and tokenizing are left out."""


def measure(threads: int, sentences: list, options: argparse.Namespace) -> tuple[list, list]:
    """The rows of both tables."""
    weights, starts, vectors = hub.weights_file(minilm.NAME), [], {}
    with scratch_folder() as folder, ExitStack() as stack:

        def started(name: str, peer: str, file: str) -> Model:
            start = time.perf_counter()
            model = stack.enter_context(Model(peer, Setup(threads, folder), "encoder", file))
            vectors[name], seconds = zip(*model.ask("encode", sentences), strict=True)
            starts.append(
                [threads, name, f"{sum(seconds):.2f}", f"{time.perf_counter() - start:.2f}"]
            )
            return model

        models = {ONNX: started(ONNX, "onnxruntime", hub.onnx_file(ONNX_NAME))}
        models[TORCH] = started(TORCH, "torch", weights)
        cold = started("untuned, empty cache", OURS, weights)
        models["untuned"] = started("untuned", OURS, weights)
        if options.seconds:
            cold.ask("tune", options.seconds, "encode", sentences)
            cold.ask("encode", sentences)  # which puts the winners in the cache
            name = f"tuned for {options.seconds:g} s"
            models[name] = started(name, OURS, weights)
        steps = raced(models, options.rounds, "encode", sentences)
    errors = {
        name: np.abs(np.subtract(each, vectors[ONNX])).max() for name, each in vectors.items()
    }
    if wrong := [name for name, error in errors.items() if not error <= TOLERANCE]:
        raise SystemExit(f"{wrong[0]}: a vector is {errors[wrong[0]]:.1e} from {ONNX}'s.")
    times = {
        name: [sum(each) / len(sentences) for each in rounds] for name, rounds in steps.items()
    }
    speeds = [
        [
            threads,
            name,
            f"{median(own) * 1e3:.2f}",
            *[f"{speedup(own, times[peer]):.2f}x" for peer in (ONNX, TORCH)],
            f"{errors[name]:.0e}" if name != ONNX else "-",
        ]
        for name, own in times.items()
    ]
    return speeds, starts


def main() -> None:
    parser = parser_for(__doc__, rounds=9)
    default = Path(__file__).with_name("sentences.txt")
    parser.add_argument("--sentences", type=Path, default=default, help="a file with one a line")
    options = parser.parse_args()
    texts = options.sentences.read_text("utf-8").splitlines()
    sentences = [np.array(each.ids) for each in hub.tokenizer_of(minilm.NAME).encode_batch(texts)]
    lengths, speeds, starts = [*map(len, sentences)], [], []
    for threads in options.threads:
        rows = measure(threads, sentences, options)
        speeds, starts = speeds + rows[0], starts + rows[1]
    notes = NOTES.format(
        name=minilm.NAME,
        count=len(lengths),
        least=min(lengths),
        most=max(lengths),
        mean=np.mean(lengths),
        machine=machine("onnxruntime", "torch"),
        rounds=options.rounds,
        onnx=ONNX,
    )
    publish(["# A sentence encoder", table(SPEEDS, speeds), table(STARTS, starts), notes], options)


if __name__ == "__main__":
    main()

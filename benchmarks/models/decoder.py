"""Greedy decoding against PyTorch: `python -m benchmarks.models.decoder`.

It fails if the tokens in float32 are not NumPy's.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from statistics import median

import numpy as np
from safetensors.numpy import load_file

from autotune.measure.probes import bandwidth
from benchmarks.models import gpt2, hub
from benchmarks.models.race import Model, machine, parser_for, publish, raced
from benchmarks.models.worker import Setup
from benchmarks.options import positive
from benchmarks.paired import OURS, speedup
from benchmarks.scratch import scratch_folder
from benchmarks.tables import table

PROMPT = "The old lighthouse keeper climbed the stairs one last time, and"
WEIGHT_BYTES = {"float32": 4, "float16": 2, "int8": 1 + 4 / gpt2.GROUP}
READS = (1, 0), (4, 0)  # streams that are read and written
COLUMNS = (
    *("threads", "weights", "tokens/s", "PyTorch's", "speed", "GB/s", "of the bandwidth"),
    *("NumPy's tokens", "tokens that compile", "their seconds"),
)
NOTES = """{name}, {tokens} tokens after a prompt of {prompt}, {tuning}. {machine}.

PyTorch's weights are `float32` in every row. Speeds leave out the first token, which reads the
prompt, and are medians of {rounds} shuffled rounds. GB/s counts the weights and the cache that a
token reads, and the bandwidth is that of a plain read of as many bytes. *NumPy's tokens* counts
those before the first that differs from the undecorated function's in `float32`. The last two
columns are of a first run, with an empty code cache. NumPy's text:

> {text}"""


def token_bytes(model: gpt2.Decoder, kind: str, context: float) -> int:
    """What a token reads, with `context` tokens in the cache."""
    matrices = [model.head, *[layer[name][0] for layer in model.layers for name in gpt2.MATRICES]]
    cache = 2 * len(model.layers) * context * model.positions[0].nbytes
    return int(WEIGHT_BYTES[kind] * sum(each.size for each in matrices) + cache)


def rows_for(
    threads: int, prompt: list, wanted: list, reads: dict, options: argparse.Namespace
) -> Iterator[list]:
    file, job = hub.weights_file(gpt2.NAME), (prompt, len(wanted))
    with (
        scratch_folder() as folder,
        Model("torch", setup := Setup(threads, folder), "decoder", file) as peer,
    ):
        if [token for token, _ in peer.ask("decode", *job)] != wanted:
            raise SystemExit("PyTorch's tokens are not NumPy's.")
        for kind in options.weights:
            with Model(OURS, setup, "decoder", file, kind) as ours:
                compiling, waited = ours.ask("compiling_tokens", *job)
                if options.seconds:
                    ours.ask("tune", options.seconds, "decode", *job)
                same = np.cumprod(
                    [a == b for (a, _), b in zip(ours.ask("decode", *job), wanted, strict=True)]
                ).sum()
                if kind == "float32" and same < len(wanted):
                    raise SystemExit(f"Token {same + 1} is not NumPy's.")
                steps = raced({"ours": ours, "peer": peer}, options.rounds, "decode", *job)
            own, theirs = ([np.mean(each[1:]) for each in rounds] for rounds in steps.values())
            flow = reads[kind] / median(own)
            yield [
                threads,
                f"`{kind}`",
                *[f"{1 / median(times):.0f}" for times in (own, theirs)],
                f"{speedup(own, theirs):.2f}x",
                f"{flow / 1e9:.1f}",
                f"{flow / bandwidth(READS, reads[kind], threads):.0%}",
                f"{same} of {len(wanted)}",
                ", ".join(map(str, compiling)),
                f"{waited:.1f}",
            ]


def main() -> None:
    parser = parser_for(__doc__, rounds=3)
    parser.add_argument("--weights", nargs="+", choices=gpt2.TYPES, default=gpt2.TYPES)
    parser.add_argument("--prompt", default=PROMPT)
    parser.add_argument("--tokens", type=positive, default=64)
    options = parser.parse_args()
    tokenizer = hub.tokenizer_of(gpt2.NAME)
    prompt = tokenizer.encode(options.prompt).ids
    model = gpt2.from_tensors(load_file(hub.weights_file(gpt2.NAME)))
    if not prompt or not 2 <= options.tokens <= len(model.positions) - len(prompt):
        parser.error(f"Give a prompt, and 2 tokens or more: {len(model.positions)} at most in all.")
    wanted = list(islice(gpt2.generate(gpt2.step, prompt, model), options.tokens))
    reads = {kind: token_bytes(model, kind, len(prompt) + len(wanted) / 2) for kind in gpt2.TYPES}
    del model
    rows = [row for n in options.threads for row in rows_for(n, prompt, wanted, reads, options)]
    notes = NOTES.format(
        name=gpt2.NAME,
        tokens=len(wanted),
        prompt=len(prompt),
        tuning=f"tuned for {options.seconds:g} s a row" if options.seconds else "untuned",
        machine=machine("torch"),
        rounds=options.rounds,
        text=" ".join(tokenizer.decode(prompt + wanted).split()),
    )
    publish(["# Greedy decoding", table(COLUMNS, rows), notes], options)


if __name__ == "__main__":
    main()

"""Greedy decoding against PyTorch: `python -m benchmarks.models.decoder`.

It fails if the tokens in float32 are not NumPy's.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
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
those before the first that differs from the undecorated function's with those weights. The last
two columns are of a first run, with an empty code cache. NumPy's texts:"""


def token_bytes(model: gpt2.Decoder, kind: str, context: float) -> int:
    """What a token reads, with `context` tokens in the cache."""
    matrices = [model.head, *[layer[name][0] for layer in model.layers for name in gpt2.MATRICES]]
    cache = 2 * len(model.layers) * context * model.positions[0].nbytes
    return int(WEIGHT_BYTES[kind] * sum(each.size for each in matrices) + cache)


def numpys_tokens(tensors: dict, kind: str, prompt: list[int], count: int) -> list[int]:
    """The undecorated function's, with weights that are rounded to `kind` and widened just once."""
    model = gpt2.from_tensors(tensors, kind)
    for layer in model.layers:
        layer |= {name: (gpt2.widened(layer[name][0]), layer[name][1]) for name in gpt2.MATRICES}
    model = replace(model, head=gpt2.widened(model.head))
    return list(islice(gpt2.generate(gpt2.step, prompt, model), count))


def agreement(model: Model, prompt: list[int], wanted: list[int]) -> int:
    """How many tokens come before the first that differs."""
    tokens = [token for token, _ in model.ask("decode", prompt, len(wanted))]
    return int(np.cumprod(np.equal(tokens, wanted)).sum())


def rows_for(
    threads: int, prompt: list, cases: dict, options: argparse.Namespace
) -> Iterator[list]:
    """`cases` has NumPy's tokens and a token's bytes, for each type of weights."""
    file, job = hub.weights_file(gpt2.NAME), (prompt, options.tokens)
    with (
        scratch_folder() as folder,
        Model("torch", setup := Setup(threads, folder), "decoder", file) as peer,
    ):
        if agreement(peer, prompt, cases["float32"][0]) < options.tokens:
            raise SystemExit("PyTorch's tokens are not NumPy's.")
        for kind in options.weights:
            wanted, size = cases[kind]
            with Model(OURS, setup, "decoder", file, kind) as ours:
                compiling, waited = ours.ask("compiling_tokens", *job)
                if options.seconds:
                    ours.ask("tune", options.seconds, "decode", *job)
                if (same := agreement(ours, prompt, wanted)) < len(wanted) and kind == "float32":
                    raise SystemExit(f"Token {same + 1} is not NumPy's.")
                steps = raced({"ours": ours, "peer": peer}, options.rounds, "decode", *job)
            own, theirs = ([np.mean(each[1:]) for each in rounds] for rounds in steps.values())
            flow = size / median(own)
            yield [
                threads,
                f"`{kind}`",
                *[f"{1 / median(times):.0f}" for times in (own, theirs)],
                f"{speedup(own, theirs):.2f}x",
                f"{flow / 1e9:.1f}",
                f"{flow / bandwidth(READS, size, threads):.0%}",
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
    tokenizer, count = hub.tokenizer_of(gpt2.NAME), options.tokens
    prompt, tensors = tokenizer.encode(options.prompt).ids, load_file(hub.weights_file(gpt2.NAME))
    model = gpt2.from_tensors(tensors)
    if not prompt or not 2 <= count <= len(model.positions) - len(prompt):
        parser.error(f"Give a prompt, and 2 tokens or more: {len(model.positions)} at most in all.")
    cases = {
        kind: (
            numpys_tokens(tensors, kind, prompt, count),
            token_bytes(model, kind, len(prompt) + count / 2),
        )
        for kind in dict.fromkeys(["float32", *options.weights])
    }
    del model, tensors
    rows = [row for n in options.threads for row in rows_for(n, prompt, cases, options)]
    notes = NOTES.format(
        name=gpt2.NAME,
        tokens=count,
        prompt=len(prompt),
        tuning=f"tuned for {options.seconds:g} s a row" if options.seconds else "untuned",
        machine=machine("torch"),
        rounds=options.rounds,
    )
    texts = [
        f"> `{kind}`: {' '.join(tokenizer.decode(prompt + tokens).split())}"
        for kind, (tokens, _) in cases.items()
    ]
    publish(["# Greedy decoding", table(COLUMNS, rows), notes, *texts], options)


if __name__ == "__main__":
    main()

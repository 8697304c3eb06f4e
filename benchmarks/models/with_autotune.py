"""The NumPy models as they are, with constant weights and one decorator."""

from functools import partial

from safetensors.numpy import load_file

import autotune
from benchmarks.models import gpt2, minilm


def encoder(threads, file):
    model = autotune.constant(minilm.from_tensors(load_file(file)))
    encode = autotune.fuse(minilm.encode, threads=threads, dynamic=True)
    return lambda ids: encode(ids, model)


def decoder(threads, file, kind):
    model = autotune.constant(gpt2.from_tensors(load_file(file), kind))
    step = autotune.fuse(gpt2.step, threads=threads, dynamic=["ids", "start"])
    return partial(gpt2.generate, step, model=model)

"""Greedy decoding of GPT-2 in plain NumPy, with weights of three types."""

import math
from dataclasses import dataclass

import numpy as np

from benchmarks.models.layers import attention, layer_norm

NAME = "distilbert/distilgpt2"
HEAD_WIDTH = 64
EPSILON = 1e-5
GROUP = 64  # int8 weights that share a scale
TYPES = ("float32", "float16", "int8")
MATRICES = {"qkv": "attn.c_attn", "mix": "attn.c_proj", "up": "mlp.c_fc", "down": "mlp.c_proj"}
NORMS = {"first_norm": "ln_1", "second_norm": "ln_2"}


@dataclass(frozen=True)
class Quantized:
    """A matrix in which each run of GROUP terms of a column has a scale."""

    codes: np.ndarray  # int8[groups, GROUP, columns]
    scales: np.ndarray  # float32[groups, 1, columns]


@dataclass(frozen=True)
class Decoder:
    words: np.ndarray
    positions: np.ndarray
    layers: list  # of dicts, with a weight and a bias for each of MATRICES and NORMS
    norm: tuple
    head: np.ndarray | Quantized


def stored_as(matrix, kind):
    if kind != "int8":
        return matrix if kind == "float32" else matrix.astype(kind)
    groups = matrix.reshape(-1, GROUP, matrix.shape[1])
    scales = np.abs(groups).max(1, keepdims=True).clip(1e-30) / 127
    return Quantized(np.rint(groups / scales).astype(np.int8), scales)


def widened(matrix):
    if isinstance(matrix, Quantized):
        return (matrix.codes * matrix.scales).reshape(-1, matrix.codes.shape[2])
    return matrix.astype(np.float32, copy=False)


def from_tensors(tensors, kind="float32"):
    """`tensors` has the checkpoint's names, and `kind` is the type of the products' weights."""

    def pair(name, kind="float32"):
        weight, bias = (tensors[f"transformer.{name}.{each}"] for each in ("weight", "bias"))
        return stored_as(weight, kind), bias

    layers = [
        {key: pair(f"h.{n}.{place}", kind) for key, place in MATRICES.items()}
        | {key: pair(f"h.{n}.{place}") for key, place in NORMS.items()}
        for n in range(sum(name.endswith("ln_1.bias") for name in tensors))
    ]
    words, positions = tensors["transformer.wte.weight"], tensors["transformer.wpe.weight"]
    return Decoder(words, positions, layers, pair("ln_f"), stored_as(words.T, kind))


def empty_cache(model):
    """The keys and the values of each layer, with room for the longest text."""
    tokens, width = model.positions.shape
    shape = tokens, width // HEAD_WIDTH, HEAD_WIDTH
    return [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in model.layers]


def linear(x, weight, bias):
    return x @ widened(weight) + bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def step(ids, start, cache, model):
    """The scores of the token after `ids`, which follow the `start` tokens in the cache."""
    end = start + len(ids)
    mask = np.arange(end) <= np.arange(start, end)[:, None]
    x = model.words[ids] + model.positions[start:end]
    for layer, (keys, values) in zip(model.layers, cache, strict=True):
        qkv = linear(layer_norm(x, *layer["first_norm"], EPSILON), *layer["qkv"])
        queries, keys[start:end], values[start:end] = (
            each.reshape(len(ids), -1, HEAD_WIDTH) for each in np.split(qkv, 3, axis=1)
        )
        x = x + linear(attention(queries, keys[:end], values[:end], mask), *layer["mix"])
        hidden = gelu(linear(layer_norm(x, *layer["second_norm"], EPSILON), *layer["up"]))
        x = x + linear(hidden, *layer["down"])
    return layer_norm(x[-1], *model.norm, EPSILON) @ widened(model.head)


def generate(step, prompt, model):
    """Yields the likeliest next token, until the cache is full."""
    cache, ids, start = empty_cache(model), np.asarray(prompt), 0
    while start + len(ids) <= len(model.positions):
        token = int(step(ids, start, cache, model).argmax())
        yield token
        ids, start = np.array([token]), start + len(ids)

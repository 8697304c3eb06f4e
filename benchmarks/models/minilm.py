"""A BERT sentence encoder, from token ids to a unit vector, in plain NumPy."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import erf

from benchmarks.models.layers import attention, layer_norm

NAME = "sentence-transformers/all-MiniLM-L6-v2"
HEAD_WIDTH = 32
EPSILON = 1e-12
PLACES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "first_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "second_norm": "output.LayerNorm",
}


@dataclass(frozen=True)
class Encoder:
    words: np.ndarray
    positions: np.ndarray
    segments: np.ndarray
    norm: tuple
    layers: list  # of dicts, with a weight and a bias for each of PLACES


def from_tensors(tensors):
    """`tensors` has the checkpoint's names."""

    def pair(name):
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    count = sum(name.endswith("query.bias") for name in tensors)
    return Encoder(
        tensors["embeddings.word_embeddings.weight"],
        tensors["embeddings.position_embeddings.weight"],
        tensors["embeddings.token_type_embeddings.weight"],
        pair("embeddings.LayerNorm"),
        [
            {key: pair(f"encoder.layer.{n}.{place}") for key, place in PLACES.items()}
            for n in range(count)
        ],
    )


def linear(x, weight, bias):
    return x @ weight.T + bias


def gelu(x):
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def encode(ids, model):
    x = model.words[ids] + model.positions[: len(ids)] + model.segments[0]
    x = layer_norm(x, *model.norm, EPSILON)
    for layer in model.layers:
        queries, keys, values = (
            linear(x, *layer[name]).reshape(len(ids), -1, HEAD_WIDTH)
            for name in ("query", "key", "value")
        )
        x = x + linear(attention(queries, keys, values), *layer["mix"])
        x = layer_norm(x, *layer["first_norm"], EPSILON)
        x = x + linear(gelu(linear(x, *layer["up"])), *layer["down"])
        x = layer_norm(x, *layer["second_norm"], EPSILON)
    mean = x.mean(0)
    return mean / np.linalg.norm(mean)

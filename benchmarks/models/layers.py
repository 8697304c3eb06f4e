"""What the two transformers share."""

import math

import numpy as np


def layer_norm(x, gain, bias, epsilon):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + epsilon) * gain + bias


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attention(queries, keys, values, mask=None):
    """Each is [tokens, heads, width]. The result has a token's heads side by side."""
    scores = queries.transpose(1, 0, 2) @ keys.transpose(1, 2, 0) / math.sqrt(keys.shape[2])
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    mixed = softmax(scores) @ values.transpose(1, 0, 2)
    return mixed.transpose(1, 0, 2).reshape(len(queries), -1)

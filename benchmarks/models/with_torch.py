"""Both models in eager PyTorch, with its own operators for layers and attention."""

from functools import partial

import torch
from safetensors.torch import load_file
from torch.nn import functional

from benchmarks.models import gpt2, minilm


def encoder(threads, file):
    torch.set_num_threads(threads)
    return partial(encode, model=minilm.from_tensors(load_file(file)))


def decoder(threads, file):
    torch.set_num_threads(threads)
    return partial(generate, model=gpt2.from_tensors(load_file(file)))


def norm(x, pair, epsilon):
    return functional.layer_norm(x, x.shape[-1:], *pair, epsilon)


def heads(x, width):
    """With a batch axis, which the fused attention needs."""
    return x.view(1, len(x), -1, width).transpose(1, 2)


def attention(queries, keys, values, is_causal=False):
    mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal)
    return mixed[0].transpose(0, 1).flatten(1)


@torch.inference_mode()
def encode(ids, model):
    x = model.words[torch.from_numpy(ids)] + model.positions[: len(ids)] + model.segments[0]
    x = norm(x, model.norm, minilm.EPSILON)
    for layer in model.layers:
        qkv = [functional.linear(x, *layer[name]) for name in ("query", "key", "value")]
        mixed = attention(*[heads(each, minilm.HEAD_WIDTH) for each in qkv])
        x = norm(x + functional.linear(mixed, *layer["mix"]), layer["first_norm"], minilm.EPSILON)
        hidden = functional.gelu(functional.linear(x, *layer["up"]))
        x = x + functional.linear(hidden, *layer["down"])
        x = norm(x, layer["second_norm"], minilm.EPSILON)
    return functional.normalize(x.mean(0), dim=0).numpy()


def linear(x, weight, bias):
    return torch.addmm(bias, x, weight)


@torch.inference_mode()
def generate(prompt, model):
    cache = [
        [heads(torch.empty_like(model.positions), gpt2.HEAD_WIDTH).contiguous() for _ in "kv"]
        for _ in model.layers
    ]
    ids, start = torch.tensor(prompt), 0
    while (end := start + len(ids)) <= len(model.positions):
        x = model.words[ids] + model.positions[start:end]
        for layer, (keys, values) in zip(model.layers, cache, strict=True):
            qkv = linear(norm(x, layer["first_norm"], gpt2.EPSILON), *layer["qkv"])
            queries, keys[:, :, start:end], values[:, :, start:end] = (
                heads(each, gpt2.HEAD_WIDTH) for each in qkv.chunk(3, 1)
            )
            mixed = attention(queries, keys[:, :, :end], values[:, :, :end], is_causal=not start)
            x = x + linear(mixed, *layer["mix"])
            hidden = linear(norm(x, layer["second_norm"], gpt2.EPSILON), *layer["up"])
            x = x + linear(functional.gelu(hidden, approximate="tanh"), *layer["down"])
        ids, start = (norm(x[-1:], model.norm, gpt2.EPSILON) @ model.head).argmax(1), end
        yield int(ids)

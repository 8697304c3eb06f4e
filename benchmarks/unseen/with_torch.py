"""PyTorch's versions, which run eagerly and under `torch.compile`."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(2)


def rope_by_complex(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.unflatten(2, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)[:, None]).flatten(2)


def mttkrp(x: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """multiplies the two factors first, and leaves the rest to BLAS"""
    return x.flatten(1) @ (b[:, None] * c).flatten(0, 1)


def density(x: Tensor, at: Tensor) -> Tensor:
    return torch.exp(-0.5 * (at[:, None] - x) ** 2).sum(1) / (len(x) * math.sqrt(2 * math.pi))


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a.minimum(b).maximum(a.maximum(b).minimum(c))


def median(x: Tensor) -> Tensor:
    p, q, r = x[:-2], x[1:-1], x[2:]
    low, mid, high = p.minimum(q).minimum(r), _middle(p, q, r), p.maximum(q).maximum(r)
    a = low[:, :-2].maximum(low[:, 1:-1]).maximum(low[:, 2:])
    c = high[:, :-2].minimum(high[:, 1:-1]).minimum(high[:, 2:])
    return _middle(a, _middle(mid[:, :-2], mid[:, 1:-1], mid[:, 2:]), c)


def block_dct(x: Tensor, d: Tensor) -> Tensor:
    return ((d @ x.view(-1, 8, x.shape[1])).view(-1, 8) @ d.T).view(x.shape)


def divergence(a: Tensor, b: Tensor) -> Tensor:
    logs = b.log_softmax(1), a.log_softmax(1)
    return functional.kl_div(*logs, reduction="batchmean", log_target=True)

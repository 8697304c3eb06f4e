"""PyTorch's versions, which run eagerly and under `torch.compile`."""

import torch
from torch import Tensor
from torch.nn import functional


def _box(x: Tensor) -> Tensor:
    rows = x[:-2] + x[1:-1] + x[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def harris(x: Tensor) -> Tensor:
    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    gx = across[:-2] + 2 * across[1:-1] + across[2:]
    gy = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = _box(gx * gx), _box(gy * gy), _box(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def diffusion(x: Tensor) -> Tensor:
    u = x.clone()
    for _ in range(10):  # 2 * T
        ends = u[:-2] + u[2:]
        sides = ends[:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = 0.5 * u[1:-1, 1:-1] + 0.1 * sides + 0.025 * (ends[:, :-2] + ends[:, 2:])
    return u


def correlation(x: Tensor) -> Tensor:
    centred = x - x.mean(0)
    products = centred.T @ centred
    norms = products.diagonal().sqrt()
    return products / (norms[:, None] * norms)


def gated_norm(x: Tensor, z: Tensor, w: Tensor) -> Tensor:
    """may multiply by a reciprocal where the formula divides"""
    return functional.rms_norm(x * functional.silu(z), w.shape, w, 1e-6)


def bilinear(a: Tensor, w: Tensor, c: Tensor) -> Tensor:
    """takes one factor out of the inner sum"""
    return ((c @ w.flatten(0, 1).T).view(len(c), *w.shape[:2]) * a[:, None]).sum(2)


def bilinear_by_library(a: Tensor, w: Tensor, c: Tensor) -> Tensor:
    """takes one factor out of the inner sum"""
    return functional.bilinear(a, c, w)


def residual(x: Tensor, f: Tensor, bias: Tensor, shortcut: Tensor) -> Tensor:
    sums = functional.conv2d(x[None].permute(0, 3, 1, 2), f.permute(3, 2, 0, 1), bias, padding=1)
    return torch.relu_(sums[0].permute(1, 2, 0) + shortcut).contiguous()

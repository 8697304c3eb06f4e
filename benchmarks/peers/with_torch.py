"""PyTorch: eager, through oneDNN, and under `torch.compile`.

A function takes the inputs and returns the result. If it has an `out` parameter, eager calls
pass the preallocated output. The function with a kernel's plain name is also compiled.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import Call, Job, Version, functions

Out = Tensor | None


def versions(job: Job) -> Iterator[Version]:
    torch.set_grad_enabled(False)
    torch.set_num_threads(job.setup.threads)
    for name, function in functions("torch", job.case).items():
        column = "oneDNN" if name.endswith("_by_onednn") else "PyTorch"
        yield Version(column, name, partial(_eager, job, function), function.__doc__)
        if name == job.case.operation:
            build = partial(_compiled, job, function)
            yield Version("torch.compile", name, build, function.__doc__)


def _eager(job: Job, function: Callable[..., Tensor]) -> Call:
    call = partial(function, *map(torch.from_numpy, job.inputs))
    if "out" in inspect.signature(function).parameters:
        return partial(call, out=torch.from_numpy(job.outputs[0]))
    return call


def _compiled(job: Job, function: Callable[..., Tensor]) -> Call:
    torch.compiler.reset()  # or a call would first test the guards of earlier sizes
    options = {"cpp.threads": job.setup.threads, "size_asserts": False}
    compiled = torch.compile(function, dynamic=False, fullgraph=True, options=options)
    return partial(compiled, *map(torch.from_numpy, job.inputs))


def gemm(a: Tensor, b: Tensor, out: Out = None) -> Tensor:
    return torch.matmul(a, b, out=out)


gemm_f64 = bmm = gemv = gemm


def gemm_by_onednn(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(a, b.T, None, "none", [], "")


def gemm_int8(a: Tensor, b: Tensor, out: Out = None) -> Tensor:
    return torch._int_mm(a, b, out=out)


def dense_relu(x: Tensor, w: Tensor, bias: Tensor, out: Out = None) -> Tensor:
    return torch.addmm(bias, x, w, out=out).relu_()


def dense_relu_by_onednn(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, w.T, bias, "relu", [], "")


def conv_nhwc(image: Tensor, f: Tensor) -> Tensor:
    result = functional.conv2d(image.permute(0, 3, 1, 2), f.permute(3, 2, 0, 1), padding=1)
    return result.permute(0, 2, 3, 1).contiguous()


def conv_nchw(image: Tensor, f: Tensor) -> Tensor:
    return functional.conv2d(image, f, padding=1)


def depthwise(image: Tensor, f: Tensor) -> Tensor:
    filters = f.permute(2, 0, 1).unsqueeze(1)
    result = functional.conv2d(image.permute(0, 3, 1, 2), filters, padding=1, groups=len(filters))
    return result.permute(0, 2, 3, 1).contiguous()


def softmax(x: Tensor, out: Out = None) -> Tensor:
    """may multiply by a reciprocal where the formula divides"""
    return torch.softmax(x, 1) if out is None else torch._softmax(x, 1, False, out=out)


def layernorm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain, bias)


def gelu(x: Tensor, out: Out = None) -> Tensor:
    if out is None:
        return functional.gelu(x, approximate="tanh")
    return functional.gelu(x, approximate="tanh", out=out)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """may multiply by a reciprocal where the formula divides"""
    return functional.scaled_dot_product_attention(q[None], k[None], v[None])[0].contiguous()


def blur(image: Tensor, out: Out = None) -> Tensor:
    row = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    return torch.div(row[:-2] + row[1:-1] + row[2:], 3, out=out)


def jacobi(u: Tensor, out: Out = None) -> Tensor:
    along_z = u[1:-1, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1]
    along_y = along_z + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return torch.div(along_y + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:], 7, out=out)


def broadcast_add(a: Tensor, b: Tensor, out: Out = None) -> Tensor:
    return torch.add(a, b, out=out)


def transpose(x: Tensor, out: Out = None) -> Tensor:
    return x.T.contiguous() if out is None else out.copy_(x.T)


def total(x: Tensor) -> Tensor:
    return x.sum()


def distances(p: Tensor, q: Tensor, out: Out = None) -> Tensor:
    return torch.sum((p[:, None] - q).square_(), 2, out=out)


def minplus(a: Tensor, b: Tensor, out: Out = None) -> Tensor:
    return torch.amin(a[:, :, None] + b, 1, out=out)

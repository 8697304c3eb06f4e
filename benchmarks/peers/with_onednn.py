"""oneDNN's convolution through PyTorch, whose filter is in PyTorch's own order beforehand."""

from collections.abc import Iterator

import torch
from torch.nn import functional

from benchmarks.peers import Job, Version


def versions(job: Job) -> Iterator[Version]:
    torch.set_grad_enabled(False)
    torch.set_num_threads(job.setup.threads)
    image, weights = map(torch.from_numpy, job.inputs)
    order = (0, 1, 2, 3)
    if job.case.operation == "conv_nhwc":
        image, order = image.permute(0, 3, 1, 2), (0, 2, 3, 1)
        weights = weights.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    if not torch.backends.mkldnn.is_available():
        raise SystemExit("This build of PyTorch has no oneDNN.")

    def by_onednn() -> torch.Tensor:
        return torch.mkldnn_convolution(image, weights, None, (1, 1), (1, 1), (1, 1), 1).permute(
            order
        )

    def by_conv2d() -> torch.Tensor:
        """For small images, PyTorch prefers code of its own."""
        return functional.conv2d(image, weights, padding=1).permute(order)

    yield Version("oneDNN", "mkldnn_convolution", lambda: by_onednn)
    yield Version("oneDNN", "conv2d", lambda: by_conv2d)

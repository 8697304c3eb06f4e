"""This project, called as a user calls it."""

from collections.abc import Iterator
from functools import partial

import autotune
from benchmarks.peers import Job, Version


def versions(job: Job) -> Iterator[Version]:
    kernel = autotune.load(job.case.file, db=job.setup.db, threads=job.setup.threads)
    inputs = [array if array.ndim else array[()] for array in job.inputs]
    call = partial(kernel, *inputs)
    if all(array.ndim for array in job.outputs):  # a scalar can only be returned
        call = partial(call, out=tuple(job.outputs) if len(job.outputs) > 1 else job.outputs[0])
    plan = kernel.plan(*inputs)
    yield Version("autotune", plan.origin, lambda: call, schedule=plan.schedule)

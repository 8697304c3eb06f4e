"""This project, called as a user calls it."""

from collections.abc import Iterator
from functools import partial

import autotune
from benchmarks.peers import Job, Version


def versions(job: Job) -> Iterator[Version]:
    setup = job.setup
    options = {"fastmath": True} if setup.fastmath else {}  # a release may not know it
    kernel = autotune.load(job.case.file, db=setup.db, threads=setup.threads, **options)
    inputs = [array if array.ndim else array[()] for array in job.inputs]
    call = partial(kernel, *inputs)
    if all(array.ndim for array in job.outputs):  # a scalar can only be returned
        call = partial(call, out=tuple(job.outputs) if len(job.outputs) > 1 else job.outputs[0])
    plan = kernel.plan(*inputs)
    name = f"{plan.origin}, fastmath" if setup.fastmath else plan.origin
    yield Version("autotune", name, lambda: call, schedule=plan.schedule)

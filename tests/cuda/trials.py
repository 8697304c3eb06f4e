"""Schedules for a GPU, and the three ways to try one: simulated, assembled and run."""

import os
import shutil
import subprocess
from contextlib import suppress
from functools import cached_property
from math import prod

import numpy as np
import pytest

from autotune.compiler.cuda.pipeline import lower_schedule
from autotune.compiler.listings import Listings
from autotune.measure.cases import make_cases
from autotune.measure.gpu_runner import GpuRunner
from autotune.measure.outcome import Failure
from space.errors import ScheduleError
from space.gpu import Gpu
from space.ir.expr import loads
from space.lower.gpu.placement import place_on_gpu
from space.rules.spaces import default_schedule
from tests.cuda.simulator import simulate

SM_80 = Gpu.of("sm_80", multiprocessors=4)  # so few that small sizes fill it
PTXAS = shutil.which("ptxas")
FACTORS = [1, 2, 2, 3, 4, 4, 5, 8, 8, 16, 32, 64]


class Trial:
    """Each way asserts that all is well. PTX for sm_80 runs on later GPUs too."""

    def __init__(self, workload, schedule=None, gpu=SM_80):
        self.workload, self.gpu = workload, gpu
        self.schedule = default_schedule(workload, gpu) if schedule is None else schedule
        self.listings = Listings(workload, self.schedule, gpu)

    @cached_property
    def case(self):
        return make_cases(self.workload)[-1]

    @property
    def ptx(self):
        return self.listings.text("asm")

    def simulate(self, function=None):
        program, inputs = self.workload.program, self.case.inputs
        tensors = [program.tensors[name] for name in program.arguments]
        arrays = {t.name: np.full(t.shape, inputs.get(t.name, 99), t.type) for t in tensors}
        simulate(function or self.listings.functions[-1], list(arrays.values()))
        for name, expected in self.case.expected.items():
            assert expected.mismatch(arrays[name]) is None, self.schedule

    def assemble(self):
        """Returns what ptxas says of the code's registers and memory."""
        if not PTXAS:
            pytest.skip("needs ptxas")
        command = [PTXAS, "-v", f"-arch={self.gpu.name}", "-o", os.devnull, "-"]
        done = subprocess.run(command, input=self.ptx, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def launch(self):
        """Under a search's check, which also sees a stray write."""
        outcome = GpuRunner(self.workload, self.gpu, [self.case]).check(self.ptx.encode())
        assert not isinstance(outcome, Failure), f"{outcome}\n{self.schedule}"


def random_schedule(workload, rng):
    """Random steps, most of which no rule would write. Those that are refused are dropped."""
    lines, nest = [], place_on_gpu(workload, "")[0]
    for number in range(rng.choice([6, 12, 24]) if nest.plans else 0):
        proposed = [*lines, *_proposal(nest, rng, number)]
        with suppress(ScheduleError):
            tried, stages = place_on_gpu(workload, "\n".join(proposed))
            lower_schedule(workload, "\n".join(proposed), SM_80)
            if all(map(_is_affordable, stages)):
                lines, nest = proposed, tried
    return "\n".join(lines)


def _is_affordable(stage):
    unrolled = prod(loop.extent for loop in stage.path if loop.kind == "unrolled")
    return unrolled <= 16 and prod(loop.extent for loop in stage.path) <= 1 << 17


def _proposal(nest, rng, n):
    plan = rng.choice(nest.plans)
    name, anywhere = plan.stage.name, [loop for each in nest.plans for loop in each.order]
    if not plan.order:
        return [f"compute_at({name}, at={rng.choice(anywhere or [None])})"]
    loop, factor = rng.choice(plan.order), rng.choice(FACTORS)
    tensor = rng.choice([load.tensor for load in loads(plan.stage.body)] or list(nest.tensors))
    bound = {k: [a for a in plan.order if plan.kinds.get(a) == k] for k in ("block", "thread")}
    rest = [a for a in plan.order if a not in (loop, *bound["block"], *bound["thread"])]
    rng.shuffle(rest)

    def order(blocks, threads, others):
        loops = [*bound["block"], *blocks, *threads, *bound["thread"], *others, *rest]
        return f"reorder({', '.join(loops)})"

    split, outer, inner = f"o{n}_, i{n}_ = split({loop}, {factor})", f"o{n}_", f"i{n}_"
    options = {
        (split,): 2,
        (order([], [], [loop]),): 2,
        (split, order([outer], [], [inner]), f"bind(block={outer})"): 3,
        (split, order([], [inner], [outer]), f"bind(thread={inner})"): 5,
        (order([], [loop], []), f"bind(thread={loop})"): 2,
        (f"f{n}_ = fuse({loop}, {rng.choice(plan.order)})",): 1,
        (split, f"vectorize({inner})"): 2,
        (f"unroll({loop})",): 1,
        (f"inline({name})",): 1,
        (f"compute_at({name}, at={rng.choice(anywhere)})",): 5,
        (f"cache_write({name}, at={rng.choice([None, loop])}, resume={n % 3 > 0})",): 1,
        (f"cache_read({tensor}, at={rng.choice([None, loop, loop])}, packed={n % 4 > 0})",): 2,
        (f"cache_read({tensor}, at={loop})", f"prefetch({tensor}, at={loop})"): 2,
        (f"p{n}_ = rfactor({loop})",): 1,
    }
    return rng.choices(list(options), list(options.values()))[0]

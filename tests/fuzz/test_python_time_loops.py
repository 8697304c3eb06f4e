"""Random Python time loops that hand their arrays on, against their undecorated selves."""

import linecache
import random
from unittest.mock import patch

from autotune.python import regions as kernels
from space.frontend.programs import regions
from tests.fuzz.test_random_kernels import fuzz
from tests.programs.differential import agrees, compiled, integers


@fuzz(examples=3)
def test_time_loops_compute_what_python_does(example):
    check_python_time_loop(example)


def check_python_time_loop(example):
    rng = random.Random(example)
    source, file, namespace = random_source(rng), f"<time loop {example}>", {}
    print(source)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    whole, arrays = compiled(namespace["run"]), [integers(99, 30, seed=n) for n in range(3)]
    with (
        patch.multiple(regions, LEAST_WORK=10, STEPS_A_CALL=12),
        patch.object(kernels, "tiles_win", lambda *_: True),
    ):
        for steps in (rng.randint(0, 3), rng.randint(4, 17)):
            agrees(namespace["run"], steps, *arrays, whole=whole)
        agrees(namespace["run"], steps, arrays[0], *arrays[:2], whole=whole)


def random_source(rng):
    names, step = ["a", "b", "c"], []
    for _ in range(rng.randint(1, 2)):
        one, other, third = (rng.choice(names) for _ in range(3))
        value = f"{other}[:-2] + 3 * {other}[2:] - {third}[1:-1] + {rng.choice('1tk')}"
        if rng.random() < 0.4:
            made = rng.choice([f"{other}.copy()", f"np.zeros_like({other})"])
            step += [f"new = {made}", f"new[1:-1] = {value}"]
            step.append(rng.choice([f"{one} = new", f"{third}, {one} = {one}, new"]))
        else:
            step.append(f"{one}[1:-1] {rng.choice(['=', '=', '+='])} {value}")
        step += rng.choices([[], [f"{one}[0] = t"], ["k += 2"], ["last = b"]], [5, 1, 1, 1])[0]
    turned = rng.sample(names, rng.choice([2, 3]))
    if rng.random() < 0.7:
        step.append(f"{', '.join(turned)} = {', '.join(rng.sample(turned, len(turned)))}")
    loop = [f"for t in range({rng.choice(['n', '1, n'])}):", *[f"    {line}" for line in step]]
    if rng.random() < 0.2:
        loop = ["for again in range(2):", *[f"    {line}" for line in loop], "    c = c + a"]
    body = ["k, last = 0, a", *loop, "a[0] += 1", "return a, b, c, k, last"]
    return "\n    ".join(["import numpy as np\ndef run(n, a, b, c):", *body]) + "\n"

"""The decorators' random functions, with half floats in place of float32.

NumPy rounds after each operation, and a kernel need not. So an example is kept only if nothing that
it computes is rounded: every float on the way has to have the value that it has in float32.
"""

import random
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import autotune
from tests import random_calls
from tests.halves import HALVES
from tests.random_calls import FAILURES, UNFIT, check, quietly, run
from tests.random_loops import random_loops
from tests.random_numpy import random_numpy
from tests.random_programs import random_program

KINDS = [(random_numpy, "fuse")] * 2 + [(random_loops, "kernel"), (random_program, "kernel")]


def check_halves(seed):
    rng = random.Random(f"halves {seed}")
    (draw, decorator), half = rng.choice(KINDS), rng.choice(HALVES)
    while True:
        wide = draw(rng.getrandbits(32))
        calls = tuple(call.replace("'float32')", f"'{half}')") for call in wide.calls)
        narrow = replace(wide, calls=calls, has_small_regions=rng.random() < 0.4)
        if wide.is_on_grid and not wide.is_rounded and calls != wide.calls:
            values = _values(wide)
            if values and values == _values(narrow):
                return check(narrow, getattr(autotune, decorator))


def _values(example):
    """All that its calls compute and leave in their arguments, or None if one of them fails."""
    seen = []

    def note(value):
        for each in random_calls._leaves(value):
            if isinstance(each, float | np.generic | np.ndarray):
                seen.append((np.asarray(each).astype(complex) + 0).tobytes())
        return value

    with quietly(), patch.object(random_calls, "_fit", note):
        names = run(example.source, is_watched=True)
        try:
            for call in example.calls:
                note((names["f"](*run(call, names)["arguments"]), names["arguments"]))
        except (*UNFIT, *FAILURES):
            return None
    return seen

import re

import numpy as np
from numpy.testing import assert_array_equal

from autotune.compiler.compile import listing
from autotune.compiler.llvm.module import MOST_ON_STACK
from autotune.compiler.target import host_cpu
from tests.kernels import formula, run


def test_many_small_buffers_do_not_add_up_to_a_threads_whole_stack():
    lines = [f"T{n}[i] = X[i] + {n}" for n in range(40)]
    total = " + ".join(f"T{n}[i]" for n in range(40))
    compute = "\n".join([*lines, f"Y[i] = {total}"])
    workload = formula(compute, {"X": "int32[N]"}, {"Y": "int32[N]"}, N=900)
    sizes = re.findall(r"alloca \[(\d+) x i8\]", listing(workload, "", host_cpu(), "llvm"))
    assert MOST_ON_STACK / 2 < sum(map(int, sizes)) <= MOST_ON_STACK
    x = np.arange(900, dtype=np.int32)
    assert_array_equal(run(workload, "", x), 40 * x + sum(range(40)))

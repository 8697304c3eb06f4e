import numpy as np

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import ranged
from space.ir.program import Workload

COMPUTE = """
C[i, j] = C[i, j] + W[j] if i + j == T else C[i, j]
Y[i] = sum(C[i, k] * W[k] for k in range(N))
"""
SCHEDULE = """
Y_io, Y_ii = split(Y.i, 4)
ko, ki = split(k, 32)
reorder(Y_io, ko, Y_ii, ki)
cache_write(Y, at=Y_io)
vectorize(ki)
unroll(Y_ii)
compute_with(C, at=Y_io)
jo, ji = split(j, 64)
reorder(C.i, jo, ji)
vectorize(ji)
"""


def test_a_cut_that_ranges_cannot_remember_is_made_once():
    cache, cpu = {"C": "float32[M, N]"}, target_cpu()
    definition = Definition.parse(COMPUTE, cache | {"W": "float32[N]"}, cache | {"Y": "float32[M]"})
    sizes, strides = {"M": 3, "N": 70, "T": 11}, {"C": (70, 1), "W": (1,), "Y": (1,)}
    exact = Workload(definition.program(sizes), sizes, strides, 1)
    workload = ranged(definition, exact, {"M": (1, 12), "N": (35, 79), "T": (5, 20)}, cpu)
    arrays = {"C": np.zeros((3, 70), "f"), "W": np.arange(70, dtype="f"), "Y": np.zeros(3, "f")}
    code = load_object(compile_object(workload, SCHEDULE, cpu))
    code.run([arrays[name] for name in workload.program.arguments], workload.values(sizes, strides))
    assert arrays["Y"].tolist() == [121, 100, 81]

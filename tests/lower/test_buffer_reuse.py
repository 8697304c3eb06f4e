import numpy as np
import pytest

from autotune.compiler.pipeline import loop_nests
from space.ir.loops import Store, statements
from space.lower.apply import place_schedule
from space.lower.lower import lower
from space.rules.spaces import default_schedule
from tests.kernels import AVX2, formula

C = {"C": "float32[N, N]"}


def large_buffers(compute, schedule=None):
    workload = formula(compute, C | {"A": "float32[N, N]"}, C, N=1024)
    schedule = default_schedule(workload, AVX2) if schedule is None else schedule
    function = lower(*place_schedule(workload, schedule, AVX2.vector_bytes))
    local = [buffer for buffer in function.buffers.values() if buffer not in function.arguments]
    return [buffer.name for buffer in local if np.prod(buffer.shape) >= 1024 * 1024]


@pytest.mark.parametrize(
    "compute",
    [
        "C[i, j] *= 3\nC[i, j] += sum(A[i, k] * A[k, j] for k in range(N))",
        "C[i, j] = exp(C[i, j])\nC[i, j] /= sum(C[k, k] for k in range(N))",
        "for t in range(9):\n  C[i, j] = exp(C[i, j])\n  C[i, j] /= max(C[k, k] for k in range(N))",
    ],
)
def test_successive_updates_in_place_need_no_second_array(compute):
    assert large_buffers(compute) == []


@pytest.mark.parametrize(
    ("compute", "schedule"),
    [
        ("C[i, j] = C[j, i]\nC[i, j] += 1", ""),
        ("C[i, j] += 1\nC[i, j] = C[j, i]", ""),
        ("Old[i, j] = C[i, j]\nC[i, j] += 1\nC[i, j] += Old[i, j]", "inline(Old)"),
    ],
)
def test_a_version_keeps_its_buffer_while_the_value_beside_it_is_needed(compute, schedule):
    assert large_buffers(compute, schedule) == ["C.version0"]


def test_an_update_visits_only_the_elements_that_it_changes():
    workload = formula("C[i, j] = R[j] if i == 5 else C[i, j]", C | {"R": "float32[N]"}, C, N=64)
    body = loop_nests(workload, "", AVX2)[-1].body
    (store,) = [each for each in statements(body) if isinstance(each, Store)]
    assert (str(store.indices[0]), store.value.tensor) == ("5", "R")

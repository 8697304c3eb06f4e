from dataclasses import replace

import pytest

from autotune.explain import limits
from autotune.explain.limits import machine_limits, moved_bytes, workload_limits
from tests.kernels import config


def test_limits_are_measured_once_and_then_read_from_the_cache(monkeypatch):
    first = machine_limits(1, footprint=20_000)
    assert first.operations_per_s > 0 and first.bytes_per_s > 0
    monkeypatch.setattr("autotune.explain.probes._repeats_per_second", None)
    assert machine_limits(1, footprint=30_000) == first


@pytest.mark.parametrize(
    ("name", "sizes", "dtype", "traffic"),
    [
        ("gemm_f64", {"M": 8, "N": 8, "K": 8}, "float64", "copy"),
        ("gemm_int8", {"M": 8, "N": 8, "K": 8}, "uint8", "copy"),
        ("total", {"N": 64}, "float32", "read"),
    ],
)
def test_a_workload_is_held_against_its_own_type_and_traffic(name, sizes, dtype, traffic):
    found = workload_limits(config(name, **sizes))
    assert (found.dtype, found.traffic, found.footprint) == (dtype, traffic, limits.LEAST_FOOTPRINT)


def test_a_broadcast_operand_counts_only_the_bytes_that_it_has():
    workload = config("gemm", M=3, N=5, K=7)
    assert moved_bytes(workload) == (4 * (21 + 35), 4 * 15)
    broadcast = replace(workload, strides={**workload.strides, "B": (0, 1)})
    assert moved_bytes(broadcast) == (4 * (21 + 5), 4 * 15)

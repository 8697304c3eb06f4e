from dataclasses import replace

import pytest

from autotune.compiler.target import host_cpu
from autotune.measure import limits, probes
from autotune.measure.limits import moved_bytes, workload_limits
from autotune.runtime.kernel_file import row_major_workload
from space.frontend.formula.definition import Definition
from tests.kernels import config


def test_a_limit_from_a_busy_moment_gives_way_and_never_replaces_a_better_one(monkeypatch):
    def limit(rate):
        monkeypatch.setattr("autotune.measure.probes._repeats_per_second", lambda loops: rate)
        return workload_limits(workload, again=True).operations_per_s

    workload = replace(config("gemm", M=8, N=8, K=8), threads=3)
    busy = limit(1.0)
    assert limit(4.0) == limit(2.0) == 4 * busy


def test_a_report_of_many_workloads_measures_each_limit_once(monkeypatch):
    first = workload_limits(config("gemm", M=8, N=8, K=8))
    assert first.operations_per_s > 0 and first.bytes_per_s > 0
    monkeypatch.setattr("autotune.measure.probes._repeats_per_second", None)
    assert workload_limits(config("gemm", M=9, N=9, K=9)) == first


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


@pytest.mark.parametrize(("read", "written"), [(9, 1), (2, 1), (1, 1), (1, 9)])
def test_the_bandwidth_is_the_best_of_mixes_on_either_side_of_a_calls(read, written, monkeypatch):
    streams = limits.streams_of(read, written)
    shares = [writes / (reads + writes) for reads, writes in streams]
    assert min(shares) <= written / (read + written) <= max(*shares, 1 / 8)

    def run_once(loops):
        loops[0](1)
        rates.append(len(rates) + 1)
        return rates[-1]

    rates = []
    monkeypatch.setattr(probes, "_repeats_per_second", run_once)
    footprint = 2 * host_cpu().l2
    assert probes.bandwidth(streams, footprint, 1) == pytest.approx(len(rates) * footprint, 0.01)
    assert len(rates) == 2 * len(streams)


def test_a_formula_with_spare_additions_is_held_against_the_adders_too(monkeypatch):
    monkeypatch.setattr(limits, "_best_once", lambda probe, *arguments: 1.0)
    product, distances = config("gemm", M=8, N=8, K=8), config("distances", M=8, N=8, K=8)
    assert [workload_limits(each).operations_per_s for each in (product, distances)] == [2, 3]


def test_a_broadcast_operand_counts_only_the_bytes_that_it_has():
    workload = config("gemm", M=3, N=5, K=7)
    assert moved_bytes(workload) == (4 * (21 + 35), 4 * 15)
    broadcast = replace(workload, strides={**workload.strides, "B": (0, 1)})
    assert moved_bytes(broadcast) == (4 * (21 + 5), 4 * 15)


def test_a_diagonal_counts_only_the_bytes_that_it_reads():
    diagonal = Definition.parse("Y[i] = X[i, i]", {"X": "float32[N, N]"}, {"Y": "float32[N]"})
    assert moved_bytes(row_major_workload(diagonal, {"N": 100}, 1)) == (400, 400)

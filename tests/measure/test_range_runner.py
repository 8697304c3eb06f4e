"""Code for a range is checked and timed at several sizes."""

import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.target import host_cpu
from autotune.measure import samples
from autotune.measure.outcome import Built
from autotune.measure.range_runner import RangeRunner
from autotune.measure.runner import Runner
from autotune.measure.samples import samples_of
from autotune.measure.worker_pool import _with_cases
from autotune.runtime.kernel_file import KernelFile
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import MOST

VECTORS = {"X": "float32[N]"}, {"Y": "float32[N]"}
DOUBLE = "Y[i] = 2 * X[i]"


def ranged(compute, inputs, outputs, **sizes):
    definition = Definition.parse(compute, inputs, outputs)
    return definition, KernelFile("k", definition).workload(sizes, threads=1)


def runner_of(definition, workload):
    return RangeRunner(workload, host_cpu(), _with_cases(samples_of(definition, workload), {}))


def test_the_least_the_greatest_and_odd_sizes_are_timed_and_an_empty_call_is_checked():
    found = samples_of(*ranged(DOUBLE, *VECTORS, N="0..512"))
    assert [each.values for each in found if each.is_timed] == [(1,), (21,), (91,), (245,), (512,)]
    assert (0,) in [each.values for each in found]


def test_a_very_wide_range_is_sampled_where_calls_are_affordable():
    matrices = {"X": "float32[M, N]"}, {"Y": "float32[M, N]"}
    wide = ranged("Y[i, j] = X[i, j]", *matrices, M=f"1..{MOST}", N=f"1..{MOST}")
    sizes = [each.workload.program.tensors["X"].bytes for each in samples_of(*wide)]
    assert samples.MOST_BYTES / 16 < max(sizes) <= samples.MOST_BYTES


@pytest.mark.parametrize(
    ("compute", "inputs", "outputs", "sizes"),
    [
        ("Y = X[t] / sqrt(N)", VECTORS[0], {"Y": "float32"}, {"N": "0..40", "t": "0..90"}),
        (
            "for t in range(T):\n X[i] = X[i] + pad(X, 0)[i - 1] + t",
            {"X": "int32[N]"},
            {"X": "int32[N]"},
            {"N": "0..40", "T": "0..9"},
        ),
        (
            "Y[i] = X[Ids[i]]",
            {"X": "float32[V]", "Ids": "int32[N]"},
            VECTORS[1],
            {"V": "0..30", "N": "0..30"},
        ),
    ],
)
def test_right_code_passes_with_related_sizes_steps_and_indices(compute, inputs, outputs, sizes):
    runner = runner_of(*ranged(compute, inputs, outputs, **sizes))
    assert isinstance(runner.check(runner.compile("")), Built)


@pytest.mark.parametrize(("fault", "size"), [("N == 1", 1), ("i == 63", 64), ("N % 8 == 5", 5)])
def test_code_that_is_wrong_at_only_some_sizes_is_wrong(fault, size):
    _, faulty = ranged(f"Y[i] = X[i] if {fault} else 2 * X[i]", *VECTORS, N="1..64")
    failure = runner_of(*ranged(DOUBLE, *VECTORS, N="1..64")).check(
        compile_object(faulty, "", host_cpu())
    )
    assert failure.status == "wrong" and failure.error.startswith(f"At N={size}: ")


def test_the_score_is_a_geometric_mean_and_a_time_is_that_of_the_typical_call(monkeypatch):
    def benchmark(self, codes, *_):
        size = self._workload.sizes["N"]
        return [[size * 1e-9, size * (32e-9 if size == 1 else 1e-9)]] * (3 + size)

    def compare(self, known, codes):
        [first, second], *_ = benchmark(self, codes)
        return [1, second / first]

    monkeypatch.setattr(Runner, "benchmark", benchmark)
    monkeypatch.setattr(Runner, "compare", compare)
    definition, workload = ranged(DOUBLE, *VECTORS, N="1..512")
    runner, time_s = runner_of(definition, workload), workload.sizes["N"] * 1e-9
    assert runner.compare([b"a"], [b"b"]) == pytest.approx([1, 2])
    assert runner.benchmark([b"a", b"b"], 1, False) == [pytest.approx([time_s, 2 * time_s])] * 4

import re
from dataclasses import replace

import pytest

from autotune.compiler.compile import compile_object
from autotune.compiler.target import host_cpu
from autotune.measure.measurer import Measurer
from autotune.measure.outcome import Built, Failure
from autotune.measure.remeasure import Remeasurement
from autotune.measure.samples import Sample
from autotune.measure.worker import Worker
from autotune.measure.worker_pool import WorkerPool
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.runtime.linker import assemble
from tests.patience import SLOWDOWN

FAULTS = {
    "crashes": "store volatile i32 0, ptr inttoptr (i64 8 to ptr)\n ret i32 0",
    "hangs": "br label %again\nagain:\n br label %again",
    "idles": "ret i32 0",
    "has no memory": "ret i32 1",
}
DOUBLE = ("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"})
VECTORIZED = "o, l = split(i, 8)\nvectorize(l)"


@pytest.fixture(scope="module")
def worker_pool(workload_of):
    workload = workload_of(*DOUBLE, N=100)
    with WorkerPool(workload, host_cpu(), workers=2) as worker_pool:
        yield worker_pool


def test_faulty_code_is_a_result_and_leaves_its_neighbours_unharmed(worker_pool, monkeypatch):
    def miscompile(worker, schedule, timeout, compile=Worker.compile):
        if schedule in FAULTS:
            return assemble(f"define i32 @autotune_kernel(ptr %args) {{\n{FAULTS[schedule]}\n}}")
        return compile(worker, schedule, timeout)

    monkeypatch.setattr(Worker, "compile", miscompile)
    outcomes = dict(
        Measurer(worker_pool, timeout=SLOWDOWN).measure(["", *FAULTS, "unroll(q)", VECTORIZED])
    )
    assert [outcomes[name].status for name in FAULTS] == ["crash", "timeout", "wrong", "crash"]
    assert re.search("SIGSEGV|access violation", outcomes["crashes"].error)
    assert outcomes["unroll(q)"].status == "invalid"
    assert outcomes[""] > 0 and outcomes[VECTORIZED] > 0


def test_identical_machine_code_has_one_time(worker_pool):
    renamed = "a, b = split(i, 8)\nvectorize(b)"
    measurer = Measurer(worker_pool)
    outcomes = dict(measurer.measure([VECTORIZED, renamed]))
    assert outcomes[VECTORIZED] == outcomes[renamed]
    ranking = Remeasurement(worker_pool, measurer.codes, 10).run((), 0.01)
    assert len(set(ranking.times.values())) == 1


def test_a_candidate_is_not_blamed_for_the_end_of_the_run(worker_pool):
    measurer = Measurer(worker_pool)
    measurer.deadline = 0
    assert not list(measurer.measure([""]))


@pytest.fixture
def pretend(monkeypatch):
    """Makes each schedule's text its code, and lets a function stand in for the timer."""
    monkeypatch.setattr(Worker, "compile", lambda worker, schedule, timeout: schedule.encode())
    monkeypatch.setattr(Worker, "check", lambda worker, code, timeout: Built(code, 1e-3))
    monkeypatch.setattr(Worker, "benchmark", lambda *arguments: [[1e-3]])
    return lambda compare: monkeypatch.setattr(Worker, "compare", compare)


def test_a_run_of_lucky_wins_does_not_drag_the_times_down(worker_pool, pretend):
    pretend(lambda worker, known, codes, timeout: [1.0] * len(known) + [0.9] * len(codes))
    measurer = Measurer(worker_pool)
    times = [dict(measurer.measure([name]))[name] for name in "abcdefghijkl"]
    assert min(times) == pytest.approx(0.9e-3)


def test_a_crash_while_a_group_is_timed_is_laid_on_the_one_at_fault(worker_pool, pretend):
    def compare(worker, known, codes, timeout):
        return Failure("crash", "late") if b"bad" in codes else [1.0] * len(known + codes)

    pretend(compare)
    outcomes = dict(Measurer(worker_pool).measure(["a", "b", "c", "bad", "d", "e"]))
    assert outcomes.pop("bad").status == "crash"
    assert outcomes == dict.fromkeys("abcde", 1e-3)


@pytest.mark.parametrize(("elements", "groups"), [(100, 2), (1 << 20, 1)])
def test_kernels_that_compete_for_memory_are_not_timed_side_by_side(
    worker_pool, pretend, monkeypatch, workload_of, elements, groups
):
    asked = []
    pretend(lambda worker, known, codes, timeout: asked.append(codes) or [1.0] * len(known + codes))
    monkeypatch.setattr(worker_pool, "timed", [Sample(workload_of(*DOUBLE, N=elements))])
    for worker in worker_pool.workers_for("work"):
        monkeypatch.setattr(worker, "cores", 2)
    list(Measurer(worker_pool).measure(list("abcde")))
    assert len(asked) == groups


def test_a_second_run_keeps_the_first_ones_unit_unless_the_machine_has_changed(
    worker_pool, pretend
):
    for logged_s, expected_s in [(1.2e-3, 1.2e-3), (3e-3, 1e-3)]:
        measurer = Measurer(worker_pool)
        measurer.logged_anchor_s = logged_s
        assert dict(measurer.measure(["a"])) == {"a": expected_s}


def test_a_long_sum_passes_in_any_order_and_a_dropped_term_or_element_is_wrong(
    configs, monkeypatch
):
    gemm = read_kernel_file(configs / "gemm.toml").definition
    whole = row_major_workload(gemm, {"M": 8, "N": 8, "K": 4608}, 1)
    shortened = {
        name: replace(row_major_workload(gemm, whole.sizes | less, 1), strides=whole.strides)
        for name, less in [("a term short", {"K": 4607}), ("a row short", {"M": 7})]
    }

    def compile(worker, schedule, timeout):
        text = "" if schedule in shortened else schedule
        return compile_object(shortened.get(schedule, whole), text, host_cpu())

    monkeypatch.setattr(Worker, "compile", compile)
    orders = ["", "reorder(k, m, n)", "ko, ki = split(k, 8)\nvectorize(ki)"]
    with WorkerPool(whole, host_cpu(), workers=1) as worker_pool:
        outcomes = dict(Measurer(worker_pool).measure([*orders, *shortened]))
    assert all(outcomes[order] > 0 for order in orders)
    assert [outcomes[name].status for name in shortened] == ["wrong", "wrong"]

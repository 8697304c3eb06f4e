"""What the loops and the PTX of a GPU schedule look like, and which schedules are refused."""

import re
from dataclasses import replace

import pytest

from autotune.compiler.cuda.pipeline import lower_schedule
from space.errors import ScheduleError
from space.gpu import Gpu
from space.ir.loops import Barrier, For, If, rewrite_statements
from space.ir.printer import format_function
from tests.cuda.simulator import Fault
from tests.cuda.trials import SM_80, Trial
from tests.kernels import assert_golden, config, formula

LARGE = Gpu.of("sm_90", multiprocessors=132)
GEMM = config("gemm", M=8, N=30, K=12)
VECTOR = {"X": "float32[N]"}
UPDATE = formula("X[i] = X[i] - X[0]", VECTOR, VECTOR, N=8)
TILE = """
no, ni = split(n, 16)
nt, nv = split(ni, 4)
ko, ki = split(k, 4)
reorder(no, m, nt, ko, ki, nv)
bind(block=no, thread=m)
bind(thread=nt)
vectorize(nv)
cache_read(A, at=ko)
prefetch(A, at=ko)
"""
ROWS = """
inline(E)
bind(block=Y.i, thread=Y.j)
compute_at(Total, at=Y.i)
compute_at(Top, at=Y.i)
reorder(Top.j, Top.i)
bind(thread=Top.j)
"""


@pytest.mark.parametrize(
    ("name", "workload", "schedule"),
    [("tile", GEMM, TILE), ("rows", config("softmax", M=3, N=50), ROWS)],
)
def test_a_schedule_gives_its_golden_launch(name, workload, schedule):
    trial = Trial(workload, schedule)
    assert_golden(
        f"gpu_{name}", f"{schedule.strip()}\n\n{format_function(trial.listings.functions[-1])}"
    )
    trial.simulate()


def spoilt(trial, rule):
    function = trial.listings.functions[-1]
    return replace(function, body=rewrite_statements(function.body, rule))


@pytest.mark.parametrize("missing", [0, 1])
def test_the_simulator_sees_the_race_that_each_barrier_prevents(missing):
    trial, barriers = Trial(GEMM, TILE), iter([0, 1])

    def rule(stmt):
        return If((), ()) if isinstance(stmt, Barrier) and next(barriers) == missing else stmt

    with pytest.raises(Fault, match=r"race on A\.copy"):
        trial.simulate(spoilt(trial, rule))


def test_the_simulator_sees_a_barrier_under_a_divergent_guard():
    trial = Trial(GEMM, TILE)

    def rule(stmt):
        if isinstance(stmt, For) and stmt.name == "nt":
            return replace(stmt, stop=stmt.stop - 1, body=(Barrier(), *stmt.body))
        return stmt

    with pytest.raises(Fault, match="miss a barrier"):
        trial.simulate(spoilt(trial, rule))


def test_the_simulator_sees_a_result_that_every_thread_writes():
    trial = Trial(config("total", N=32), "bind(thread=i)")

    def rule(stmt):
        only_first = isinstance(stmt, For) and stmt.kind == "thread" and stmt.stop.const == 1
        return replace(stmt, stop=stmt.stop + 31) if only_first else stmt

    with pytest.raises(Fault, match="race on Total"):
        trial.simulate(spoilt(trial, rule))


def accesses(ptx):
    return set(re.findall(r"\b(?:ld|st)\.(?!param)[\w.]+", ptx))


@pytest.mark.parametrize("name", ["gelu", "broadcast_add", "softmax", "layernorm"])
def test_by_default_each_array_is_moved_once_in_128_bit_words(name):
    trial = Trial(config(name), gpu=LARGE)
    assert accesses(trial.ptx) == {"ld.global.nc.v4.b32", "st.global.v4.b32"}
    assert trial.ptx.count(".entry") == 1 and "bar.sync" not in trial.ptx
    if name == "softmax":
        assert trial.ptx.count("ld.global") == trial.ptx.count("st.global")


@pytest.mark.parametrize("name", ["softmax", "layernorm"])
def test_a_few_long_rows_are_read_and_written_by_enough_blocks_to_fill_the_gpu(name):
    trial = Trial(config(name, M=64, N=1 << 17), gpu=LARGE)
    blocks = [launch.blocks for launch in trial.listings.functions[0].launches.values()]
    assert sum(count >= LARGE.multiprocessors for count in blocks) == 3


def test_a_large_product_keeps_its_tile_in_registers_with_room_for_two_blocks():
    trial = Trial(config("dense_relu", M=4096, N=4096, K=4096), gpu=LARGE)
    assert trial.ptx.count("fma.rn") == 16 * trial.ptx.count("ld.shared.v4") == 1024
    assert trial.ptx.count("bar.sync") == 2 and ".local" not in trial.ptx


def test_ptxas_finds_that_room_too():
    report = Trial(config("dense_relu", M=4096, N=4096, K=4096), gpu=LARGE).assemble()
    assert "0 bytes spill stores" in report and int(re.search(r"Used (\d+)", report)[1]) <= 128


@pytest.mark.parametrize(
    ("workload", "schedule", "reason"),
    [
        (GEMM, "bind()", "Name a loop"),
        (GEMM, "bind(block=k)", "k is summed over"),
        (GEMM, "bind(block=m, thread=m)", "m is already bound to blocks"),
        (GEMM, "parallel(m)", r"On a GPU, use bind\(block=m\)"),
        (GEMM, "bind(thread=m)\nbind(block=n)", r"line 2: .*\n.*Use reorder\(n, m, k\)"),
        (GEMM, "a, b = split(k, 4)\nreorder(a, b, m, n)\nbind(thread=a)\nbind(thread=b)", "Fuse"),
        (UPDATE, "compute_at(X.old, at=X.i)", "while other threads overwrite it"),
        (config("blur"), "compute_at(Row, at=Y.y)\nbind(block=Row.y)", "so within one block"),
        (config("gemm"), "bind(thread=m)\nbind(thread=n)", "16,384 threads in a block"),
        (config("gemm"), "bind(block=m, thread=n)\ncache_read(B, at=m)", "65,536 bytes of shared"),
        (config("gemm"), "cache_write(C)", "65,536 bytes in each thread"),
    ],
)
def test_an_illegal_schedule_is_refused_with_its_reason(workload, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        lower_schedule(workload, schedule, SM_80)

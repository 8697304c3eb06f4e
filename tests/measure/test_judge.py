import pytest

from autotune.compiler.target import host_cpu
from autotune.measure.crew import Crew
from autotune.measure.judge import Judge
from autotune.measure.outcome import Built
from autotune.measure.worker import Worker
from autotune.runtime.linker import assemble

FAULTS = {
    "crashes": "store volatile i32 0, ptr inttoptr (i64 8 to ptr)\n ret i32 0",
    "hangs": "br label %again\nagain:\n br label %again",
    "idles": "ret i32 0",
    "has no memory": "ret i32 1",
}
VECTORIZED = "o, l = split(i, 8)\nvectorize(l)"


@pytest.fixture(scope="module")
def crew(workload_of):
    workload = workload_of("Y[i] = 2 * X[i]", {"X": "float32[N]"}, {"Y": "float32[N]"}, N=100)
    with Crew(workload, host_cpu(), workers=2) as crew:
        yield crew


def test_faulty_code_is_a_result_and_leaves_its_neighbours_unharmed(crew, monkeypatch):
    def miscompile(worker, schedule, timeout, compile=Worker.compile):
        if schedule in FAULTS:
            return assemble(f"define i32 @autotune_kernel(ptr %args) {{\n{FAULTS[schedule]}\n}}")
        return compile(worker, schedule, timeout)

    monkeypatch.setattr(Worker, "compile", miscompile)
    outcomes = dict(Judge(crew, timeout=1).measure(["", *FAULTS, "unroll(q)", VECTORIZED]))
    assert [outcomes[name].status for name in FAULTS] == ["crash", "timeout", "wrong", "crash"]
    assert "SIGSEGV" in outcomes["crashes"].error
    assert outcomes["unroll(q)"].status == "invalid"
    assert outcomes[""] > 0 and outcomes[VECTORIZED] > 0


def test_identical_machine_code_has_one_time(crew):
    renamed = "a, b = split(i, 8)\nvectorize(b)"
    judge = Judge(crew)
    outcomes = dict(judge.measure([VECTORIZED, renamed]))
    assert outcomes[VECTORIZED] == outcomes[renamed]
    assert len(set(judge.confirm([VECTORIZED, renamed], (), 0.01).values())) == 1


def test_a_candidate_is_not_blamed_for_the_end_of_the_run(crew):
    judge = Judge(crew)
    judge.deadline = 0
    assert not list(judge.measure([""]))


@pytest.mark.parametrize(("after_pause", "winner"), [(2.1e-6, "threaded"), (9e-6, "serial")])
def test_a_threaded_finalist_must_hold_up_after_a_pause(crew, monkeypatch, after_pause, winner):
    def race(worker, codes, seconds, pause, timeout):
        return [2e-6, after_pause if pause else 1e-6]

    monkeypatch.setattr(Worker, "race", race)
    judge = Judge(crew)
    judge.codes = {"serial": b"serial", "threaded": b"threaded"}
    times = judge.confirm(["serial", "threaded"], {"threaded"}, 1)
    assert min(times, key=times.get) == winner


def test_a_run_of_lucky_wins_does_not_drag_the_times_down(crew, monkeypatch):
    monkeypatch.setattr(Worker, "compile", lambda worker, schedule, timeout: schedule.encode())
    monkeypatch.setattr(Worker, "check", lambda worker, code, timeout: Built(code, 1.0))
    monkeypatch.setattr(Worker, "race", lambda *arguments: [1.0])
    monkeypatch.setattr(Worker, "compare", lambda *arguments: 0.9)
    judge = Judge(crew)
    assert [dict(judge.measure([name]))[name] for name in "abcd"] == [1.0, 0.9, 0.9, 0.9]

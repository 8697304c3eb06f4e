from types import SimpleNamespace

import pytest

from autotune.measure.outcome import Failure
from autotune.measure.remeasure import Remeasurement, doubt


def ranking_of(benchmark, names, threaded=(), busy_cores=2):
    """A re-measurement whose times come from a function of the names and the pause."""
    worker = SimpleNamespace(
        benchmark=lambda codes, seconds, pause, timeout: benchmark(
            [code.decode() for code in codes], pause
        ),
        busy_cores=lambda code, timeout: busy_cores,
    )
    worker_pool = SimpleNamespace(
        map=lambda task, items, use: [(i, task(worker, i)) for i in items],
        workload=SimpleNamespace(threads=2),
    )
    return Remeasurement(worker_pool, {name: name.encode() for name in names}, 1, "default").run(
        threaded, 1
    )


@pytest.mark.parametrize(("after_pause", "winner"), [(2.1e-6, "threaded"), (9e-6, "serial")])
def test_a_threaded_finalist_must_hold_up_after_a_pause(after_pause, winner):
    def benchmark(names, pause):
        times = {"serial": 2e-6, "threaded": after_pause if pause else 1e-6}
        return [[times[name] for name in names]] * 3

    times = ranking_of(benchmark, ["serial", "threaded"], {"threaded"}).times
    assert min(times, key=times.get) == winner


def test_a_threaded_finalist_just_behind_in_the_screening_must_hold_up_after_a_pause_too():
    back_to_back = iter([2.1e-6, 1.9e-6])

    def benchmark(names, pause):
        times = {"serial": 2e-6, "threaded": 9e-6 if pause else next(back_to_back)}
        return [[times[name] for name in names]] * 3

    times = ranking_of(benchmark, ["serial", "threaded"], {"threaded"}).times
    assert times["serial"] < times["threaded"]


def test_a_finalist_that_beats_the_default_in_only_one_benchmark_does_not_win():
    benchmarks = iter([{"default": 1.0, "fickle": 1.1}, {"default": 1.0, "fickle": 0.9}])
    ranking = ranking_of(
        lambda names, pause: [[*map(next(benchmarks).get, names)]] * 3, ["fickle", "default"]
    )
    assert ranking.times == pytest.approx({"default": 1.0, "fickle": 1.1})
    assert ranking.doubt == pytest.approx(1 / 0.9 - 1)


@pytest.mark.parametrize(
    ("samples", "winner"),
    [
        ([0.97] * 9, "new"),
        ([0.99, 0.8, 1.2] * 3, "default"),  # within the noise
        ([0.98], "default"),  # one round
        ([0.9], "new"),
    ],
)
def test_a_lead_over_the_default_that_may_be_noise_does_not_win(samples, winner):
    def benchmark(names, pause):
        return [[{"default": 1e-3, "new": sample * 1e-3}[n] for n in names] for sample in samples]

    times = ranking_of(benchmark, ["new", "default"]).times
    assert min(times, key=times.get) == winner


def test_a_default_that_is_faster_whenever_it_has_its_cores_stays():
    def benchmark(names, pause):
        samples = [0.01, 0.01, *[0.02] * 9]
        return [[{"default": sample, "new": 0.018}[n] for n in names] for sample in samples]

    times = ranking_of(benchmark, ["new", "default"], {"default"}).times
    assert min(times, key=times.get) == "default"


@pytest.mark.parametrize(("busy_cores", "winner"), [(1.0, "default"), (1.9, "serial")])
def test_serial_code_does_not_beat_threads_that_got_only_one_core(busy_cores, winner):
    def benchmark(names, pause):
        return [[{"default": 0.02, "serial": 0.018}[name] for name in names]] * 3

    times = ranking_of(benchmark, ["serial", "default"], {"default"}, busy_cores).times
    assert min(times, key=times.get) == winner


def test_serial_code_that_is_slower_back_to_back_does_not_replace_a_threaded_default():
    def benchmark(names, pause):
        times = {"serial": 26e-6, "default": 40e-6 if pause else 15e-6}
        return [[times[name] for name in names]] * 3

    times = ranking_of(benchmark, ["serial", "default"], {"default"}).times
    assert times == pytest.approx({"default": 15e-6, "serial": 26e-6})


def test_threads_that_wake_more_slowly_than_the_defaults_do_not_win():
    def benchmark(names, pause):
        times = {"default": 2e-5, "new": 4e-5 if pause else 1.8e-5}
        return [[times[name] for name in names]] * 3

    times = ranking_of(benchmark, ["new", "default"], {"new", "default"}).times
    assert min(times, key=times.get) == "default"


def test_a_lone_survivor_with_long_calls_is_not_timed_past_the_end_of_the_run():
    benchmarks = []
    ranking = ranking_of(lambda names, pause: benchmarks.append(names) or [[2.0]] * 3, ["default"])
    assert (ranking.times, benchmarks) == ({"default": 2.0}, [["default"]])


def test_a_remeasurement_that_fails_says_so():
    with pytest.warns(UserWarning, match="finalists failed .benchmark: SIGSEGV"):
        assert not ranking_of(lambda *_: Failure("crash", "benchmark: SIGSEGV"), ["default"]).times


def test_the_screenings_best_are_timed_again_and_drift_between_the_two_promotes_no_loser():
    screening = {"lucky": 1.0, "best": 1.01, "third": 1.02, "fourth": 1.03, "default": 2.02}
    slower_later = {"lucky": 1.6, "best": 1.5, "third": 1.7}

    def benchmark(names, pause):
        return [[(screening if len(names) == 5 else slower_later)[name] for name in names]] * 3

    times = ranking_of(benchmark, screening).times
    assert min(times, key=times.get) == "best"
    assert times["default"] == pytest.approx(2 * times["best"])


def test_a_default_that_was_close_in_the_screening_can_still_win():
    screening = {"a": 1.0, "b": 1.01, "c": 1.02, "d": 1.03, "default": 1.04}

    def benchmark(names, pause):
        times = screening if len(names) == 5 else screening | {"default": 0.9}
        return [[times[name] for name in names]] * 3

    times = ranking_of(benchmark, screening).times
    assert min(times, key=times.get) == "default"


@pytest.mark.parametrize(
    ("noise", "gap", "is_doubtful"), [(0.01, 1.0, False), (0.3, 1.0, True), (0.3, 3.0, False)]
)
def test_there_is_doubt_only_where_noise_could_hide_a_real_difference(noise, gap, is_doubtful):
    rounds = [[1, gap * (1 + noise) ** swing] for swing in (-1, 0, 1) * 5]
    assert (doubt(rounds, 0) is not None) == is_doubtful

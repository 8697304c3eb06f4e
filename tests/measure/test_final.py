from types import SimpleNamespace

import pytest

from autotune.measure.final import Final, doubt
from autotune.measure.outcome import Failure


def verdict_of(race, names, threaded=()):
    """A final whose races are answered by a function of the rivals' names and the pause."""
    worker = SimpleNamespace(
        race=lambda codes, seconds, pause, timeout: race([code.decode() for code in codes], pause)
    )
    crew = SimpleNamespace(map=lambda task, items, use: [(i, task(worker, i)) for i in items])
    return Final(crew, {name: name.encode() for name in names}, 1, "default").run(threaded, 1)


@pytest.mark.parametrize(("after_pause", "winner"), [(2.1e-6, "threaded"), (9e-6, "serial")])
def test_a_threaded_finalist_must_hold_up_after_a_pause(after_pause, winner):
    def race(names, pause):
        times = {"serial": 2e-6, "threaded": after_pause if pause else 1e-6}
        return [[times[name] for name in names]] * 3

    times = verdict_of(race, ["serial", "threaded"], {"threaded"}).times
    assert min(times, key=times.get) == winner


def test_a_threaded_finalist_just_behind_in_the_heat_must_hold_up_after_a_pause_too():
    back_to_back = iter([2.1e-6, 1.9e-6])

    def race(names, pause):
        times = {"serial": 2e-6, "threaded": 9e-6 if pause else next(back_to_back)}
        return [[times[name] for name in names]] * 3

    times = verdict_of(race, ["serial", "threaded"], {"threaded"}).times
    assert times["serial"] < times["threaded"]


def test_a_finalist_that_beats_the_default_in_only_one_race_does_not_win():
    races = iter([{"default": 1.0, "fickle": 1.1}, {"default": 1.0, "fickle": 0.9}])
    verdict = verdict_of(
        lambda names, pause: [[*map(next(races).get, names)]] * 3, ["fickle", "default"]
    )
    assert verdict.times == pytest.approx({"default": 1.0, "fickle": 1.1})
    assert verdict.doubt == pytest.approx(1 / 0.9 - 1)


def test_a_lone_survivor_with_long_calls_is_not_raced_past_the_end_of_the_run():
    races = []
    verdict = verdict_of(lambda names, pause: races.append(names) or [[2.0]] * 3, ["default"])
    assert (verdict.times, races) == ({"default": 2.0}, [["default"]])


def test_a_final_that_fails_says_so():
    with pytest.warns(UserWarning, match="finalists failed .race: SIGSEGV"):
        assert not verdict_of(lambda *_: Failure("crash", "race: SIGSEGV"), ["default"]).times


def test_the_heats_best_race_again_and_drift_between_the_two_promotes_no_loser():
    heat = {"lucky": 1.0, "best": 1.01, "third": 1.02, "fourth": 1.03, "default": 2.02}
    slower_later = {"lucky": 1.6, "best": 1.5, "third": 1.7}

    def race(names, pause):
        return [[(heat if len(names) == 5 else slower_later)[name] for name in names]] * 3

    times = verdict_of(race, heat).times
    assert min(times, key=times.get) == "best"
    assert times["default"] == pytest.approx(2 * times["best"])


def test_a_default_that_was_close_in_the_heat_can_still_win():
    heat = {"a": 1.0, "b": 1.01, "c": 1.02, "d": 1.03, "default": 1.04}

    def race(names, pause):
        times = heat if len(names) == 5 else heat | {"default": 0.9}
        return [[times[name] for name in names]] * 3

    times = verdict_of(race, heat).times
    assert min(times, key=times.get) == "default"


@pytest.mark.parametrize(
    ("noise", "gap", "is_doubtful"), [(0.01, 1.0, False), (0.3, 1.0, True), (0.3, 3.0, False)]
)
def test_there_is_doubt_only_where_noise_could_hide_a_real_difference(noise, gap, is_doubtful):
    rounds = [[1, gap * (1 + noise) ** swing] for swing in (-1, 0, 1) * 5]
    assert (doubt(rounds, 0) is not None) == is_doubtful

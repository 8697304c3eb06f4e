"""Which candidates are timed again at the end of a run."""

from collections.abc import Collection, Mapping, Sequence

from autotune.measure.remeasure import SHORT_CALL_S
from autotune.measure.timer import COLD_S, SAMPLE_S
from autotune.search.budget import FEWEST_ROUNDS, REMEASURE_SHARE
from autotune.search.history import History
from autotune.search.pool import Candidate

LEADERS = 12
SLICED_LEADERS, SLICED_SHARE = 4, 0.3  # a slice misjudges by a few percent, so they get more time
GAP = 1.2  # a candidate this much slower than the leader cannot win on a second timing


def affordable_leaders(run_s: float, call_s: float, build_s: float | None) -> int:
    """`build_s` is for each that was timed only on a slice, and has yet to be checked whole."""
    if build_s is None:
        count = REMEASURE_SHARE * run_s / (FEWEST_ROUNDS * call_s)
    else:
        count = min(SLICED_LEADERS, SLICED_SHARE * run_s / (build_s + 2 * call_s))
    return int(max(1, min(LEADERS, count)))


def choose_finalists(
    history: History, codes: Mapping[str, bytes], baselines: Collection[str], count: int
) -> dict[Candidate, float]:
    """So many leaders, the log's best, the baselines, and a serial one beside threaded ones."""
    times = history.times
    ranked = [each for each in history.ranked() if each.schedule in codes]
    if not ranked:
        return {}
    best_s = times[ranked[0]]
    distinct = {codes[each.schedule]: each for each in reversed(ranked)}
    leaders = [c for c in ranked if distinct[codes[c.schedule]] is c and times[c] <= GAP * best_s]
    known = [each for each in ranked if each is history.logged_best or each.schedule in baselines]
    serial = [each for each in ranked if not each.analysis.parallel and best_s < SHORT_CALL_S]
    return {each: times[each] for each in leaders[:count] + known + serial[:1]}


def round_seconds(finalists: Mapping[Candidate, float], scales: Sequence[float]) -> float:
    """A short call is repeated to fill a sample, and follows one that warms the caches."""
    calls = [scale * time_s for time_s in finalists.values() for scale in scales]
    return sum(max(SAMPLE_S, s) + s * (s < COLD_S) for s in calls)

"""Carries a tuned schedule over to another size, thread count or machine, without timing anything.

A schedule's factors are numbers that were cut to fit one size, and a point of a space is no better:
the options of a hole, and their order, change with the size. So the winner is refitted by value.
Its register tile, and each hole at which it left the rules' guess, take the option that is most
like what it chose. Elsewhere the rules guess again.
"""

from dataclasses import dataclass
from difflib import SequenceMatcher
from math import inf, log

from space.cpu import Cpu
from space.errors import ScheduleError
from space.ir.program import Workload
from space.rules.cuts import LONG_RUN
from space.rules.features import analyse
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.holes import Point, Space
from space.schedule.text import (
    Directive,
    callee,
    calls_in,
    canonical,
    names_in,
    parse_canonical,
)

Steps = dict[str, Directive]  # by the names that each binds, or else by its step and first argument

# These are logs of ratios of times, as the model's cost is.
TOLERANCE = 0.02  # by which the model may think a schedule slower than the default
TRUSTED_SHARE = 0.5  # of the winner's measured lead over the default, which a misfit may use up
FADING = 0.1  # of that lead, for each factor of e in a size or in the threads


@dataclass(frozen=True)
class Winner:
    workload: Workload
    schedule: str
    speedup: float | None  # over its workload's default, if they were timed together
    here: bool  # whether this machine measured it


def adapt(winner: Winner, workload: Workload, cpu: Cpu) -> str | None:
    """The winner as it best fits the workload, or None where the default is the safer choice."""
    default, old_default = (default_schedule(each, cpu) for each in (workload, winner.workload))
    old_cost = analyse(winner.workload, winner.schedule, cpu).cost  # refuses an illegal one
    if canonical(winner.schedule) == old_default or _has_faded(winner, workload):
        return default  # what the record shows is that the rules guess well hereabouts
    if _is_withdrawn(winner, workload, cpu):
        return None
    limit = _cost(workload, default, cpu) + TOLERANCE
    if winner.here:
        # What the model got wrong about the winner at its own size, it gets wrong at this one too.
        error = old_cost - analyse(winner.workload, old_default, cpu).cost
        limit += max(0, error) + TRUSTED_SHARE * log(max(1, winner.speedup or 1))

    whole = [winner.schedule] if winner.workload.threads == workload.threads else []
    if len(workload.program.stages) <= LONG_RUN:  # a longer program is refitted part by part
        space, point = refit(winner, workload, cpu)
        whole.append(space.fill(point))
    costs = [(_cost(workload, s, cpu), n, s) for n, s in enumerate(whole)]
    cost, _, schedule = min(costs, default=(inf, 0, ""))
    return schedule if cost <= limit < inf else None


def refit(winner: Winner, workload: Workload, cpu: Cpu) -> tuple[Space, Point]:
    """The point of the workload's generated spaces that is most like the winner."""
    chosen = _steps(canonical(winner.schedule))
    guesses = {
        name: _steps(Space.parse(text).guess)
        for name, text in generate_spaces(winner.workload, cpu).items()
    }
    texts = generate_spaces(workload, cpu)
    name = min(filter(texts.__contains__, guesses), key=lambda n: _distance(guesses[n], chosen))
    space, guess = Space.parse(texts[name]), guesses[name]
    changed = {key for key in guess | chosen if str(guess.get(key)) != str(chosen.get(key))}
    wanted = {key: line for key, line in _steps(space.guess).items() if key not in changed}
    wanted |= {key: line for key, line in chosen.items() if key in changed}

    point = (0,) * len(space.holes)
    for number, hole in enumerate(space.holes):
        threaded = {"parallel", "threads"}.intersection(names_in(hole.line.value))
        if threaded and winner.workload.threads != workload.threads:
            continue
        is_named = [*map(callee, calls_in(hole.line.value))] == ["choice"]  # as a tile's holes are
        target = chosen if is_named else wanted
        points = [_with(point, number, option) for option in range(hole.options)]
        point = min(points, key=lambda each: _distance(_steps(space.fill(each)), target))
    return space, point


def _has_faded(winner: Winner, workload: Workload) -> bool:
    """Whether its speedup is too small to survive the change. A small one is often noise."""
    pairs = [(size, winner.workload.sizes[name]) for name, size in workload.sizes.items()]
    pairs.append((workload.threads, winner.workload.threads))
    change = sum(abs(log(max(1, new) / max(1, old))) for new, old in pairs)
    return winner.speedup is not None and log(max(1, winner.speedup)) < FADING * change


def _is_withdrawn(winner: Winner, workload: Workload, cpu: Cpu) -> bool:
    """Whether it takes a step that the rules offer at its size and not at this one.

    Its other choices were made to suit that step, and may be poor without it.
    """
    old, new = (_offered(each, cpu) for each in (winner.workload, workload))
    withdrawn = old - new - {"parallel", "fuse"}  # the rules settle these for themselves
    if winner.workload.threads != workload.threads:
        withdrawn.add("stream")  # threads share the way to memory, and each has its own caches
    return not withdrawn.isdisjoint(Space.parse(winner.schedule).called)


def _offered(workload: Workload, cpu: Cpu) -> set[str]:
    spaces = map(Space.parse, generate_spaces(workload, cpu).values())
    return {name for space in spaces for name in space.called}


def _cost(workload: Workload, schedule: str, cpu: Cpu) -> float:
    try:
        analysis = analyse(workload, schedule, cpu)
    except ScheduleError:
        return inf
    return analysis.cost if analysis.sensible else inf


def _with(point: Point, hole: int, option: int) -> Point:
    return (*point[:hole], option, *point[hole + 1 :])


def _steps(schedule: str) -> Steps:
    steps = {}
    for line in parse_canonical(schedule):
        key = ", ".join(line.names) or f"{line.step}({''.join(line.arguments[:1])})"
        while key in steps:
            key += "'"
        steps[key] = line
    return steps


def _distance(one: Steps, other: Steps) -> float:
    """1 for a step that only one has, and for the others how far their words and numbers differ."""
    total = float(len(one.keys() ^ other.keys()))
    for key in one:
        if key in other and one[key].tokens != other[key].tokens:
            sizes, words = _sizes_and_words(one[key])
            other_sizes, other_words = _sizes_and_words(other[key])
            total += sum(abs(log(a / b)) for a, b in zip(sizes, other_sizes, strict=False))
            total += 1 - SequenceMatcher(None, words, other_words).ratio()
    return total


def _sizes_and_words(line: Directive) -> tuple[list[int], list[str]]:
    """Its positive numbers, and its other tokens."""
    sizes, words = [], []
    for token in line.tokens:
        if type(token) is int and token > 0:
            sizes.append(token)
        else:
            words.append(str(token))
    return sizes, words

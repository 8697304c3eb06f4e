"""The sizes at which code for a range is checked and timed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import cbrt, prod

from autotune.measure.operands import span_bytes
from autotune.runtime.size_classes import Sizes
from space.frontend.formula.definition import Definition
from space.ir.program import Workload

TIMED = 5
# A wide range is timed only as far as calls stay this small, or else up to twice its least call.
MOST_OPERATIONS, MOST_BYTES = 1 << 33, 1 << 27
CHEAP_OPERATIONS = 1 << 22  # a check of so many costs little beside a compile


@dataclass(frozen=True)
class Sample:
    """One call of a workload's code."""

    workload: Workload  # exact
    values: tuple[int, ...] = ()  # the run-time sizes and strides that the code is given
    scale: float = 1.0  # its operations over those of the typical call
    is_timed: bool = True
    is_checked: bool = True  # against references. If not, only a stray write or a crash shows


def samples_of(
    definition: Definition, workload: Workload, timed: Sequence[Sizes] = ()
) -> list[Sample]:
    """Those that are timed, which are spread over the ranges unless given, and then the edges."""
    if not workload.dynamic:
        return [Sample(workload)]
    timed = [{**workload.sizes, **sizes} for sizes in timed or _spread(workload)]
    most = max(CHEAP_OPERATIONS, *[workload.at(sizes).operations for sizes in timed])
    samples: dict[frozenset[tuple[str, int]], Sample] = {}
    for sizes in [*timed, *_edges(workload, most)]:
        if (key := frozenset(sizes.items())) not in samples:
            samples[key] = _sample(definition, workload, sizes, sizes in timed)
    return list(samples.values())


def unchecked_samples(workload: Workload, timed: Sequence[Sizes] = ()) -> list[Sample]:
    """The middle one of those that are timed, for code whose values are checked elsewhere."""
    if not workload.dynamic:
        return [Sample(workload, is_checked=False)]
    timed = timed or _spread(workload)
    call = workload.at(sizes := {**workload.sizes, **timed[len(timed) // 2]})
    scale = max(1, call.operations) / max(1, workload.operations)
    return [Sample(call, workload.values(sizes, call.strides) or (), scale, is_checked=False)]


def _sample(definition: Definition, workload: Workload, sizes: Sizes, is_timed: bool) -> Sample:
    call = workload.at(sizes)
    values = workload.values(sizes, call.strides)
    assert values is not None, "a sample lies in its workload"
    # Translated anew, so that the references owe nothing to the translation for ranges.
    exact = Workload(definition.program(sizes), call.sizes, call.strides, workload.threads)
    return Sample(exact, values, max(1, call.operations) / max(1, workload.operations), is_timed)


def _spread(workload: Workload) -> list[Sizes]:
    """The least call, the greatest, and between them odd sizes, which leave partial tiles.

    Even steps in the cube root give small sizes a voice, and not the majority that a log scale
    would. Each size takes its steps in another order, so that shapes are not all square.
    """
    least = _least(workload)
    highs = {name: high for name, (_, high) in workload.ranges.items()}
    greatest = _towards(least, least | highs, workload, MOST_OPERATIONS)
    between = []
    for step in range(TIMED - 2):
        sizes = dict(least)
        for place, name in enumerate(workload.ranges):
            low, high = least[name], greatest[name]
            share = (1 + (step + place) % (TIMED - 2)) / (TIMED - 1)
            size = round((cbrt(low) + share * (cbrt(high) - cbrt(low))) ** 3)
            sizes[name] = min(size | 1, high)
        between.append(_towards(least, sizes, workload, MOST_OPERATIONS))
    return [least, *between, greatest]


def _edges(workload: Workload, most_operations: int) -> Iterator[Sizes]:
    """Each size at its ends while the others are small, and all of them at their least."""
    least, ranges = _least(workload), workload.ranges
    small = least | {name: min(least[name] + 18, high) for name, (_, high) in ranges.items()}
    edges = [small | {name: end} for name, (low, high) in ranges.items() for end in (low, high)]
    edges += [small | {name: least[name]} for name in ranges]
    for sizes in [least, least | {name: low for name, (low, _) in ranges.items()}, small, *edges]:
        yield _towards(least, sizes, workload, most_operations)


def _least(workload: Workload) -> dict[str, int]:
    """The smallest call that is not empty. Conditions between sizes may move it inwards."""
    typical = dict(workload.sizes)
    lows = {name: max(1, low) for name, (low, _) in workload.ranges.items()}
    calls = [
        typical | {name: low + ((typical[name] - low) >> shift) for name, low in lows.items()}
        for shift in range(31, 0, -1)
    ]
    return next(filter(workload.admits, calls), typical)


def _towards(least: Sizes, sizes: Sizes, workload: Workload, most_operations: int) -> Sizes:
    """The sizes, moved towards the least until the code serves them and a call is affordable."""

    def is_affordable() -> bool:
        call = workload.at(sizes)
        span = sum(span_bytes(call, name) for name in call.program.arguments)
        is_near = prod(sizes[name] / least[name] for name in workload.ranges) <= 2
        return is_near or (call.operations <= most_operations and span <= MOST_BYTES)

    while not (workload.admits(sizes) and is_affordable()):
        sizes = {name: least[name] + int((size - least[name]) / 2) for name, size in sizes.items()}
    return sizes

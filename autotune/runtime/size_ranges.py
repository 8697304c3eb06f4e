"""Ranges of sizes as users state them, such as "1..512", and the workloads that they stand for."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, product
from numbers import Integral

from autotune.runtime.size_classes import Box, Sizes, ranges_in
from autotune.runtime.warn import warn_once
from space.cpu import Cpu
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import MOST, ranged
from space.ir.program import Workload

CORNERS_TRIED = 100

_END = r"\s*([-+]?[0-9](?:_?[0-9]){0,30})\s*"


def stated_size(name: str, size: object) -> int | str:
    """A whole number, or a range as the log spells it. A range of one value is that number."""
    if isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= 0:
        return int(size)
    if isinstance(size, range) and size.step == 1:
        low, high = size.start, size.stop - 1
    elif isinstance(size, str) and (ends := re.fullmatch(rf"{_END}\.\.{_END}", size)):
        low, high = int(ends[1]), int(ends[2])
    else:
        raise InputError(
            f"The size {name} must be a whole number of 0 or more, not {size!r}. "
            'A range gives its least and its greatest value, as in "1..512".'
        )
    subject = f"The range {low}..{high} of {name}"
    if min(low, high) < 0:
        raise InputError(f"{subject} goes below 0, which no size does. Let it start at 0 or 1.")
    if low > high:
        raise InputError(f"{subject} is empty. Put the least value first: {high}..{low}.")
    if high > MOST:
        raise InputError(f"{subject} is too wide. Let it end at {MOST} or below.")
    return low if low == high else f"{low}..{high}"


def sizes_within(definition: Definition, box: Box, preferred: Sizes) -> dict[str, int]:
    """Sizes in the box at which the formula is valid: those preferred, the middle, or a corner."""
    options = []
    for name, (low, high) in box.items():
        wanted = [preferred.get(name, -1), min((low + high + 1) // 2, low + 64), high, low + 1, low]
        options.append(dict.fromkeys([size for size in wanted if low <= size <= high]))
    corners = [dict(zip(box, c, strict=True)) for c in islice(product(*options), CORNERS_TRIED)]
    for sizes in corners if len(corners) > 1 else ():
        with suppress(InputError):
            definition.program(sizes)
            return sizes
    return corners[0]  # whoever uses them gets the formula's own error


def over_ranges(
    definition: Definition, exact: Workload, box: Box, cpu: Cpu | None, facts: Sequence[str]
) -> Workload:
    """The workload of calls like `exact` at all sizes in the box, none of which may stay exact."""
    ranges = ranges_in(box)
    workload = ranged(definition, exact, ranges, cpu, facts=facts)
    for name, reason in workload.kept_exact.items():
        raise InputError(
            f"The size {name} cannot be a range. {reason} "
            f"Give it one value, such as {exact.sizes[name]}."
        )
    for name, (low, high) in ranges.items() if facts else ():
        if workload.ranges[name] != (low, high):
            warn_once(
                f"The range {low}..{high} of {name} is narrowed to {workload.stated_sizes[name]}. "
                "At its other sizes the function fails, or is another formula with its own records."
            )
    return workload

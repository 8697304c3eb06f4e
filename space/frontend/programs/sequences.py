"""The library's part for Python's own functions of a whole sequence."""

from typing import Any

from space.frontend.programs.library import stands_for


@stands_for(sum)
def sum_(iterable: Any, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


@stands_for(any)
def any_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@stands_for(all)
def all_(iterable: Any) -> Any:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def best_of(choose: Any, items: Any) -> Any:
    if len(items) == 0:
        raise ValueError("An empty sequence has no least or greatest item.")
    best = items[0]
    for item in items:
        best = choose(best, item)
    return best


def extend(items: Any, more: Any) -> None:
    for item in more:
        items.append(item)


def repeat(items: Any, pattern: Any, times: Any) -> None:
    for _ in range(times):
        items.extend(pattern)

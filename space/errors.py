"""The errors that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class Error(Exception):
    """Anything that autotune refuses or fails to do."""


class InputError(Error):
    """A kernel, an argument or an option is wrong. The message has the place and the fix."""

    def __init__(self, message: str = "", line: int | None = None) -> None:
        super().__init__(message)
        self.line = line  # of the formula or the schedule, from 1, if the fault lies in one


class ScheduleError(InputError):
    """A schedule or a space cannot be read, or one of its steps is illegal."""


class BoundsError(Error, IndexError):
    """An index that was read from data lies outside its array."""

    def __init__(self, message: str = "", line: int = 1) -> None:
        super().__init__(message or "An index from data is out of bounds.")
        self.line = line  # of the formula, from 1


@contextmanager
def prefixed(place: str, kind: type[InputError] = InputError) -> Iterator[None]:
    """Put a place before the message of any such error that is raised inside."""
    try:
        yield
    except kind as error:
        raise kind(f"{place}{error}", error.line) from None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = list(known)
    folded = {each.casefold(): each for each in reversed(names)}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]}?"
    return f"Choose from {', '.join(names)}." if names else "There are none to choose from."

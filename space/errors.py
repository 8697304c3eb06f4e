"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """Anything that autotune refuses or fails to do."""


class InputError(Error):
    """A kernel, an argument or an option is wrong. The message has the place and the fix."""


class ScheduleError(InputError):
    """A schedule or a space cannot be read, or one of its steps is illegal."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    names = list(known)
    folded = {each.casefold(): each for each in reversed(names)}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]}?"
    return f"Choose from {', '.join(names)}." if names else "There are none to choose from."

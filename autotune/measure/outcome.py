"""What comes of measuring a candidate. A failure is a value, not an exception."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from space.errors import InputError

Rounds = list[list[float]]  # of a benchmark: in each, the seconds of every candidate's call
Value = TypeVar("Value")


@dataclass(frozen=True)
class Failure:
    status: Literal["wrong", "crash", "timeout", "invalid"]
    error: str


class Starvation(Failure):
    """Others have taken the memory. It says nothing of the candidate, so it is never logged."""


@dataclass(frozen=True)
class Built:
    """Machine code that has passed the check."""

    code: bytes
    rough_s: float  # the quickest of the check's calls, made cold and beside other work


def attempt(function: Callable[..., Value], *arguments: object) -> Value | Failure:
    try:
        return function(*arguments)
    except InputError as error:
        return Failure("invalid", str(error))
    except Exception as error:
        return Failure("crash", f"{function.__name__}: {type(error).__name__}: {error}")

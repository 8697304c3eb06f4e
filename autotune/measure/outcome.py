"""What comes of measuring a candidate. A failure is a value, not an exception."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Failure:
    status: Literal["wrong", "crash", "timeout", "invalid"]
    error: str


@dataclass(frozen=True)
class Built:
    """Machine code that has passed the check."""

    code: bytes
    rough_s: float  # the quickest of the check's calls, made cold and beside other work

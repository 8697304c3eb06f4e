"""Warnings about trouble that a call works around."""

import warnings

_given: set[str] = set()


def warn_once(message: str) -> None:
    # Python's own record of warnings is wiped whenever any library changes a filter.
    if message not in _given:
        _given.add(message)
        warnings.warn(f"autotune: {message}", RuntimeWarning, stacklevel=2)

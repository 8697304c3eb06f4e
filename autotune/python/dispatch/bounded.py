"""The bound on everything that a decorated function remembers of its calls."""

from collections.abc import Hashable
from typing import Any

from autotune.runtime.variants import MOST_VARIANTS


def trim(cache: dict[Hashable, Any]) -> bool:
    """Drop the oldest entry of a cache that has grown too large."""
    if is_full := len(cache) > MOST_VARIANTS:
        del cache[next(iter(cache))]
    return is_full

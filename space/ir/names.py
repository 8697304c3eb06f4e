"""How new names are made. Logged schedules use them, so no spelling here may change."""

from collections.abc import Container
from itertools import count


def underscored(name: str, taken: Container[str]) -> str:
    """The first that is free of `i`, `i_`, `i__` and so on."""
    while name in taken:
        name += "_"
    return name


def numbered(name: str, taken: Container[str]) -> str:
    """The first that is free of `X.copy`, `X.copy2`, `X.copy3` and so on."""
    return next(each for n in count(1) if (each := f"{name}{n if n > 1 else ''}") not in taken)


def bare(loop: str) -> str:
    """Without its stage: the `m` of `C.m`."""
    return loop.rpartition(".")[2]

"""The --size option."""

import re

from autotune.runtime.size_ranges import stated_size
from space.errors import InputError, prefixed


def parse_sizes(options: list[str] | None) -> dict[str, int | str]:
    sizes: dict[str, int | str] = {}
    for option in options or []:
        found = re.fullmatch(r"\s*(\w+)\s*=\s*(?:([0-9](?:_?[0-9]){0,30})|(.*\.\..*))\s*", option)
        if not found:
            raise InputError(
                f"--size {option}: give a name and a whole number, as in M=512, "
                "or a range, as in M=1..512."
            )
        with prefixed(f"--size {option}: "):
            sizes[found[1]] = stated_size(found[1], found[3] or int(found[2]))
    return sizes

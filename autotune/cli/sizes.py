"""The --size option."""

import re

from space.errors import InputError


def parse_sizes(options: list[str] | None) -> dict[str, int]:
    sizes = {}
    for option in options or []:
        found = re.fullmatch(r"\s*(\w+)\s*=\s*([0-9](?:_?[0-9]){0,30})\s*", option)
        if not found:
            raise InputError(f"--size {option}: give a name and a whole number, as in M=512.")
        sizes[found[1]] = int(found[2])
    return sizes

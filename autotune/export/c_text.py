"""The layout that every export's header has: a manual in a comment, macros and prototypes."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autotune.export.signature import Status
from autotune.phrases import one_line
from space.ir.types import HALVES, PARTS

C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
C_TYPES |= dict.fromkeys(HALVES, "uint16_t")  # not every compiler has a type for them

HEADER = """\
/*
{manual}
 */
#ifndef AUTOTUNE_H_{name}
#define AUTOTUNE_H_{name}

#include <stdbool.h>
#include <stdint.h>

{macros}

#ifdef __cplusplus
extern "C" {{
#endif

{functions}

#ifdef __cplusplus
}}
#endif

#endif
"""


class CParameter(NamedTuple):
    type: str
    meaning: str


def header_text(
    name: str,
    manual: str,
    numbers: Mapping[str, int],
    functions: Mapping[str, Sequence[CParameter]],
) -> str:
    """Every header defines the statuses alike, which C allows."""
    macros = {**{f"AUTOTUNE_{status.name}": status.value for status in Status}, **numbers}
    return HEADER.format(
        name=name,
        manual="\n".join(f" * {_commented(line)}".rstrip() for line in manual.splitlines()),
        macros="\n".join(f"#define {macro} {value}" for macro, value in macros.items()),
        functions="\n\n".join(_prototype(*each) for each in functions.items()),
    )


def c_type(type: str) -> str:
    """Of an element, or of each part of a complex one."""
    return C_TYPES.get(PARTS.get(type, type), f"{type}_t")


def as_bits(type: str) -> str:
    """What a parameter's comment adds where its C type does not tell."""
    return f", the bits of {type}" * (type in HALVES)


def _prototype(name: str, parameters: Sequence[CParameter]) -> str:
    """Names stand in comments, where no keyword and no macro of the program's can meet them."""
    types = [each.type + "," * (n < len(parameters)) for n, each in enumerate(parameters, 1)]
    lines = [
        f"    {type:<{max(map(len, types))}}  /* {_commented(each.meaning)} */"
        for type, each in zip(types, parameters, strict=True)
    ]
    return "\n".join([f"int {name}(", *(lines or ["    void"]), ");"])


def _commented(line: str) -> str:
    """Text that cannot open or close a comment, or form a trigraph."""
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", one_line(line))

"""The header of an export, which is also its manual."""

import re
from textwrap import dedent, fill, indent

from autotune.explain.subject import Subject
from autotune.export.constants import BLOCK, PreparedBlock
from autotune.export.cpu_check import needed_features
from autotune.export.identifiers import identifier
from autotune.export.signature import Status, by_value
from autotune.phrases import one_line
from autotune.system.abi import abi_of
from space.ir.program import Program, Workload
from space.ir.types import HALVES

C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}
C_TYPES |= dict.fromkeys(HALVES, "uint16_t")  # not every compiler has a type for them

MANUAL = """\
{label}, made by `autotune export`.

{formula}

Link:     {link}
CPU:      {cpu}
Threads:  {threads}
Arrays:   row-major with no gaps, and aligned as their elements are.
{constants}
Several threads may call it at once. It returns one of:

    AUTOTUNE_OK               the outputs are written
    AUTOTUNE_NO_MEMORY        malloc refused its scratch space
    AUTOTUNE_UNSUPPORTED_CPU  this processor lacks a feature that is listed above
    AUTOTUNE_OVERLAP          an array that is written shares bytes with another argument
    AUTOTUNE_BAD_INDEX        an index that was read from an array is out of bounds
{bad_size}
After a failure, nothing has been written{unless}. Its schedule:

{schedule}"""

CONSTANTS = """\
Prepare:  {name}_prepare packs the constants into {name}_prepared_bytes bytes of yours,
          which every call takes in their place. The arrays are not needed after that. The
          block may be copied, and calls are quickest if it is aligned to 64 bytes.
"""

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


def header(name: str, subject: Subject) -> str:
    source, workload, cpu = subject.source, subject.workload, subject.cpu
    features = ", ".join(needed_features(cpu)) or "no optional feature"
    architecture = cpu.triple.partition("-")[0]
    block = PreparedBlock(subject) if workload.program.constants else None
    functions = {name: workload.program}
    if block:
        functions = {f"{name}_prepare": block.preparing, name: block.calling}
    manual = MANUAL.format(
        constants=CONSTANTS.format(name=name) if block else "",
        link=abi_of(cpu.triple).link_command.format(name=name),
        unless="" if workload.program.checks_first else ",\nunless it is a bad index",
        bad_size=_bad_size(workload),
        label=one_line(source.name),
        formula=indent(dedent(source.definition.compute).strip(), "    "),
        cpu=fill(f"{cpu.name} ({architecture}), with {features}.", 85, subsequent_indent=" " * 10),
        threads=f"at most {workload.threads}, the caller's included.",
        schedule=indent(subject.schedule or "the plain loop nest", "    "),
    )
    return HEADER.format(
        name=name,
        manual="\n".join(f" * {commented(line)}".rstrip() for line in manual.splitlines()),
        macros="\n".join(_macros(name, workload, block)),
        functions="\n\n".join(
            "\n".join([f"int {function}(", *_parameters(program), ");"])
            for function, program in functions.items()
        ),
    )


def _bad_size(workload: Workload) -> str:
    if not workload.dynamic:
        return ""
    lines = ["AUTOTUNE_BAD_SIZES        a size is outside the range that is given beside it"]
    lines += [f"{'':26}or {each} is below 0" for each in workload.program.requires]
    return "".join(f"    {line}\n" for line in lines)


def _macros(name: str, workload: Workload, block: PreparedBlock | None) -> list[str]:
    """Every header defines the statuses alike, which C allows."""
    sizes = {f"{name}_prepared_bytes": block.bytes} if block else {}
    for size, value in workload.sizes.items():
        ends = workload.ranges.get(size)
        for end, number in zip(("min", "max"), ends, strict=True) if ends else [("", value)]:
            macro = identifier(f"{name} {size} {end}")
            while macro in (name, *sizes, *[f"{name}_prepare"] * bool(block)):
                macro += "_"
            sizes[macro] = number
    statuses = {f"AUTOTUNE_{status.name}": status.value for status in Status}
    return [f"#define {macro} {value}" for macro, value in (statuses | sizes).items()]


def _parameters(program: Program) -> list[str]:
    """Names stand in comments, where no keyword and no macro of the program's can meet them."""
    types = [f"{_c_type(program, name)}," for name in program.arguments]
    types += ["int64_t,"] * len(program.sizes)
    comments = [_described(program, name) for name in program.arguments]
    comments += [f"{size.name}: from {size.low} to {size.high}" for size in program.sizes]
    types[-1] = types[-1].removesuffix(",")
    width = max(map(len, types))
    return [
        f"    {type:<{width}}  /* {commented(comment)} */"
        for type, comment in zip(types, comments, strict=True)
    ]


def _c_type(program: Program, argument: str) -> str:
    type = program.tensors[argument].type
    element = "void" if argument == BLOCK else C_TYPES.get(type, f"{type}_t")
    if by_value(program, argument):
        return element
    return f"{element} *" if argument in program.outputs else f"const {element} *"


def _described(program: Program, argument: str) -> str:
    shape = "".join(f"[{extent}]" for extent in program.tensors[argument].dims)
    shape += ", the parts of complex numbers" * program.tensors[argument].is_complex
    shape += as_bits(program.tensors[argument].type)
    if argument not in program.outputs:
        return f"{argument}{shape}: read"
    return f"{argument}{shape}: {'updated in place' if argument in program.inputs else 'written'}"


def as_bits(type: str) -> str:
    """What a parameter's comment adds where its C type does not tell."""
    return f", the bits of {type}" * (type in HALVES)


def commented(line: str) -> str:
    """Text that cannot open or close a comment, or form a trigraph."""
    return re.sub(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?", r" \g<0>", one_line(line))

"""The header of an exported kernel, which is also its manual."""

from textwrap import dedent, fill, indent

from autotune.explain.subject import Subject
from autotune.export.c_text import CParameter, as_bits, c_type, header_text
from autotune.export.constants import BLOCK, PreparedBlock
from autotune.export.cpu_check import needed_features
from autotune.export.identifiers import identifier
from autotune.export.signature import by_value
from autotune.phrases import one_line
from autotune.system.abi import abi_of
from space.ir.names import underscored
from space.ir.program import Program, Workload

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
    prototypes = {function: _parameters(program) for function, program in functions.items()}
    return header_text(name, manual, _macros(name, workload, block), prototypes)


def _bad_size(workload: Workload) -> str:
    if not workload.dynamic:
        return ""
    lines = ["AUTOTUNE_BAD_SIZES        a size is outside the range that is given beside it"]
    lines += [f"{'':26}or {each} is below 0" for each in workload.program.requires]
    return "".join(f"    {line}\n" for line in lines)


def _macros(name: str, workload: Workload, block: PreparedBlock | None) -> dict[str, int]:
    macros = {f"{name}_prepared_bytes": block.bytes} if block else {}
    functions = [name, f"{name}_prepare"] if block else [name]
    for size, value in workload.sizes.items():
        ends = workload.ranges.get(size)
        for end, number in zip(("min", "max"), ends, strict=True) if ends else [("", value)]:
            macros[underscored(identifier(f"{name} {size} {end}"), [*functions, *macros])] = number
    return macros


def _parameters(program: Program) -> list[CParameter]:
    arrays = [CParameter(_passed_as(program, x), _described(program, x)) for x in program.arguments]
    ranges = [f"{size.name}: from {size.low} to {size.high}" for size in program.sizes]
    return arrays + [CParameter("int64_t", each) for each in ranges]


def _passed_as(program: Program, argument: str) -> str:
    element = "void" if argument == BLOCK else c_type(program.tensors[argument].type)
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

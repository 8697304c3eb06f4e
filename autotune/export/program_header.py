"""The C signature of a function that is compiled whole, and its header."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from textwrap import fill, indent
from typing import NamedTuple

from autotune.export.c_text import CParameter, as_bits, c_type, header_text
from autotune.export.cpu_check import needed_features
from autotune.phrases import one_line
from autotune.system.abi import abi_of
from space.cpu import Cpu
from space.errors import InputError
from space.frontend.programs.code import Exit, View, statements
from space.frontend.programs.inputs import Input
from space.frontend.programs.numbers import parts
from space.frontend.programs.printer import Printer
from space.frontend.programs.translate import SerialProgram
from space.frontend.terms.nodes import Term
from space.ir.types import TYPES

MANUAL = """\
{label}, made by `autotune export`.

{source}

Link:     {link}
CPU:      {cpu}
Arrays:   row-major with no gaps, and aligned as their elements are. A complex number is a pair.
          An array that is returned comes from malloc, and is the caller's to free.

Several threads may call it at once. It returns one of:

    AUTOTUNE_OK               the results are written
    AUTOTUNE_NO_MEMORY        malloc refused
    AUTOTUNE_UNSUPPORTED_CPU  this processor lacks a feature that is listed above
    AUTOTUNE_BAD_INDEX        the function has raised IndexError
    AUTOTUNE_RAISED           it has raised another exception
    AUTOTUNE_BAD_SIZES        an array that is written overlaps another, or one of these is false:

{conditions}"""


class Passed(NamedTuple):
    """A parameter, as C and as LLVM see it."""

    c: str
    llvm: str
    meaning: str


@dataclass(frozen=True)
class CSignature:
    program: SerialProgram
    parameters: Sequence[Passed]

    @staticmethod
    def of(program: SerialProgram) -> "CSignature":
        bare = CSignature(program, ())
        exits = [x for x in statements(program.body) if isinstance(x, Exit) and not x.fails]
        results = {
            tuple(x for n, value in enumerate(values) for x in _result(f"result{n}", value))
            for values in ([x for x in each.values if not bare.is_argument(x)] for each in exits)
        }
        if len(results) > 1:
            raise InputError("A C function has one type of result. Make each return alike.")
        given = [x for each in program.inputs for x in _input(each, each in program.written)]
        return CSignature(program, [*given, *next(iter(results), ())])

    def is_argument(self, value: Term | View) -> bool:
        return isinstance(value, View) and any(value == x.value for x in self.program.inputs)


def _input(input: Input, is_written: bool) -> Iterator[Passed]:
    view, name, bits = input.value, input.name, as_bits(input.value.type)
    if not isinstance(view, View):
        yield from (Passed(c_type(x.type), TYPES[x.type].stored, name + bits) for x in parts(view))
    elif view.memory.layout != "dense" or (input.path is not None and input.is_transposed):
        raise InputError(f"C takes arrays that are row-major. Give the example {name}.copy().")
    elif input.path is None and is_written:
        raise InputError(f"C cannot write the captured array {name}. Pass it as an argument.")
    elif input.path is not None:
        sizes = [f"{name}{n}" for n in range(len(view.shape))]
        shape = "".join(f"[{size}]" for size in sizes)
        role = f"{name}{shape}{bits}: {'updated' if is_written else 'read'}"
        yield Passed(f"{'' if is_written else 'const '}{c_type(view.type)} *", "ptr", role)
        yield from (Passed("int64_t", "i64", size) for size in sizes)


def _result(name: str, value: Term | View) -> Iterator[Passed]:
    is_array = isinstance(value, View)
    role = f"receives {name}{as_bits(value.type)}"
    yield Passed(f"{c_type(value.type)} *{'*' * is_array}", "ptr", role)
    for n in range(len(value.shape) if isinstance(value, View) else 0):
        yield Passed("int64_t *", "ptr", f"receives the extent {n} of {name}")


def program_header(name: str, label: str, source: str, signature: CSignature, cpu: Cpu) -> str:
    features, printer = ", ".join(needed_features(cpu)) or "no optional feature", Printer()
    conditions = [f"{printer.index(each)} >= 0" for each in signature.program.assumptions]
    manual = MANUAL.format(
        label=one_line(label),
        source=indent(source.rstrip(), "    "),
        link=abi_of(cpu.triple).link_command.format(name=name),
        cpu=fill(f"{cpu.name}, with {features}.", 85, subsequent_indent=" " * 10),
        conditions=indent("\n".join(conditions), " " * 8),
    )
    parameters = [CParameter(each.c, each.meaning) for each in signature.parameters]
    return header_text(name, manual, {}, {name: parameters})

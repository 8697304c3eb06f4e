"""What the bytecode of the lines that ran mentions, which bounds what they can have read."""

import dis
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from types import CodeType
from typing import Any

from autotune.python.origin import Origin, origin

# Code that uses one of these can read any attribute.
_REFLECTIVE_NAMES = {"__dict__", "__getattribute__", "__getstate__", "__reduce_ex__", "format"}
_COMPARING = ("index", "count", "eq", "ne")
# These use reflection only on their own objects.
_INCURIOUS = {"abc", "collections", "contextlib", "enum", "fractions", "functools", "re", "typing"}


class Mentions:
    """`ran` has each code that ran, with its globals and the instructions of those lines."""

    def __init__(self, ran: Iterable[tuple[CodeType, Any, list[dis.Instruction]]]) -> None:
        self.variables: dict[CodeType, set[str]] = {}  # of each code's closure
        self.attributes: set[str] = set()  # and strings, which may name one
        self.is_reflective = False  # it may read attributes that it does not name
        # For each `is` that ran, the global or attribute on its right, or None for a variable.
        self.compared: set[str | None] = set()
        self.tests_equality = False  # of two objects, which may read all of their attributes
        for code, namespace, instructions in ran:
            variables = self.variables.setdefault(code, set())
            for before, each in pairwise(instructions):
                if each.opcode in dis.hasfree:
                    variables.add(each.argval)
                elif _may_name_attribute(each):
                    self.attributes.add(each.argval)
                    if each.argval in _REFLECTIVE_NAMES and is_curious(namespace):
                        self.is_reflective = True
                if _tests_identity(before, each) and origin(namespace) is not Origin.STANDARD:
                    is_named = each.opname == "IS_OP" and before.opcode in dis.hasname
                    self.compared.add(before.argval if is_named else None)
                self.is_reflective |= each.opname == "MATCH_CLASS"
                self.tests_equality |= _tests_equality(before, each)


def _may_name_attribute(instruction: dis.Instruction) -> bool:
    if instruction.opname == "LOAD_CONST":
        return type(instruction.argval) is str
    return instruction.opcode in dis.hasname and "GLOBAL" not in instruction.opname


def _tests_identity(before: dis.Instruction, instruction: dis.Instruction) -> bool:
    if instruction.opname == "IS_OP":
        return before.opname != "LOAD_CONST"
    return (instruction.opname, instruction.argval) == ("LOAD_GLOBAL", "id")


def _tests_equality(before: dis.Instruction, instruction: dis.Instruction) -> bool:
    if instruction.opname == "CONTAINS_OP" or instruction.argrepr in ("==", "!="):
        return before.opname != "LOAD_CONST"
    return instruction.opcode in dis.hasname and instruction.argval in _COMPARING


def names_its_attribute(following: list[dis.Instruction]) -> bool:
    """Whether these follow `getattr` in a call such as `getattr(a.b, "c")`."""
    kinds = " ".join(each.opname for each in following[:16])
    owner, default = r"LOAD_\w+( LOAD_ATTR)*", r"( LOAD_(CONST|FAST|GLOBAL|DEREF)( LOAD_ATTR)*)?"
    return bool(re.match(f"{owner} LOAD_CONST{default} (PRE)?CALL", kinds))


def is_curious(namespace: Mapping[str, Any]) -> bool:
    """Whether reflection in this module may be aimed at the user's objects."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return origin(namespace) is not Origin.STANDARD or package not in _INCURIOUS

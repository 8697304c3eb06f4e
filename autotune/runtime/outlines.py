"""What a call needs to know of a long formula, kept in the code cache so that it is derived once.

An outline is a program without its stages. A call whose code is in the cache needs no more, and
whatever asks for the stages has them derived then. Entries are JSON, under the formula's own text.
"""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any, SupportsIndex, TypeVar

import numpy as np

from autotune.runtime import code_cache
from autotune.runtime.size_classes import Box, Sizes
from space.cpu import Cpu
from space.frontend.formula.definition import Definition, Parameter, Spelling, checked_spelling
from space.frontend.formula.ranged import ranged
from space.ir.index import Index, Piece, Size
from space.ir.program import Program, Tensor, Workload

LONG_FORMULA = 12  # lines. A shorter one is derived in a few milliseconds, and gets no files

_FIELDS: dict[type, Sequence[str]] = {
    Size: Size._fields,
    **{kind: [each.name for each in fields(kind) if each.init] for kind in (Index, Piece, Tensor)},
}
_CLASSES = {kind.__name__: kind for kind in _FIELDS}
_OF_PROGRAM = [each.name for each in fields(Program) if each.name not in ("stages", "derived")]
_OF_WORKLOAD = [each.name for each in fields(Workload) if each.name != "program"]

T = TypeVar("T")


def is_long(compute: str) -> bool:
    return compute.count("\n") + 1 >= LONG_FORMULA


def spelling_of(compute: str, *declared: tuple[Parameter, ...]) -> Spelling:
    """`checked_spelling`. A formula that is refused leaves no entry."""
    check = partial(checked_spelling, compute, *declared)
    return _remembered(compute, ("spelling", compute, declared), check, tuple, Spelling._make)


def program_of(definition: Definition, sizes: Sizes) -> Program:
    """`Definition.program`."""
    derive, recipe = partial(definition.program, sizes), ("program", definition.to_json(), sizes)
    return _remembered(definition.compute, recipe, derive, _outline, partial(_Outlined, derive))


def ranged_of(
    definition: Definition, exact: Workload, ranges: Box, cpu: Cpu, facts: Sequence[str]
) -> Workload:
    """`ranged`."""
    if not ranges:
        return exact
    derive = partial(ranged, definition, exact, ranges, cpu, facts=facts)

    def describe(workload: Workload) -> object:
        return _outline(workload.program), {name: getattr(workload, name) for name in _OF_WORKLOAD}

    def restore(entry: Any) -> Workload:
        return replace(exact, program=_Outlined(lambda: derive().program, entry[0]), **entry[1])

    call = exact.signature, exact.kept_exact, ranges, bool(cpu.gpu), facts
    recipe = "ranged", definition.to_json(), call
    return _remembered(definition.compute, recipe, derive, describe, restore)


class _Outlined(Program):
    """It passes for a `Program` with `==`, `replace` and `pickle`, each of which asks for all."""

    def __init__(self, derive: Callable[[], Program], outline: Mapping[str, Any]) -> None:
        vars(self).update(outline, whole_program=cache(derive))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return vars(self)["whole_program"]().__reduce_ex__(protocol)

    __class__: Any = Program
    stages: Any = property(lambda self: self.whole_program().stages)
    derived: Any = property(lambda self: self.whole_program().derived)
    operations: Any = property(lambda self: vars(self)["operations"])


def _outline(program: Program) -> object:
    return {name: getattr(program, name) for name in (*_OF_PROGRAM, "operations")}


def _remembered(
    compute: str,
    recipe: object,
    derive: Callable[[], T],
    describe: Callable[[T], object],
    restore: Callable[[Any], T],
) -> T:
    """The `repr` of `recipe` is all that decides the result, beside the code that derives it."""
    if not is_long(compute):
        return derive()
    key = repr((code_cache.compiler_fingerprint(), sys.version, np.__version__, recipe))
    if (entry := code_cache.read(key)) is not None:
        return restore(_decoded(json.loads(entry)))
    result = derive()
    code_cache.write(key, json.dumps(_encoded(describe(result))).encode())
    return result


def _encoded(value: Any) -> Any:
    """A tuple, a mapping or one of `_CLASSES` is a list that starts with what it is."""
    if names := _FIELDS.get(type(value)):
        return [type(value).__name__, *[_encoded(getattr(value, name)) for name in names]]
    if isinstance(value, tuple):
        return ["tuple", *map(_encoded, value)]
    if isinstance(value, Mapping):
        return ["dict", *map(_encoded, value.items())]
    return int(value) if isinstance(value, np.integer) else value


def _decoded(value: list[Any]) -> Any:
    name, *items = [_decoded(each) if type(each) is list else each for each in value]
    if kind := _CLASSES.get(name):
        return kind(**dict(zip(_FIELDS[kind], items, strict=True)))
    return tuple(items) if name == "tuple" else dict(items)

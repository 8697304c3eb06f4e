"""A kernel's formula and declarations, which become a program once the sizes are known."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from numbers import Integral
from types import MappingProxyType
from typing import NamedTuple

from space.analysis.domain import axis_to
from space.errors import InputError, suggest
from space.frontend.formula.checks import add_checks
from space.frontend.formula.complexes import expand_complex
from space.frontend.formula.constants import with_constants
from space.frontend.formula.contraction import round_products
from space.frontend.formula.declarations import (
    MAX_ELEMENTS,
    Parameter,
    declare,
    dimension_index,
    python_name,
)
from space.frontend.formula.in_place import copy_old_values
from space.frontend.formula.lines import translate_lines
from space.frontend.formula.names import check_names, size_uses
from space.frontend.formula.narrowing import narrow_accumulators
from space.frontend.formula.node_count import MAX_STAGES
from space.frontend.formula.requirements import Requirements, with_derived_scalars
from space.frontend.formula.shape_inference import infer_shapes
from space.frontend.formula.syntax import MAX_LINES, SizeError, located, parse_lines, refuse_over
from space.frontend.formula.time_loop import check_steps, check_time_loop
from space.ir.index import Index, constant
from space.ir.parts import LONGEST_PART, length_of
from space.ir.program import Program, Tensor

__all__ = ["Definition", "Parameter", "Spelling", "checked_spelling"]

_TRIAL_SIZE = 8  # any would do: a fault that depends on it is not reported


class Spelling(NamedTuple):
    size_names: tuple[str, ...]
    lines: tuple[str, ...]  # canonical


@lru_cache(16)  # a function is traced twice
def checked_spelling(
    compute: str,
    inputs: tuple[Parameter, ...],
    outputs: tuple[Parameter, ...],
    between: tuple[Parameter, ...],
) -> Spelling:
    """Refuse whatever is wrong with a formula at every size."""
    lines, declared = parse_lines(compute), inputs + outputs + between
    check_names(lines, inputs, outputs, between)
    check_time_loop(lines, declared)
    names = [name for parameter in declared for name in parameter.size_names]
    sizes = dict.fromkeys([*names, *size_uses(lines, declared)], constant(_TRIAL_SIZE))
    # Shapes play no part in typing, and real ones could be negative at the trial size.
    shapeless = {p.name: Tensor(p.name, p.type, (1,) * p.rank) for p in declared}
    with suppress(SizeError):
        translate_lines(lines, shapeless, [p.name for p in inputs], sizes)
    return Spelling(tuple(sizes), tuple(map(str, lines)))


@dataclass(frozen=True)
class Definition:
    compute: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    intermediates: tuple[Parameter, ...]
    size_names: tuple[str, ...]
    identity: str  # the same however the formula is laid out or commented
    fastmath: bool = field(default=False, kw_only=True)
    constants: tuple[str, ...] = field(default=(), kw_only=True)  # among the inputs, in their order
    lines: tuple[str, ...] = field(default=(), kw_only=True, repr=False, compare=False)  # canonical

    @staticmethod
    def parse(
        compute: str,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        intermediates: Mapping[str, str] = MappingProxyType({}),
        fastmath: bool = False,
        constants: Collection[str] = (),
        *,
        check: Callable[..., Spelling] = checked_spelling,
    ) -> Definition:
        """Read a kernel, and refuse whatever is wrong at every size."""
        ins, outs = _declare_all("input", inputs), _declare_all("output", outputs)
        between = _declare_all("intermediate", intermediates)
        if not isinstance(compute, str):
            raise InputError('compute must be text, such as "Y[i] = 2 * X[i]".')
        names, lines = check(compute, ins, outs, between)
        return Definition(compute, ins, outs, between, names, "", lines=lines)._with(
            fastmath, constants
        )

    def _with(self, fastmath: bool, constants: Collection[str]) -> Definition:
        if not isinstance(fastmath, bool):
            raise InputError(f"fastmath must be True or False, not {fastmath!r}.")
        declared = [_pairs(self.inputs), _pairs(self.outputs), sorted(_pairs(self.intermediates))]
        constants = _checked_constants(constants, self.inputs, self.outputs)
        options = [*["fastmath"] * fastmath, *[constants] * bool(constants)]
        identity = sha256(json.dumps([self.lines, *declared, *options]).encode()).hexdigest()
        return replace(self, identity=identity, fastmath=fastmath, constants=constants)

    def with_fastmath(self, fastmath: bool | None) -> Definition:
        """With the option on or off, which makes it another kernel. None leaves it as it is."""
        if fastmath is None or fastmath is self.fastmath:
            return self
        return self._with(fastmath, self.constants)

    def with_constants(self, names: Collection[str]) -> Definition:
        """With just these inputs constant, which makes it another kernel."""
        if {*names} == {*self.constants}:
            return self
        return self._with(self.fastmath, tuple(names))

    def to_json(self) -> str:
        groups = ("inputs", "outputs", "intermediates")
        fields = {group: dict(_pairs(getattr(self, group))) for group in groups}
        given = {"fastmath": self.fastmath, "constants": self.constants}
        options = {name: value for name, value in given.items() if value}
        return json.dumps({"compute": self.compute, **fields, **options})

    @staticmethod
    def from_json(text: str) -> Definition:
        try:
            return Definition.parse(**json.loads(text))
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"A stored kernel cannot be read: {error}.") from None

    def bind(
        self, shapes: Mapping[str, tuple[int, ...]], defaults: Mapping[str, int]
    ) -> dict[str, int]:
        """The sizes that the inputs' shapes show. The others come from `defaults`."""
        shown: dict[str, int] = {}
        witness: dict[str, str] = {}
        for parameter in self.inputs:
            shape = shapes[parameter.name]
            if len(shape) != parameter.rank:
                raise InputError(
                    f"{parameter.name} has shape {shape}, of rank {len(shape)}. "
                    f"Expected {parameter}, of rank {parameter.rank}."
                )
            for dimension, extent in zip(parameter.dimensions, shape, strict=True):
                if dimension.isidentifier() and dimension not in shown:
                    shown[dimension], witness[dimension] = extent, parameter.name
        given = {python_name(name): size for name, size in defaults.items()} | shown
        sizes = self._checked({name: given[name] for name in self.size_names if name in given})
        for parameter in self.inputs:
            shape, expected = tuple(shapes[parameter.name]), parameter.tensor(sizes).shape
            if shape != expected:
                origins = ", ".join(
                    f"{name} = {sizes[name]} from {witness.get(name, 'the sizes')}"
                    for name in dict.fromkeys(parameter.size_names)
                )
                raise InputError(
                    f"{parameter.name} has shape {shape}. Expected {parameter}, which is "
                    f"{expected}{' with ' if origins else ''}{origins}."
                )
        return sizes

    def program(self, sizes: Mapping[str, int]) -> Program:
        sizes = self._checked(sizes)
        return self.program_over(
            {n: constant(size) for n, size in sizes.items()}, Requirements(sizes)
        )

    def program_over(self, sizes: Mapping[str, Index], required: Requirements) -> Program:
        """Some of these sizes may be read at run time, and `required` gets their conditions."""
        parameters = self.inputs + self.outputs + self.intermediates
        declared = {p.name: _tensor(p, sizes, required) for p in parameters}
        inputs, outputs = tuple(p.name for p in self.inputs), tuple(p.name for p in self.outputs)
        lines = parse_lines(self.compute)
        unsized = translate_lines(lines, declared, inputs, sizes)
        arguments = {name: declared[name] for name in inputs + outputs}
        is_ranged = any(size.terms for size in sizes.values())
        for stage in unsized if is_ranged else ():
            required.of_numbers(stage)
        stages, tensors = infer_shapes(unsized, arguments, outputs, required)
        refuse_over(MAX_STAGES, len(stages), "stages")
        program = add_checks(Program(tensors, inputs, outputs, tuple(stages)))
        check_steps(program, lines, required)
        program = copy_old_values(expand_complex(program))
        repeated = [stage for stage in program.stages if stage.time]
        refuse_over(LONGEST_PART, length_of(repeated), "stages in its time loop")
        program = with_derived_scalars(program) if is_ranged else program
        declared_types = {stage.tensor for stage in unsized if stage.shape is not None}
        program = round_products(narrow_accumulators(program, declared_types))
        return replace(with_constants(program, self.constants), fastmath=self.fastmath)

    def check_size_name(self, name: str) -> None:
        if name not in self.size_names:
            raise InputError(f"The kernel has no size {name}. {suggest(name, self.size_names)}")

    def _checked(self, given: Mapping[str, int]) -> dict[str, int]:
        sizes = {python_name(str(name)): size for name, size in given.items()}
        for name, size in sizes.items():
            self.check_size_name(name)
            if isinstance(size, bool) or not isinstance(size, Integral):
                raise InputError(f"The size {name} is {size!r}. Give it a whole number.")
            if not 0 <= size <= MAX_ELEMENTS:
                raise InputError(f"The size {name} is {size}. Give it a value from 0 to 2**56.")
        for name in self.size_names:
            if name not in sizes:
                self._refuse_missing(name)
        return {name: int(sizes[name]) for name in self.size_names}

    def _refuse_missing(self, name: str) -> None:
        fix = f"Set it under [sizes], with --size {name}=8, or with sizes={{{name!r}: 8}}."
        declared = self.inputs + self.outputs + self.intermediates
        if any(name in parameter.size_names for parameter in declared):
            raise InputError(f"The size {name} has no value. {fix}")
        line = size_uses(parse_lines(self.compute), declared)[name]
        with located(line.number, line.text):
            raise InputError(
                f"{name} is not an index or a tensor, and no size of that name has a value.\n"
                f"If it is an index, put it on the left side or loop over it: sum(... for {name} "
                f"in range(N)). If it is a size: {fix}"
            )


def _checked_constants(
    names: object, inputs: tuple[Parameter, ...], outputs: tuple[Parameter, ...]
) -> tuple[str, ...]:
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise InputError(f'constants must be a list of inputs, such as ["B"], not {names!r}.')
    known, given = [each.name for each in inputs], {python_name(name) for name in names}
    for name in sorted(given):
        if name in [each.name for each in outputs]:
            raise InputError(f"{name} is written, so it cannot be among the constants.")
        if name not in known:
            raise InputError(f"constants has {name}, which is no input. {suggest(name, known)}")
    return tuple(filter(given.__contains__, known))


def _tensor(parameter: Parameter, sizes: Mapping[str, Index], required: Requirements) -> Tensor:
    tensor = parameter.tensor(required.call)
    if not any(sizes[name].terms for name in parameter.size_names):
        return tensor
    dims = [dimension_index(text, sizes) for text in parameter.dimensions]
    for dim in dims:
        required.of_index(dim)
        required.hold(dim)
    return tensor.over([axis_to("", dim) for dim in dims])


def _declare_all(role: str, entries: Mapping[str, str]) -> tuple[Parameter, ...]:
    if not isinstance(entries, Mapping):
        raise InputError(f'{role}s must map names to types, as in {{"X": "float32[N]"}}.')
    refuse_over(MAX_LINES, len(entries), f"{role}s")
    return tuple(declare(role, name, text) for name, text in entries.items())


def _pairs(parameters: tuple[Parameter, ...]) -> list[tuple[str, str]]:
    return [(parameter.name, str(parameter)) for parameter in parameters]

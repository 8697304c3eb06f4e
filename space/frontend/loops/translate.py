"""A Python function and the shapes and types of its arguments, to a formula.

1. `statements` walks the syntax, inlines helpers, folds constants, and records stores.
2. `dependence` proves that each store can run apart from the others, or finds the time loop.
3. `lines` turns each store into an equation, `tidy` merges those, and the printer writes them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from space.errors import InputError
from space.frontend.loops.big_integers import fits_64_bits
from space.frontend.loops.captures import Captures
from space.frontend.loops.dependence import can_be_time_loop, dependences
from space.frontend.loops.recorder import Learnt, Recorder, Restart
from space.frontend.loops.sequences import Borrowed, like
from space.frontend.loops.statements import FindSource, Statements
from space.frontend.loops.stores import RecordedStore
from space.frontend.loops.tidy import tidy_blocks
from space.frontend.loops.views import ArrayRef
from space.frontend.loops.wrapping import wrap_warning
from space.frontend.terms.nodes import Read, Tensor, Term, reads
from space.frontend.terms.printer import Formula, Printer
from space.frontend.terms.promotion import widening


@dataclass(frozen=True)
class Output:
    """In the function's result: one of the formula's outputs."""

    position: int
    weak: bool = False  # the function returns it as a Python number


@dataclass(frozen=True)
class Argument:
    """In the function's result: one of its own arrays."""

    name: str


@dataclass(frozen=True)
class Translated:
    """The formula's inputs are the arguments that `captures` lists, then the captured arrays."""

    formula: Formula
    captures: Captures
    result: Any  # an `Output`, an `Argument`, a plain object such as None, or a tuple of them
    warning: str | None


def translate(
    function: FunctionType, arguments: Mapping[str, Any], find: FindSource, widen: bool = False
) -> Translated:
    learnt = Learnt()
    while True:
        with suppress(Restart):
            with widening(widen):
                captures, returned = _read(function, arguments, find, learnt)
            if not captures.recorder.tie_sizes():
                learnt.sizes.place = None
                with widening(False):  # every conversion is spelled out by now
                    _check_order(captures.recorder.stores, learnt)
                    return _translated(captures, returned, warns=not widen)


def _read(
    function: FunctionType, arguments: Mapping[str, Any], find: FindSource, learnt: Learnt
) -> tuple[Captures, Any]:
    source = find(function)
    recorder = Recorder(learnt, source.place(source.node.lineno))
    captures = Captures(recorder)
    try:
        values = captures.bind(arguments)
        returned = _stored(recorder, Statements(function, captures, find).run(values))
    except InputError as error:
        raise recorder.place.error(error) from None
    except RecursionError:
        raise recorder.place.error("This nests too deeply. Name its parts.") from None
    for product in recorder.products:
        if not fits_64_bits(product, arguments):
            learnt.constants |= {read.tensor.name for read in reads(product)}
            learnt.carried.clear()
            raise Restart
    return captures, returned


def _stored(recorder: Recorder, value: Any) -> Any:
    """What the function returns, with each number in a tensor of its own."""
    if isinstance(value, Borrowed):
        raise InputError("A captured list cannot be returned. Return a copy.")
    if isinstance(value, tuple):
        return like(value, [_stored(recorder, item) for item in value])
    if isinstance(value, ArrayRef) and value != ArrayRef.of(value.element.tensor):
        raise InputError(f"Only a whole array can be returned, not a view of {value.name}.")
    if not isinstance(value, Term | ArrayRef | str | None):
        raise InputError("A kernel returns numbers and arrays, or a tuple of them.")
    return recorder.name("result", value) if isinstance(value, Term) else value


def _check_order(stores: Sequence[RecordedStore], learnt: Learnt) -> None:
    dependence = next(dependences(stores), None)
    if dependence is None:
        return
    if not can_be_time_loop(dependence, stores):
        raise dependence.refusal()
    if learnt.time_loop:
        raise dependence.sink.store.place.error(
            "This is in a second loop that has to stay serial. Make it a kernel of its own."
        )
    learnt.time_loop = dependence.loop.name
    raise Restart


def _translated(captures: Captures, returned: Any, warns: bool) -> Translated:
    recorder = captures.recorder
    inputs = [*captures.arguments, *[tensor for tensor, _ in captures.arrays.values()]]
    written = {store.target.tensor for store in recorder.stores}
    outputs = [tensor for tensor in inputs if tensor in written]
    result = _result(returned, captures, outputs)
    if not outputs:
        raise recorder.place.error("The function writes no array and returns nothing new.")
    blocks = tidy_blocks(recorder.stores, recorder.sizes, outputs + recorder.assertions)

    def checked(clamps: bool) -> Formula:
        printer = Printer(recorder.sizes, clamps)
        for parameter in list[Tensor | str]([*sorted(recorder.learnt.counts), *inputs]):
            printer.name(parameter)
        try:
            formula = printer.write(blocks, inputs, outputs)
            formula.definition.program(formula.sizes)
        except InputError as error:
            place = printer.places[(error.line or 1) - 1]
            raise place.error(f"As a formula: {error}") from None
        return formula

    try:
        formula = checked(clamps=False)
    except InputError:  # every read is proved to be in bounds, but the formula's check sees less
        formula = checked(clamps=True)
    captures.fixed |= recorder.sizes.pinned_counts()
    warning = wrap_warning(recorder.stores, outputs) if warns else None
    return Translated(formula, captures, result, warning)


def _result(value: Any, captures: Captures, outputs: list[Tensor]) -> Any:
    """Describe the function's result, and add to the outputs what it needs."""
    if isinstance(value, tuple):
        return like(value, [_result(item, captures, outputs) for item in value])
    if not isinstance(value, ArrayRef | Read):
        return value
    element = value.element if isinstance(value, ArrayRef) else value
    if element.tensor in captures.arguments:
        return Argument(captures.arguments[element.tensor])
    if element.tensor.is_input:
        raise captures.recorder.place.error("A captured array cannot be returned. Return a copy.")
    if element.tensor not in outputs:
        outputs.append(element.tensor)
    return Output(outputs.index(element.tensor), element.weak)

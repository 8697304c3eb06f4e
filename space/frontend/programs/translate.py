"""A Python function and the types of its arguments, to a program of serial code and regions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from types import FunctionType
from typing import Any

import numpy as np

from space.errors import InputError
from space.frontend.loops.logic import negate
from space.frontend.loops.recorder import Restart
from space.frontend.loops.statements import FindSource, Source
from space.frontend.programs.accumulators import with_accumulators
from space.frontend.programs.checks import with_fast_paths
from space.frontend.programs.code import Body, Exit, If, Overlap, View
from space.frontend.programs.expressions import Poisoned
from space.frontend.programs.frames import Frame
from space.frontend.programs.inputs import Input, Inputs
from space.frontend.programs.liveness import parameters_of
from space.frontend.programs.regions import with_regions
from space.frontend.programs.tidy import tidy
from space.frontend.programs.wrapping import wrap_warning
from space.frontend.programs.writer import Cause, Ended, TooLarge, Writer
from space.frontend.terms.nodes import Test
from space.frontend.terms.promotion import widening
from space.ir.index import Index

UNFIT = Exit((), lambda: None, InputError)  # the arguments need other code, and nothing has run


class Refused(InputError):
    """A function cannot be compiled whole."""

    def __init__(self, causes: Sequence[Cause], captured: Inputs | None = None) -> None:
        self.causes, self.captured = list(dict.fromkeys(causes)), captured
        super().__init__("\n\n".join(map(str, self.causes)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Refused, (self.causes,)


@dataclass(frozen=True)
class SerialProgram:
    body: Body
    captured: Inputs
    written: tuple[Input, ...]  # the arrays that it may write
    lines: tuple[int, ...]  # of the function's statements
    assumptions: Sequence[Index]  # each is 0 or more
    warning: str | None

    @property
    def inputs(self) -> Sequence[Input]:
        return self.captured.inputs


def translate(
    function: FunctionType,
    source: Source,
    arguments: Mapping[str, Any],
    find: FindSource,
    widen: bool = False,
    may_assume: bool = True,
) -> SerialProgram:
    """With `may_assume`, the code is for arguments whose sizes relate as these do."""
    find, lists, methods = cache(find), dict[object, list[Any]](), set[Any]()
    shared: list[tuple[int, int]] = []  # inputs that may overlap, of which some do
    while True:
        w = Writer(source.place(source.node.lineno), may_assume, lists, methods)
        inputs = Inputs(w, may_overlap=bool(shared))
        with suppress(Restart), widening(widen):
            _read(Frame(w, inputs, function, source, find), inputs, arguments)
            arrays = {n: x for n, x in enumerate(inputs.inputs) if isinstance(x.value, View)}
            if not shared:
                written = [n for n, x in arrays.items() if _view(x).memory.roots & w.written]
            pairs = shared or [pair for pair in combinations(arrays, 2) if {*pair} & {*written}]
            if not shared and any(_overlap(arrays[m], arrays[n]) for m, n in pairs):
                shared = pairs
                continue
            with widening(False):  # every conversion is spelled out by now
                views = tuple((_view(arrays[m]), _view(arrays[n])) for m, n in pairs)
                entry = _entry_tests(w, views, bool(shared))
                plain = tidy(w.body)
                body = with_accumulators(with_fast_paths(with_regions(plain)))
            changed = tuple(arrays[n] for n in written)
            return SerialProgram(
                [*entry, *body],
                inputs,
                changed,
                tuple(sorted(w.lines)),
                w.bounds.assumptions,
                wrap_warning(plain, w.narrow),
            )


def _read(frame: Frame, inputs: Inputs, arguments: Mapping[str, Any]) -> None:
    w = frame.w
    try:
        node, defaults = frame.source.node, frame.function.__defaults__ or ()
        names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        usual = dict(zip(names[::-1], defaults[::-1] if node.args.defaults else (), strict=False))
        values = {
            name: inputs.argument(name, value, (n,), is_usual=usual.get(name) is value)
            for n, (name, value) in enumerate(arguments.items())
        }
        with suppress(Ended, Poisoned):
            frame.run({name: values[name] for name in parameters_of(node)})
    except InputError as error:
        w.causes.append(Cause(w.place, str(error)))
    except (TooLarge, RecursionError):
        w.causes.append(Cause(frame.called_at, "This function is too large to compile whole."))
    if w.causes:
        raise Refused(w.causes, inputs)


def _entry_tests(w: Writer, pairs: tuple[tuple[View, View], ...], overlap: bool) -> Body:
    flag = w.cell("overlaps", "bool")
    tests = [*map(Test, w.bounds.assumptions), flag if overlap else negate(flag)]
    return [Overlap(flag.tensor.name, pairs), *[If(negate(test), [UNFIT], []) for test in tests]]


def _view(input: Input) -> View:
    assert isinstance(input.value, View)
    return input.value


def _overlap(one: Input, other: Input) -> bool:
    return bool(np.may_share_memory(one.example, other.example))

"""Translates lines to unsized stages. It goes first to last, so the types of reads are known."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from space.errors import InputError
from space.frontend.formula.expressions import MAX_LOOPS, Binding, Scope
from space.frontend.formula.lifting import Lifter
from space.frontend.formula.node_count import NodeCount
from space.frontend.formula.syntax import Line, located
from space.frontend.formula.time_loop import carried, phases
from space.frontend.formula.unsized import UnsizedStage
from space.frontend.formula.values import from_index, is_derived
from space.ir.index import Index, variable
from space.ir.program import Tensor


def translate_lines(
    lines: Sequence[Line],
    declared: Mapping[str, Tensor],
    inputs: Sequence[str],
    sizes: Mapping[str, Index],
) -> list[UnsizedStage]:
    sources = {
        name: Binding(name, tensor.type, len(tensor.shape), tensor.dims)
        for name, tensor in declared.items()
        if name in inputs
    }
    numbers = {name: from_index(size) for name, size in sizes.items()}
    targets, nodes, time = frozenset(line.target for line in lines), NodeCount(), None
    stages: list[UnsizedStage] = []
    for line, name, tensor in _named(lines, inputs):
        target, known, lifter = line.target, declared.get(line.target), Lifter(line)
        scope = Scope(sources, numbers, targets, lifter, nodes, {}, line.indices)
        indices = {index: variable(index) for index in line.indices}
        if line.loop:
            with located(line.loop.number, line.loop.text):
                time = time or scope.read_range(line.loop.index, line.loop.ends)
            indices[line.loop.index] = time.value
        with located(line.number, line.text):
            _check_left_side(line, known)
            value = replace(scope, indices=indices).value(line.value)
            if (
                not known
                and not line.indices
                and (value.number is not None or (value.weak and is_derived(value.expr)))
            ):
                numbers[target] = value
                continue
            type, shape = (known.type, known.dims) if known else (value.type, None)
            own = UnsizedStage(
                name, tensor, type, line.indices, lifter.cast(value, type), line, shape
            )
            own = own if tensor == target else replace(own, version_of=target)
            if line.is_check:
                own = replace(own, role="check", body=lifter.without_zero_sums(own.body))
            nodes.add([own, *lifter.stages.values()])
            stages += lifter.finish(replace(own, time=time.loop) if line.loop and time else own)
        sources[target] = Binding(tensor, type, len(line.indices), shape, value.weak and not known)
        if not line.indices:
            numbers.pop(target, None)
    return stages


def _named(lines: Sequence[Line], inputs: Sequence[str]) -> Iterator[tuple[Line, str, str]]:
    """Each line with the name of its stage, and that of the tensor that it writes.

    A target's last line writes the target itself. If the time loop carries it, so do its last
    lines before the loop and in it. Any other line writes a version, which can be inlined.
    """
    kept = carried(lines, inputs)
    final = list({line.target: line for line in lines}.values())
    for phase in phases(lines):
        final += {line.target: line for line in phase if line.target in kept}.values()
    writers, seen = set(final), Counter[str]()
    for line in lines:
        target, version = line.target, seen[line.target]
        seen[target] += 1
        name = f"{target}.update{version}" if version else target
        yield line, name, target if line in writers else f"{target}.version{version}"


def _check_left_side(line: Line, declared: Tensor | None) -> None:
    if declared and len(declared.shape) != len(line.indices):
        raise InputError(
            f"{line.target} is declared with {len(declared.shape)} dimension(s), and defined with "
            f"{len(line.indices)} index(es). Give one index for each."
        )
    if len(line.indices) > MAX_LOOPS:
        raise InputError(f"A line has at most {MAX_LOOPS} nested indices. Merge some.")

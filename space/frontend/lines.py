"""Lines to drafts of stages, from first to last, so that each knows the types of what it reads."""

from collections import Counter
from collections.abc import Mapping, Sequence

from space.errors import InputError
from space.frontend.drafts import Draft
from space.frontend.expressions import MAX_LOOPS, Scope, Source
from space.frontend.lifting import Lifter
from space.frontend.syntax import Line, located
from space.frontend.values import from_number
from space.ir.index import variable
from space.ir.program import Tensor


def draft_lines(
    lines: Sequence[Line],
    declared: Mapping[str, Tensor],
    inputs: Sequence[str],
    sizes: Mapping[str, int],
) -> list[Draft]:
    """Each line writes a tensor of its own. Of those that share a target, the last has its name."""
    sources = {
        name: Source(name, tensor.type, len(tensor.shape), tensor.shape)
        for name, tensor in declared.items()
        if name in inputs
    }
    numbers = {name: from_number(size) for name, size in sizes.items()}
    totals, seen = Counter(line.target for line in lines), Counter[str]()
    drafts: list[Draft] = []
    for line in lines:
        target, version, known = line.target, seen[line.target], declared.get(line.target)
        seen[target] += 1
        name = f"{target}.update{version}" if version else target
        tensor = target if seen[target] == totals[target] else f"{target}.version{version}"
        with located(line.number, line.text):
            _check_left_side(line, known)
            lifter, indices = Lifter(line), {index: variable(index) for index in line.indices}
            scope = Scope(sources, numbers, frozenset(totals), lifter, indices, line.indices)
            value = scope.value(line.value)
            if not known and not line.indices and value.number is not None:
                numbers[target] = value
                continue
            type, shape = (known.type, known.shape) if known else (value.type, None)
            body = lifter.cast(value, type)
            drafts += lifter.finish(Draft(name, tensor, type, line.indices, body, line, shape))
        sources[target] = Source(tensor, type, len(line.indices), shape, value.weak and not known)
        if not line.indices:
            numbers.pop(target, None)
    return drafts


def _check_left_side(line: Line, declared: Tensor | None) -> None:
    if declared and len(declared.shape) != len(line.indices):
        raise InputError(
            f"{line.target} is declared with {len(declared.shape)} dimension(s), and defined with "
            f"{len(line.indices)} index(es). Give one index for each."
        )
    if len(line.indices) > MAX_LOOPS:
        raise InputError(f"A line has at most {MAX_LOOPS} nested indices. Merge some.")

"""Name resolution: which names are tensors or sizes, and whether declarations match the lines."""

import ast
from collections.abc import Iterator, Sequence

from space.errors import InputError, suggest
from space.frontend.formula.declarations import Parameter
from space.frontend.formula.expressions import CONSTANTS
from space.frontend.formula.syntax import Line, TimeLoop, located


def check_names(
    lines: Sequence[Line],
    inputs: tuple[Parameter, ...],
    outputs: tuple[Parameter, ...],
    intermediates: tuple[Parameter, ...],
) -> None:
    if not outputs:
        raise InputError('The kernel has no outputs. Declare one, as in Y = "float32[N]".')
    for group in (inputs + intermediates, outputs + intermediates):
        names = [parameter.name for parameter in group]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{twice[0]} is declared twice. Only an update in place does that, "
                "under inputs and outputs. Remove one."
            )
    read, targets = {p.name: p for p in inputs}, dict.fromkeys(line.target for line in lines)
    for written in outputs + intermediates:
        if written.name not in targets:
            raise InputError(
                f"{written.name} is declared, and no line of the formula defines it. "
                f"{suggest(written.name, targets)}"
            )
        if read.get(written.name, written) != written:
            raise InputError(
                f"{written.name} is updated in place, but is {read[written.name]} as an input "
                f"and {written} as an output. Declare the two alike."
            )
    declared = inputs + outputs + intermediates
    sizes = {name for parameter in declared for name in parameter.size_names}
    scalars = [p.name for p in inputs if not p.rank]
    for name in scalars + [line.target for line in lines if not line.indices]:
        if name in sizes:
            raise InputError(f"{name} is both a scalar and a size. Rename one of them.")
    for line in lines:
        with located(line.number, line.text):
            if line.target in read and read[line.target] not in outputs:
                raise InputError(
                    f"{line.target} is an input. List it under outputs too, to update it in "
                    "place, or give the result another name."
                )
            if clash := [index for index in line.indices if index in sizes]:
                raise InputError(f"{clash[0]} is a size. Give the index a name of its own.")


def size_uses(lines: Sequence[Line], declared: Sequence[Parameter]) -> dict[str, Line | TimeLoop]:
    """The names in the formula that can only be sizes, each with the first line that has it."""
    taken = {*CONSTANTS, *[p.name for p in declared], *[line.target for line in lines]}
    uses: dict[str, Line | TimeLoop] = {}
    for line in lines:
        bound = taken | set(line.indices)
        if line.loop:
            bound.add(line.loop.index)
            for name in _free_names(ast.Tuple(list(line.loop.ends)), taken):
                uses.setdefault(name, line.loop)
        for name in _free_names(line.value, bound):
            uses.setdefault(name, line)
    return uses


def _free_names(node: ast.AST, bound: set[str]) -> Iterator[str]:
    children: Sequence[ast.AST]
    match node:
        case ast.Name(name) if name not in bound:
            yield name
            return
        case ast.GeneratorExp(element, clauses) | ast.ListComp(element, clauses):
            for clause in clauses:
                yield from _free_names(clause.iter, bound)
                bound = bound | {ast.unparse(clause.target)}
            children = [element, *[test for clause in clauses for test in clause.ifs]]
        case ast.Call(_, args):
            children = args
        case ast.Subscript(ast.Name(), indices):
            children = [indices]
        case _:
            children = list(ast.iter_child_nodes(node))
    for child in children:
        yield from _free_names(child, bound)

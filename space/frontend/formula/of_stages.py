"""A part's stages as a formula again, so that it is a kernel with an identity of its own.

Tensors and sizes are numbered, so equal parts of any two programs get the same formula.
"""

from itertools import groupby

from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import ranged
from space.ir.expr import Const, Expr, Load, Op, loads, map_indices, redirect, rewrite
from space.ir.index import Atom, Index, Size, of_atom
from space.ir.parts import PART_HEADING
from space.ir.printer import REDUCTION_NAMES, format_element, format_expr
from space.ir.program import Axis, Program, Stage, Workload

_SPELLINGS = {  # of the operations that listings write otherwise
    "round": "({})",
    "neg": "(-({}))",
    "rint": "round({})",
    "pow": "(({}) ** ({}))",
    "select": "(({1}) if ({0}) else ({2}))",
}

_Slot = tuple[str, int | str]  # a tensor's dimension, or a stage's axis


def as_kernel(part: Workload) -> tuple[Definition, Workload] | None:
    """The part's formula and its workload, or None if no formula gives the same stages."""
    program, call = part.program, part.typical
    if program.checks or any(tensor.is_complex for tensor in program.tensors.values()):
        return None
    writer = _Writer(program)
    try:
        definition = writer.definition()
        sizes = {name: index.typical for name, index in writer.sizes.items()}
        strides = {
            writer.tensors[name]: call.strides_of(call.program.tensors[name])
            for name in (*program.arguments, *program.derived)
        }
        exact = Workload(definition.program(sizes), sizes, strides, part.threads)
        ranges = {name: (size.low, size.high) for size, name in writer.ranged.items()}
        workload = ranged(definition, exact, ranges, typical=sizes)
    except InputError:
        return None
    return (definition, workload) if _outline(workload) == _outline(part) else None


def _outline(workload: Workload) -> list[object]:
    """All that a schedule can name."""
    return [(s.reduction, s.extents, bool(s.time)) for s in workload.typical.program.stages]


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.tensors = {name: f"T{n}" for n, name in enumerate(program.tensors)}
        self.sizes: dict[str, Index] = {}
        self.ranged: dict[Size, str] = {}
        self._names: dict[_Slot | Size, str] = {}
        self._parents: dict[_Slot, _Slot] = {}  # union-find, of the extents that have to be equal
        for stage in program.stages:
            stops = stage.stops
            for access in (Load(stage.tensor, stage.element, ""), *loads(stage.body)):
                for dim, index in enumerate(access.indices):
                    if stops.get(index.name or "") == program.tensors[access.tensor].dims[dim]:
                        own = self._root((stage.name, index.name or ""))
                        self._parents[own] = self._root((access.tensor, dim))

    def definition(self) -> Definition:
        program = self.program
        declared = {name: self._declaration(name) for name in program.tensors}
        inputs = [name for name in declared if name in program.inputs or name in program.derived]
        between = [name for name in declared if name not in (*inputs, *program.outputs)]
        lines = [PART_HEADING]
        for time, stages in groupby(program.stages, lambda stage: stage.time):
            lines += [self._loop("", time) + ":"] if time else []
            lines += ["    " * bool(time) + self._line(stage) for stage in stages]
        ins, outs, others = (
            {self.tensors[name]: declared[name] for name in names}
            for names in (inputs, program.outputs, between)
        )
        constants = [self.tensors[name] for name in program.constants]
        return Definition.parse("\n".join(lines), ins, outs, others, program.fastmath, constants)

    def _declaration(self, name: str) -> str:
        tensor = self.program.tensors[name]
        dims = [self._extent((name, n), dim) for n, dim in enumerate(tensor.dims)]
        return format_element(tensor.type, dims)

    def _line(self, stage: Stage) -> str:
        body = redirect(map_indices(stage.body, self._renamed), self.tensors)
        value = format_expr(rewrite(body, _spelled))
        if stage.reduction:
            loops = " ".join([self._loop(stage.name, axis) for axis in stage.reduced])
            value = f"{REDUCTION_NAMES[stage.reduction]}(({value}) {loops})"
        return f"{format_element(self.tensors[stage.tensor], stage.element)} = {value}"

    def _loop(self, stage: str, axis: Axis) -> str:
        return f"for {axis.name} in range({self._extent((stage, axis.name), axis.stop)})"

    def _extent(self, slot: _Slot, index: Index) -> str:
        return str(self._renamed(index)) if index.terms else self._name(self._root(slot), index)

    def _renamed(self, index: Index) -> Index:
        values: dict[Atom, Index] = {}
        for size in sorted(index.sizes()):
            self.ranged[size] = self._name(size, of_atom(size))
            values[size] = of_atom(size._replace(name=self.ranged[size]))
        return index.replaced(values)

    def _name(self, thing: _Slot | Size, value: Index) -> str:
        name = self._names.setdefault(thing, f"N{len(self._names)}")
        self.sizes[name] = value
        return name

    def _root(self, slot: _Slot) -> _Slot:
        while (parent := self._parents.get(slot, slot)) != slot:
            slot = parent
        return slot


def _spelled(node: Expr) -> Expr:
    """With its text as a scalar's name, where a listing's would not be read back the same."""
    match node:
        case Const(_, type):
            return Op("cast", (node,), type)
        case Op("not", (value,), type):
            return Load(f"({'not ' if type == 'bool' else '~'}({format_expr(value)}))", (), type)
        case Op(name, args, type) if name in _SPELLINGS:
            return Load(_SPELLINGS[name].format(*map(format_expr, args)), (), type)
    return node

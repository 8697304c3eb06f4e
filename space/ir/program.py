"""Stages: what a kernel computes at concrete sizes, with no order chosen yet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Literal

from space.ir.expr import Expr, Load, Op, loads, map_indices, substitute, walk
from space.ir.index import Index, Size, constant, variable
from space.ir.strides import dense_strides
from space.ir.triangles import Conditions, needed_part, share, term_guards
from space.ir.types import import_type, size_of

# Why a stage exists. Its name shows this too, but only for people to read.
Role = Literal[
    "line",  # a line of the formula
    "lifted",  # a reduction that was nested in a line: Y.sum
    "snapshot",  # the old values that an update in place needs: X.old
    "check",  # it counts indices from data that are out of bounds, and any ends the call: Y.check
    "copy",  # made by cache_read
    "partial",  # rfactor's partial results
    "total",  # rfactor's reduction over those
    "rewritten",  # made by a rewrite of another stage: Y.half, Y.product
]


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    type: str
    shape: tuple[int, ...]  # () for a scalar; a capacity where a size is read at run time
    actual: tuple[Index, ...] | None = field(default=None, kw_only=True)  # in that case, its dims
    is_complex: bool = field(default=False, kw_only=True)  # its last axis holds the two parts
    is_constant: bool = field(default=False, kw_only=True)  # an input that many calls share

    @property
    def dims(self) -> tuple[Index, ...]:
        return self.actual or tuple(map(constant, self.shape))

    def over(self, axes: Sequence["Axis"]) -> "Tensor":
        """With the shape of these axes."""
        actual = tuple([a.stop for a in axes]) if any(a.actual for a in axes) else None
        return replace(self, shape=tuple([axis.extent for axis in axes]), actual=actual)

    @property
    def bytes(self) -> int:
        return prod(self.shape) * size_of(self.type)


@dataclass(frozen=True, slots=True)
class Axis:
    """An index that runs over `range(stop)`. Its name is unique in its stage."""

    name: str
    extent: int  # the most that `stop` can be
    actual: Index | None = None  # `stop`, if it depends on run-time sizes; never negative

    @property
    def stop(self) -> Index:
        return self.actual or constant(self.extent)

    def at(self, sizes: Mapping[str, int]) -> "Axis":
        return Axis(self.name, self.stop.value(sizes))


@dataclass(frozen=True)
class Stage:
    """`tensor[axes] = body`, or the reduction of `body` over `reduced`.

    A stage writes its whole tensor, and `body` has that tensor's type. A read sees the latest
    write. A tensor has one value in a call, unless it is an argument that is updated in place or
    the time loop carries it. Only a stage with no reduction reads its own tensor, and only the
    element that it overwrites.
    """

    name: str
    tensor: str
    axes: tuple[Axis, ...]
    body: Expr
    reduction: str | None = None  # add, mul, min or max
    reduced: tuple[Axis, ...] = ()
    line: int = 0  # in the source
    time: Axis | None = None  # the serial loop that repeats it and its neighbours
    role: Role = "line"
    version_of: str | None = None  # the tensor of which it writes an earlier value: X.version0
    is_search: bool = False  # it finds the position for an argmin or argmax, and one always wins

    @property
    def element(self) -> tuple[Index, ...]:
        """The indices that it writes."""
        return tuple([variable(axis.name) for axis in self.axes])

    def body_at(self, indices: Sequence[Index]) -> Expr:
        """The body for the element at these indices."""
        return substitute(self.body, {a.name: i for a, i in zip(self.axes, indices, strict=True)})

    @cached_property
    def extents(self) -> dict[str, int]:
        return {axis.name: axis.extent for axis in self.axes + self.reduced}

    @property
    def stops(self) -> dict[str, Index]:
        """Where every variable that the body may use ends, the time loop's included."""
        time = (self.time,) if self.time else ()
        return {axis.name: axis.stop for axis in time + self.axes + self.reduced}

    @cached_property
    def reads(self) -> Mapping[str, list[Load]]:
        """The loads of each tensor. Steps and rules ask this of every stage, over and over."""
        found: dict[str, list[Load]] = {}
        for load in loads(self.body):
            found.setdefault(load.tensor, []).append(load)
        return found

    @property
    def domain(self) -> dict[str, int]:
        """The extent of every variable that the body may use, the time loop's included."""
        return ({self.time.name: self.time.extent} if self.time else {}) | self.extents


@dataclass(frozen=True)
class Program:
    """Stages in an order in which they can run. Every one is needed by an output or a check."""

    tensors: Mapping[str, Tensor]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stages: tuple[Stage, ...]
    sizes: tuple[Size, ...] = field(default=(), kw_only=True)  # those that are read at run time
    requires: tuple[Index, ...] = field(default=(), kw_only=True)  # of those: each is >= 0
    # Scalars such as `sqrt(N)`, which are numbers in exact code, and are here computed first.
    derived: Mapping[str, Expr] = field(default_factory=dict, kw_only=True)
    fastmath: bool = field(default=False, kw_only=True)  # rewrites may round it differently

    def __setstate__(self, state: Mapping[str, object]) -> None:
        """A worker gets a program without reading its formula."""
        vars(self).update(state)
        nodes = [node for stage in self.stages for node in walk(stage.body)]
        for type in {node.type for node in nodes} | {each.type for each in self.tensors.values()}:
            import_type(type)

    def at(self, sizes: Mapping[str, int]) -> "Program":
        """The same stages, with numbers for the run-time sizes."""

        def exact(expr: Expr) -> Expr:
            return map_indices(expr, lambda index: index.at(sizes))

        stages = [
            replace(
                stage,
                axes=tuple([axis.at(sizes) for axis in stage.axes]),
                reduced=tuple([axis.at(sizes) for axis in stage.reduced]),
                time=stage.time and stage.time.at(sizes),
                body=exact(stage.body),
            )
            for stage in self.stages
        ]
        tensors = {
            name: replace(each, shape=tuple([dim.value(sizes) for dim in each.dims]), actual=None)
            for name, each in self.tensors.items()
        }
        derived = {name: exact(expr) for name, expr in self.derived.items()}
        return replace(
            self, tensors=tensors, stages=tuple(stages), sizes=(), requires=(), derived=derived
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        """The inputs and then the outputs. One that is updated in place comes once."""
        return tuple(dict.fromkeys(self.inputs + self.outputs))

    @cached_property
    def constants(self) -> tuple[str, ...]:
        """The inputs from which whatever depends on them alone is computed once."""
        return tuple([name for name in self.inputs if self.tensors[name].is_constant])

    @property
    def updated(self) -> set[str]:
        """The arguments that are updated in place."""
        return set(self.inputs) & set(self.outputs)

    @cached_property
    def time(self) -> Axis | None:
        """The time loop. There is at most one, and its stages follow one another."""
        return next((stage.time for stage in self.stages if stage.time), None)

    @cached_property
    def overwritten(self) -> frozenset[str]:
        """The tensors that hold one value after another."""
        values = Counter([*self.inputs, *[stage.tensor for stage in self.stages]])
        return frozenset([name for name, count in values.items() if count > 1])

    @cached_property
    def checks(self) -> Mapping[str, int]:
        """The line of each check, by its tensor."""
        return {stage.tensor: stage.line for stage in self.stages if stage.role == "check"}

    @property
    def checks_first(self) -> bool:
        """Whether a call that fails a check has written nothing."""
        writes = [n for n, stage in enumerate(self.stages) if stage.tensor in self.outputs]
        writes += [n for n, stage in enumerate(self.stages) if stage.version_of in self.outputs]
        return not any(
            stage.role == "check" and (n > min(writes) or stage.time)
            for n, stage in enumerate(self.stages)
        )

    @cached_property
    def whole(self) -> frozenset[str]:
        """The tensors of which every element is stored, whatever the schedule."""
        return self.overwritten.union(self.outputs, self.checks)

    def unrolled(self) -> Iterator[Stage]:
        """The stages as they run: those of the time loop once for each step."""
        for time, neighbours in groupby(self.stages, lambda stage: stage.time):
            stages = list(neighbours)
            if time is None:
                yield from stages
                continue
            for step in range(time.extent):
                now = {time.name: constant(step)}
                yield from [replace(s, body=substitute(s.body, now), time=None) for s in stages]

    def first_steps(self, steps: int) -> "Program":
        """The program with its time loop ended early."""
        if self.time is None or self.time.extent <= steps:
            return self
        time = Axis(self.time.name, steps)
        stages = [replace(stage, time=time) if stage.time else stage for stage in self.stages]
        return replace(self, stages=tuple(stages))

    @property
    def operations(self) -> int:
        """The arithmetic that the formula spells out."""
        return operations_of(self.stages, self.whole)


@dataclass(frozen=True)
class Workload:
    """All that a schedule and its code are made for.

    If the program has run-time sizes, `sizes` and `strides` are those of a typical call.
    """

    program: Program
    sizes: Mapping[str, int]
    strides: Mapping[str, tuple[int, ...]]  # of each argument, in elements
    threads: int
    run_time_strides: Mapping[str, tuple[Index, ...]] = field(default_factory=dict, kw_only=True)
    kept_exact: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # sizes, and why

    def strides_of(self, tensor: Tensor) -> tuple[int, ...]:
        shape = tuple([dim.typical for dim in tensor.actual]) if tensor.actual else tensor.shape
        return self.strides.get(tensor.name) or row_major(shape)

    def offset_of(self, name: str, layer: int) -> int:
        """The bytes from a constant's first element to that of `name[layer]`."""
        tensor = self.program.tensors[name]
        return layer * self.strides_of(tensor)[0] * size_of(tensor.type)

    def actual_strides_of(self, tensor: Tensor) -> tuple[Index, ...]:
        if tensor.name in self.run_time_strides:
            return self.run_time_strides[tensor.name]
        return (
            dense_strides(tensor.actual)
            if tensor.actual
            else tuple(map(constant, self.strides_of(tensor)))
        )

    @property
    def dynamic(self) -> tuple[str, ...]:
        """The names of the sizes that are read at run time."""
        return tuple(self.ranges)

    @property
    def ranges(self) -> dict[str, tuple[int, int]]:
        return {size.name: (size.low, size.high) for size in self.program.sizes}

    @property
    def stated_sizes(self) -> dict[str, int | str]:
        """As users and the log write them: a number, or a range such as "1..512"."""
        ranges = {name: f"{low}..{high}" for name, (low, high) in self.ranges.items()}
        return {name: ranges.get(name, int(size)) for name, size in self.sizes.items()}

    @property
    def operations(self) -> int:
        """Those of a typical call."""
        return (self.typical if self.program.sizes else self).program.operations

    @cached_property
    def parameters(self) -> tuple[Size, ...]:
        """What the machine code takes after its pointers: the sizes, and then free strides."""
        strides = [stride for each in self.run_time_strides.values() for stride in each]
        free = [size for stride in strides for size in sorted(stride.sizes())]
        return tuple(dict.fromkeys([*self.program.sizes, *free]))

    @property
    def signature(self) -> tuple[object, ...]:
        """With the definition, it decides the code."""
        exact = (sorted(self.sizes.items()), self.strides, self.threads)
        ranged = (self.program.sizes, self.program.requires, self.run_time_strides)
        return (*exact, *ranged) if self.program.sizes else exact

    def admits(self, sizes: Mapping[str, int]) -> bool:
        ranges = {name: (size, size) for name, size in self.sizes.items()} | self.ranges
        inside = all(low <= sizes[name] <= high for name, (low, high) in ranges.items())
        return inside and all(each.value(sizes) >= 0 for each in self.program.requires)

    def values(
        self, sizes: Mapping[str, int], strides: Mapping[str, Sequence[int]]
    ) -> tuple[int, ...] | None:
        """The `parameters` of a call, or None if this workload's code does not serve it."""
        if not self.admits(sizes):
            return None
        known = {size.name: size.typical for size in self.parameters} | dict(sizes)
        stepped = []
        for name in self.program.arguments:
            tensor = self.program.tensors[name]
            shape = [dim.value(sizes) for dim in tensor.dims]
            for extent, wanted, given in zip(
                shape, self.actual_strides_of(tensor), strides[name], strict=True
            ):
                if str(wanted) in known.keys() - sizes.keys():
                    known[str(wanted)] = given
                stepped += [(wanted, given)] * (extent > 1 and 0 not in shape)
        if any(wanted.value(known) != given for wanted, given in stepped):
            return None
        return tuple([known[size.name] for size in self.parameters])

    def at(self, sizes: Mapping[str, int]) -> "Workload":
        """The exact workload at sizes in the range. Free strides leave a gap after each row."""
        if not self.program.sizes:
            return self
        sizes = {**self.sizes, **sizes}
        program, known = self.program.at(sizes), dict(sizes)
        strides = {}
        for name, each in self.run_time_strides.items():
            shape, span = program.tensors[name].shape, 1
            for axis in sorted(range(len(each)), key=lambda axis: abs(self.strides[name][axis])):
                for size in each[axis].sizes():
                    known.setdefault(size.name, 2 * span + 8)
                span = max(span, abs(each[axis].value(known)) * shape[axis])
            strides[name] = tuple([stride.value(known) for stride in each])
        return Workload(program, sizes, strides, self.threads)

    @cached_property
    def typical(self) -> "Workload":
        return self.at(self.sizes)


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def byte_span(shape: Sequence[int], strides: Sequence[int], item: int) -> tuple[int, int]:
    """From an array's element 0 to its lowest byte, and to just past its highest.

    `strides` and `item`, the size of an element, are in bytes.
    """
    if not prod(shape):
        return 0, 0
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum([min(0, end) for end in ends]), sum([max(0, end) for end in ends]) + item


def operations_of(stages: Sequence[Stage], whole: Collection[str]) -> int:
    """Only the terms and the elements that are needed count. A stage that only copies counts 1."""
    total, readers = 0, defaultdict[str, list[tuple[Expr, Conditions]]](list)
    for stage in reversed(stages):
        found = () if stage.tensor in whole else readers[stage.tensor]
        needed = needed_part(stage.tensor, stage.element, found)
        for tensor in stage.reads:
            readers[tensor].append((stage.body, needed))
        count = prod(stage.domain.values()) * max(
            1, _arithmetic(stage.body) + bool(stage.reduction)
        )
        tests = needed + term_guards(stage.body, stage.reduction)[0]
        total += max(min(count, 1), round(count * share(tests, stage.domain))) if tests else count
    return total


def _arithmetic(body: Expr) -> int:
    return len({node for node in walk(body) if isinstance(node, Op) and node.name != "cast"})

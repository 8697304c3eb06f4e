"""Lowering: placed stages to one loop nest with every guard in it, which the passes simplify."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby
from math import prod

from space.analysis.ranges import Ranges
from space.cpu import CACHE_LINE, Cpu
from space.ir.expr import Const, Expr, Load, Op, Where, identity, loads, map_loads
from space.ir.index import Index, constant, flattened, variable
from space.ir.loops import (
    TILE_KINDS,
    Actual,
    Alloc,
    Body,
    Buffer,
    Check,
    Function,
    If,
    Store,
    counted,
)
from space.ir.program import Axis, Workload
from space.ir.strides import dense_strides
from space.ir.types import size_of
from space.lower.apply import place_schedule
from space.lower.buffer_reuse import reused_buffers
from space.lower.layout import locate
from space.lower.narrowed_loops import narrowed
from space.lower.placed import Loop, Placed
from space.lower.prefetches import packed_prefetches, prefetches
from space.lower.tiled_steps import TiledSteps
from space.lower.time_tiles import Tiling
from space.schedule.nest import Nest, PrefetchRequest

LARGEST_AT_CAPACITY = 64 << 10  # bytes; a buffer this small may as well have constant strides
MOST_ROWS_AT_ONCE = 16


def lower_schedule(workload: Workload, schedule: str, cpu: Cpu) -> Function:
    return lower(*place_schedule(workload, schedule, cpu.vector_bytes))


def lower(nest: Nest, stages: list[Placed]) -> Function:
    return Lowering(nest, stages, reused=reused_buffers(nest)).function()


def accumulator_depth(stage: Placed) -> int | None:
    """How many of the stage's loops lie outside its accumulators, if it has any."""
    loops, asked = stage.loops, stage.plan.accumulator
    if asked:
        return [None, *[loop.name for loop in loops]].index(asked.at)
    if not stage.plan.stage.reduction:
        return None
    # A reduction with only a tile inside it needs no step to ask for them.
    depth = len(loops)
    while depth and (loops[depth - 1].reduced or loops[depth - 1].kind in TILE_KINDS):
        depth -= 1
    while depth < len(loops) and not loops[depth].reduced:
        depth += 1
    in_lanes = any(loop.kind == "vector" for loop in loops[:depth])
    return None if in_lanes or depth == len(loops) else depth


@dataclass(frozen=True)
class Lowering:
    nest: Nest
    stages: list[Placed]
    reused: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    omitted: frozenset[str] = field(default=frozenset(), kw_only=True)  # stages that run elsewhere

    def function(self) -> Function:
        nest, workload = self.nest, self.nest.workload
        program = workload.program
        extremes = [stage for stage in program.stages if stage.reduction in ("min", "max")]
        terms = max(
            [prod([a.stop.typical for a in stage.axes + stage.reduced]) for stage in extremes],
            default=0,
        )
        body = self.top_level()
        for name in sorted(nest.whole.difference(program.arguments)):
            body = (Alloc(_whole_buffer(nest, name), body),)
        for name, value in program.derived.items():
            body = (Alloc(_whole_buffer(nest, name), (Store(name, (), value), *body)),)
        arguments = tuple([_whole_buffer(nest, name) for name in program.arguments])
        return Function(
            arguments,
            body,
            workload.threads,
            terms,
            parameters=workload.parameters,
            requires=program.requires,
            aligned=frozenset([self.target(s).tensor for s in self.stages if s.plan.aligned]),
            shifting=frozenset([self.written(s) for s in self.stages if s.plan.shifts]),
        )

    def written(self, stage: Placed) -> str:
        """The buffer that takes a stage's values or terms."""
        has_tile = accumulator_depth(stage) is not None
        return _tile_name(stage) if has_tile else self.target(stage).tensor

    def top_level(self) -> Body:
        """The stages that run in no other's loop. The time loop's buffers outlast it."""
        roots = [stage for stage in reversed(self.stages) if stage.plan.at is None]
        roots = [stage for stage in roots if stage.plan.stage.name not in self.omitted]
        rest: Body = ()
        for time, neighbours in groupby(roots, lambda stage: stage.plan.stage.time):
            if time is None:
                for stage in neighbours:
                    rest = self.allocated(stage, self.root(stage) + rest)
                continue
            rest = self.time_loop(time, list(neighbours)[::-1], rest)
        return rest

    def time_loop(self, time: Axis, stages: Sequence[Placed], rest: Body) -> Body:
        tiling = Tiling.of(self.nest, self.stages)
        plain, inputs = (tiling.apart, tiling.inputs) if tiling else (stages, ())
        if plain:
            rest = (counted(time.name, time.stop, "serial", sum(map(self.root, plain), ())), *rest)

        def with_inputs(step: Body) -> Body:
            for stage in reversed(inputs):
                step = self.allocated(stage, self.root(stage) + step)
            return step

        if tiling:
            sweeps = [self.root(stage) for stage in tiling.stages]
            rest = TiledSteps(tiling, sweeps, with_inputs).loops() + rest
        for stage in reversed((*plain, *(tiling.stages if tiling else ()))):
            rest = self.allocated(stage, rest)
        return rest

    def root(self, stage: Placed) -> Body:
        """A stage that runs in no other's loop, and the verdict if it is a check."""
        line = self.nest.workload.program.checks.get(stage.plan.stage.tensor)
        return self.stage(stage) + ((Check(self.target(stage), line),) if line else ())

    def computed_at(self, loop: str, rest: Body) -> Body:
        """The stages that run in a loop, and then the rest of its body."""
        for stage in reversed(self.stages):
            if stage.plan.at == loop and (window := stage.window):
                rest = narrowed(self.stage(stage), window.rows, window.first_row) + rest
            elif stage.plan.at == loop:
                rest = self.allocated(stage, self.stage(stage) + rest)
        return rest

    def with_windows(self, loop: Loop, body: Body) -> Body:
        """The buffers that outlast a loop's iterations, around that loop."""
        for stage in self.stages:
            if stage.window and stage.plan.at == loop.name:
                body = self.allocated(stage, body)
        return body

    def allocated(self, stage: Placed, body: Body) -> Body:
        return (Alloc(self.buffer(stage), body),) if self.is_local(stage) else body

    def buffer(self, stage: Placed) -> Buffer:
        shape = tuple([digit.count(stage.region) for digit in stage.layout])
        # A packed constant is written once and read from far away, so padding would only cost.
        pads = not (stage.plan.copy and stage.plan.stage.name in self.omitted)
        return _buffer(stage.plan.stage.tensor, shape, self.target(stage).indices, stage, pads)

    def with_producers(self, loop: Loop, body: Body) -> Body:
        fetches = [
            self.prepared_prefetches(ahead) or prefetches(self.nest, self.stages, ahead)
            for ahead in self.nest.prefetches
            if ahead.at == loop.name
        ]
        return sum(fetches, ()) + self.computed_at(loop.name, body)

    def prepared_prefetches(self, request: PrefetchRequest) -> Body:
        """Of the copies of a constant that are made before any call."""
        body: Body = ()
        for copy in [each for each in self.stages if each.plan.stage.name in self.omitted]:
            tensor = copy.plan.stage.tensor
            for reader in self.stages if copy.plan.copy and copy.plan.reads(request.tensor) else ():
                if any(loop.name == request.at for loop in reader.path):
                    for load in [
                        x for x in dict.fromkeys(loads(reader.body)) if x.tensor == tensor
                    ]:
                        indices = self.stored(load, reader).indices
                        body += packed_prefetches(reader, self.buffer(copy), indices, request)
        return body

    def is_local(self, stage: Placed) -> bool:
        tensor = stage.plan.stage.tensor
        return tensor not in self.nest.whole and tensor not in self.reused

    def stored(self, load: Load, reader: Placed) -> Load:
        """A read of a tensor as a read of its buffer."""
        if load.tensor in self.reused:
            return replace(load, tensor=self.reused[load.tensor])
        for stage in self.stages:
            if stage.plan.stage.tensor == load.tensor and self.is_local(stage):
                indices = locate(stage.layout, stage.in_storage(load.indices), reader.ranges)
                return Load(load.tensor, indices, load.type)
        return load

    def target(self, stage: Placed) -> Load:
        element = Load(stage.plan.stage.tensor, stage.target, stage.body.type)
        return self.stored(element, stage)

    def stage(self, stage: Placed) -> Body:
        loops, op, target = stage.loops, stage.plan.stage.reduction, self.target(stage)
        term = map_loads(stage.body, lambda load: self.stored(load, stage))
        depth, guards = accumulator_depth(stage), stage.guards
        if depth is not None:
            body = self.accumulated(stage, depth, target, term)
        elif op:
            depth = next((n for n, loop in enumerate(loops) if loop.reduced), len(loops))
            depth = min(depth, next((n for n, a in enumerate(loops) if a.kind == "vector"), depth))
            start = store(target, identity(op, term.type))
            body = elements(stage, depth, start) + self.terms(stage, depth, target, term)
        else:
            changed, term = self.changed(stage, target, term)
            guards = (*guards, *changed)
            depth, body = len(loops), store(target, term, stage.plan.stream)
        inner = {loop.name for loop in loops[depth:]}
        outer_guards = [guard for guard in guards if not guard.variables() & inner]
        return nested(loops[:depth], outer_guards, body, self)

    def changed(self, stage: Placed, target: Load, term: Expr) -> tuple[list[Index], Expr]:
        """Guards that spare an update the elements which it keeps, and its value within them.

        X[i, j] = Y[j] if i == n else X[i, j]      ->      if i == n: X[i, j] = Y[j]
        """
        own = {loop.name for loop in stage.loops}
        is_host = any(each.plan.at in own for each in self.stages)  # a guard would skip those too
        if is_host or not isinstance(term, Where) or term.otherwise != target:
            return [], term
        in_lanes = _guards_on([x for x in stage.loops if x.kind == "vector"], term.conditions)
        rest = replace(term, conditions=tuple(in_lanes)) if in_lanes else term.then
        return [each for each in term.conditions if each not in in_lanes], rest

    def terms(self, stage: Placed, depth: int, total: Load, term: Expr) -> Body:
        """The loops below `depth`, taking each term into `total`."""
        op, loops = stage.plan.stage.reduction, stage.loops[depth:]
        update = store(total, Op(op, (total, term), term.type) if op else term)
        guards = _guards_on(loops, stage.guards) + list(stage.term_guards)
        return nested(loops, guards, update, self)

    def accumulated(self, stage: Placed, depth: int, target: Load, term: Expr) -> Body:
        """Start a tile of accumulators, take the terms into it, and write it back."""
        op, type, inside = stage.plan.stage.reduction, term.type, stage.loops[depth:]
        lanes = _reduction_lanes(inside)
        dims = [loop for loop in inside if not loop.reduced] + lanes
        name = stage.plan.stage.name
        tile = Load(_tile_name(stage), tuple([variable(a.name) for a in dims]), type)
        buffer = _buffer(tile.tensor, tuple([loop.stop for loop in dims]), tile.indices, stage)
        buffer = replace(buffer, accumulates=name)
        earlier = [loop for loop in stage.loops[:depth] if loop.reduced and loop.extent > 1]
        first = tuple([-variable(loop.name) for loop in earlier])

        def each(body: Body) -> Body:
            return elements(stage, depth, body)

        def unless_resumed(fresh: Body, resumed: Body) -> Body:
            return (If(first, fresh, resumed),) if first else fresh

        def written(body: Body) -> Body:
            loops = self.along_result(stage, [loop for loop in inside if not loop.reduced])
            return nested(loops, _guards_on(loops, stage.guards), body)

        finish = written(store(target, tile, stage.plan.stream and not first))
        if op is None:
            return (Alloc(buffer, self.terms(stage, depth, tile, term) + finish),)
        start = each(nested(lanes, [], store(tile, identity(op, type))))
        if lanes:
            result = _combined(op, tile, lanes)
            added = Op(op, (target, result), type)
            finish = unless_resumed(written(store(target, result)), written(store(target, added)))
        elif stage.plan.accumulator and not stage.plan.accumulator.resume:
            finish = unless_resumed(finish, written(store(target, Op(op, (target, tile), type))))
        else:
            start = unless_resumed(start, each(store(tile, target)))
        return (Alloc(buffer, start + self.terms(stage, depth, tile, term) + finish),)

    def along_result(self, stage: Placed, loops: list[Loop]) -> list[Loop]:
        """A tile's free loops for writing it back, with its unrolled rows in lanes where that pays.

        Rows of partial results are then reduced together. A tile that lies across the result is
        transposed in registers, and not stored lane by lane.
        """
        rows = [a for a in loops if a.kind == "unrolled" and not a.over_vectors][-1:]
        if not rows or rows[0].extent > MOST_ROWS_AT_ONCE:
            return loops
        (row,), has_lanes = rows, any(loop.kind == "vector" for loop in loops)
        if not (self.lies_along(stage, row) if has_lanes else _reduction_lanes(stage.loops)):
            return loops
        others = [replace(a, kind="unrolled") if a.kind == "vector" else a for a in loops]
        return [*[loop for loop in others if loop != row], replace(row, kind="vector")]

    def lies_along(self, stage: Placed, row: Loop) -> bool:
        """Whether a loop always stores enough neighbouring elements to make a vector."""
        name = stage.plan.stage.tensor
        if name not in self.nest.whole or stage.plan.stream or any(map(Index.sizes, stage.guards)):
            return False
        address = flattened(stage.target, self.nest.workload.strides_of(self.nest.tensors[name]))
        return address.stride(row.name) == 1 and row.extent * size_of(stage.body.type) >= 16


def store(element: Load, value: Expr, stream: bool = False) -> Body:
    return (Store(element.tensor, element.indices, value, stream),)


def _tile_name(stage: Placed) -> str:
    return f"{stage.plan.stage.name}.acc"


def _guards_on(loops: Sequence[Loop], guards: Sequence[Index]) -> list[Index]:
    names = {loop.name for loop in loops}
    return [guard for guard in guards if guard.variables() & names]


def elements(stage: Placed, depth: int, body: Body) -> Body:
    """The free loops below `depth`, around `body`."""
    loops = [loop for loop in stage.loops[depth:] if not loop.reduced]
    return nested(loops, _guards_on(loops, stage.guards), body)


def nested(
    loops: Sequence[Loop], guards: Sequence[Index], body: Body, host: Lowering | None = None
) -> Body:
    """Loops around `body`, with each guard as far out as it can go."""
    for loop in reversed(loops):
        if host:
            body = host.with_producers(loop, body)
        if here := _guards_on([loop], guards):
            body = (If(tuple(here), body),)
            guards = [guard for guard in guards if guard not in here]
        body = (counted(loop.name, loop.stop, loop.kind, body),)
        if host:
            body = host.with_windows(loop, body)
    return (If(tuple(guards), body),) if guards else body


def _reduction_lanes(loops: Sequence[Loop]) -> list[Loop]:
    """The loops of a vectorized reduction whose iterations each keep a partial result."""
    for depth, loop in enumerate(loops):
        if loop.kind == "vector" and loop.reduced:
            before = loops[depth - 1]
            return [before, loop] if before.over_vectors and before.kind == "unrolled" else [loop]
    return []


def _combined(op: str, tile: Load, lanes: list[Loop]) -> Expr:
    """A vectorized reduction's result: of its vectors of accumulators, then of their lanes."""
    *free, _ = tile.indices
    rows = [(*free[:-1], constant(n)) for n in range(lanes[0].extent)] if lanes[1:] else [free]
    parts: list[Expr] = [replace(tile, indices=(*row, Index())) for row in rows]
    while len(parts) > 1:
        pairs = [parts[n : n + 2] for n in range(0, len(parts), 2)]
        parts = [reduce(lambda a, b: Op(op, (a, b), tile.type), pair) for pair in pairs]
    return Op(f"across_{op}", (parts[0], Const(lanes[-1].extent, "int64")), tile.type)


def _whole_buffer(nest: Nest, name: str) -> Buffer:
    tensor = nest.tensors[name]
    strides = nest.workload.actual_strides_of(tensor)
    return _with_shape(Buffer(name, tensor.type, (), ()), tensor.dims, strides)


def _with_shape(buffer: Buffer, dims: tuple[Index, ...], strides: tuple[Index, ...]) -> Buffer:
    actual = Actual(dims, strides) if any(each.terms for each in dims + strides) else None
    usual = [tuple([index.typical for index in each]) for each in (dims, strides)]
    return replace(buffer, shape=usual[0], strides=usual[1], actual=actual)


def _buffer(
    name: str,
    shape: tuple[Index, ...],
    written: tuple[Index, ...],
    stage: Placed,
    pads: bool = True,
) -> Buffer:
    """A buffer whose rows are whole vectors, if `stage` writes it a row's vector at a time."""
    type, padded, width = stage.body.type, False, 1
    capacity = tuple([constant(Ranges().bounds(dim)[1]) for dim in shape])
    if prod([dim.const for dim in capacity]) * size_of(type) <= LARGEST_AT_CAPACITY:
        shape = capacity
    vector = next((loop for loop in stage.loops if loop.kind == "vector"), None)
    if pads and vector and shape and written[-1].stride(vector.name) == 1:
        width = 1 << (vector.extent - 1).bit_length()
        base = written[-1] - variable(vector.name)
        padded = (
            base % width == Index()
            and not any(vector.name in index.variables() for index in written[:-1])
            and not vector.reduced
            and not _guards_on([vector], stage.term_guards)
        )
    pitch = (*shape[:-1], *[_pitch(row, width, type, len(shape)) for row in shape[-1:]])
    strides = dense_strides(pitch)
    if stage.plan.stage.role == "rewritten" and not any(dim.terms for dim in pitch):
        strides = _staggered(pitch, written, stage)
    return _with_shape(Buffer(name, type, (), (), padded), pitch, strides)


def _staggered(
    shape: tuple[Index, ...], written: tuple[Index, ...], stage: Placed
) -> tuple[Index, ...]:
    """Strides by which the planes that a transform writes at once fall in different cache sets."""
    unrolled = {loop.name for loop in stage.loops if loop.kind == "unrolled"}
    size, strides = size_of(stage.body.type), [1]
    for dim, above in zip(shape[:0:-1], written[-2::-1], strict=True):
        stride = strides[0] * dim.const
        collides = above.name in unrolled and stride * size % 1024 == 0
        strides.insert(0, stride + collides * CACHE_LINE // size)
    return tuple(map(constant, strides[: len(shape)]))


def _pitch(row: Index, width: int, type: str, rank: int) -> Index:
    """Whole vectors, and no multiple of 1 KiB, or a column would fall into few cache sets."""
    line = CACHE_LINE // size_of(type)
    if row.terms and rank > 1:
        unit = max(line, width)
        return (row + (unit - 1)) // (2 * unit) * (2 * unit) + unit  # an odd number of them
    pitch = (row + (width - 1)) // width * width
    return pitch + line if rank > 1 and pitch.const * size_of(type) % 1024 == 0 else pitch

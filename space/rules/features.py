"""The CPU's cost model: features of a schedule, from its placed stages and without compiling.

The times here are rough. They order candidates before any is timed, and the surrogate corrects
them.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import inf, log, log2, prod

from space.analysis.ranges import Ranges
from space.cpu import CACHE_LINE, Cpu
from space.ir.expr import Load, loads, variables
from space.ir.index import Index, Indirect, Piece, flattened
from space.ir.loops import TILE_KINDS, instructions
from space.ir.program import Workload
from space.ir.types import size_of
from space.lower.apply import place_schedule
from space.lower.lower import accumulator_depth
from space.lower.placed import Placed
from space.lower.placement import lanes_of
from space.lower.preparation import prepared_stages
from space.lower.time_tiles import Tiling
from space.rules.analysis import Analysis, combined, key_of, points
from space.rules.register_tile import LATENCY, PORTS
from space.schedule.nest import Nest
from space.schedule.parts import for_each_part, is_in_parts, parts_of

MOST_CODE = 700  # instructions in one copy of the tiles; edges multiply it, and compile time too
BYTES_A_CYCLE = (24, 12, 6)  # into the first, second and third cache
FORK_CYCLES = 3000
# Recorded timings show that traffic counts for less than it is modelled to, and copies for more.
ARITHMETIC_WEIGHT, COPYING_WEIGHT = 0.5, 2.0


@dataclass(frozen=True)
class _Work:
    """One stage's share."""

    stage: Placed
    cycles: float  # with all data in the first cache
    traffic: tuple[float, ...]  # bytes into each cache
    footprints: tuple[float, ...]  # bytes touched by the tile and by each loop around it
    accumulators: int
    loads: float  # for each vector of results
    code: int
    fullness: float  # the share of its iterations that the guards let through
    speedup: float


def analyse(workload: Workload, schedule: str, cpu: Cpu) -> Analysis:
    if cpu.gpu:
        from space.rules.gpu.features import analyse_launches

        return analyse_launches(workload, schedule, cpu)
    if is_in_parts(schedule):
        parts = parts_of(workload, schedule)
        return combined(parts, for_each_part(parts, partial(analyse, cpu=cpu)))
    if workload.dynamic:
        place_schedule(workload, schedule, cpu.vector_bytes)  # it has to be legal at every size
        workload = workload.typical
    nest, stages = place_schedule(workload, schedule, cpu.vector_bytes)
    prepared = prepared_stages(nest, stages)
    works = [_work(nest, each, cpu) for each in stages if each.plan.stage.name not in prepared]
    if tiling := Tiling.of(nest, stages):
        works = [_in_tiles(w, tiling, nest, cpu) if w.stage.plan.stage.time else w for w in works]
    if not works:
        return Analysis((), True, 0, False, "")
    times = [
        (w.cycles + sum([t / rate for t, rate in zip(w.traffic, BYTES_A_CYCLE, strict=True)]) / 2)
        / w.speedup
        for w in works
    ]
    parallel = any(work.speedup > 1 for work in works)
    steps = workload.program.time.extent if workload.program.time else 1
    steps = -(-steps // tiling.steps) if tiling else steps
    total = 1 + sum(times) + FORK_CYCLES * parallel * steps
    main = max(works, key=lambda work: points(work.stage) * (not work.stage.plan.copy))
    copying = sum([time for time, work in zip(times, works, strict=True) if work.stage.plan.copy])
    loops = [loop for loop in main.stage.path if loop.extent > 1]
    serial = [loop.extent for loop in loops if loop.kind not in TILE_KINDS][::-1]
    tasks = prod([loop.extent for loop in loops if loop.kind == "parallel"])
    code = sum([work.code for work in works])
    local = [s for s in stages if s.plan.stage.tensor not in workload.program.arguments]
    sizes = (
        main.accumulators,
        prod([a.extent for a in loops if a.kind in TILE_KINDS and a.reduced]),
        prod([a.extent for a in loops if a.kind == "vector" or a.over_vectors]),
        *(serial + [1] * 3)[:3],
        *(main.footprints + main.footprints[-1:] * 5)[1:6],
        *[sum([work.traffic[level] for work in works]) / total for level in range(3)],
        sum([prod(s.region.shape) * size_of(s.body.type) for s in local]),
        sum([work.cycles for work in works]),
        tasks,
        code,
    )
    features = (
        *[log2(1e-3 + size) for size in sizes],
        main.loads,
        main.fullness,
        main.speedup,
        copying / total,
        sum([stage.plan.copy == "packed" for stage in stages]),
        len(stages),
        any(stage.plan.stream for stage in stages),
        len(nest.prefetches),
    )
    sensible = code <= MOST_CODE * max(1, len(stages) // 4) and all(
        work.accumulators < cpu.registers for work in works
    )
    arithmetic = total - sum(times) + sum([work.cycles / work.speedup for work in works])
    correction = ARITHMETIC_WEIGHT * log(arithmetic / total) + COPYING_WEIGHT * copying / total
    key = key_of(nest, stages)
    return Analysis(tuple(map(float, features)), sensible, log(total), parallel, key, correction)


def _work(nest: Nest, stage: Placed, cpu: Cpu) -> _Work:
    path = [loop for loop in stage.path if loop.extent > 1]
    tile = {loop.name: loop.extent for loop in stage.loops if loop.kind == "unrolled"}
    vector = next((loop for loop in stage.loops if loop.kind == "vector"), None)
    lanes: float = prod([loop.extent for loop in stage.loops if loop.kind in ("vector", "dot")])
    copies = prod(tile.values())
    fullness = 1.0
    for guard in stage.guards + stage.term_guards:
        low, high = Ranges.of({loop.name: loop.extent for loop in path}).bounds(guard)
        fullness *= max(0.01, min(1, (high + 1) / (high - low + 1)))

    reads = list(dict.fromkeys(loads(stage.body)))
    moves = 0.0
    for read in reads:
        names = variables(read)
        count = prod([extent for name, extent in tile.items() if name in names])
        moves += count * (lanes / 2 if vector and _gathered(nest, read, vector.name) else 1)
    spanned = -(-vector.extent // lanes_of(stage.body, cpu.vector_bytes)) if vector else 1
    copies, moves, lanes = copies * spanned, moves * spanned, lanes / spanned
    arithmetic = max(1, instructions(stage.body, tile))
    depth, accumulators = accumulator_depth(stage), 0
    cycles = max(copies * arithmetic, moves) / PORTS + 0.1 * moves + 0.5
    if depth is not None:
        inside = stage.loops[depth:]
        free = [a for a in inside if a.kind == "unrolled" and (not a.reduced or a.over_vectors)]
        accumulators = spanned * prod([loop.extent for loop in free])
        turns = prod([loop.extent for loop in inside if loop.kind == "serial"])
        across = 6 if vector and vector.reduced else 2
        cycles = max(cycles, LATENCY * copies / accumulators) + (across * accumulators + 10) / turns
    else:
        cycles += copies / 2
    if window := stage.window:
        fullness *= window.step / stage.region.shape[window.dim]
    cycles *= points(stage) * fullness / copies / lanes

    target = Load(stage.plan.stage.tensor, stage.target, stage.body.type)
    accesses = list({(r.tensor, tuple([i.terms for i in r.indices])): r for r in reads}.values())
    footprints = _footprints(nest, stage, [*accesses, target])
    traffic = []
    for capacity in (cpu.l1, cpu.l2, cpu.l3):
        level = max([0] + [n for n, size in enumerate(footprints) if size <= capacity * 0.75])
        level = min(level + 1, len(path))  # one loop further out, each turn still finds its data
        turns = prod([loop.extent for loop in path[: len(path) - level]])
        fits = level == len(path) and footprints[level] <= capacity * 0.75
        traffic.append(0 if fits else footprints[level] * turns * fullness)

    tasks = prod([loop.extent for loop in path if loop.kind == "parallel"])
    speedup = tasks / -(-tasks // nest.workload.threads)
    in_tile = sum([loop.kind in TILE_KINDS for loop in path])
    return _Work(
        stage,
        cycles,
        tuple(traffic),
        tuple(footprints[in_tile:]),
        accumulators,
        moves / copies,
        copies * (1 + arithmetic),
        fullness,
        speedup,
    )


def _in_tiles(work: _Work, tiling: Tiling, nest: Nest, cpu: Cpu) -> _Work:
    """Of a time tile's sweeps, only the first misses a cache that holds the tile."""
    size, sweeps = tiling.footprint(nest), tiling.steps * len(tiling.stages)
    again = prod([1 + skew.most(tiling.steps) / skew.size for skew in tiling.skews[1:]])
    traffic = [
        moved * min(1, again / sweeps) if size <= capacity * 0.75 else moved
        for moved, capacity in zip(work.traffic, (cpu.l1, cpu.l2, cpu.l3), strict=True)
    ]
    shared = tiling.parts / -(-tiling.parts // nest.workload.threads)
    return replace(work, traffic=tuple(traffic), speedup=work.speedup * shared)


def _gathered(nest: Nest, read: Load, lane: str) -> bool:
    if any(
        (plan.copy == "packed" or plan.packed) and plan.stage.tensor == read.tensor
        for plan in nest.plans
    ):
        return False
    strides = nest.workload.strides_of(nest.tensors[read.tensor])
    return flattened(read.indices, strides).stride(lane) not in (0, 1)


def _footprints(nest: Nest, stage: Placed, accesses: list[Load]) -> list[float]:
    """The bytes touched by no loop, by the innermost one, by the innermost two, and so on."""
    loops = [loop for loop in reversed(stage.path) if loop.extent > 1]
    sizes = [0.0] * (len(loops) + 1)
    for access in accesses:
        tensor = nest.tensors[access.tensor]
        item = size_of(tensor.type)
        argument = tensor.name in nest.workload.program.arguments
        strides = nest.workload.strides_of(tensor)
        steps = [_steps(index) for index in access.indices]
        spans = [1.0] * len(steps)
        for level in range(len(sizes)):
            size = float(item)
            for dim, step in enumerate(steps):
                if level and (loop := loops[level - 1]).name in step:
                    reach = spans[dim] + step[loop.name] * (loop.extent - 1)
                    spans[dim] = min(reach, spans[dim] * loop.extent, max(1, tensor.shape[dim]))
                whole_lines = argument and strides[dim] == 1
                size *= max(spans[dim], CACHE_LINE / item) if whole_lines else spans[dim]
            sizes[level] += size
    return sizes


def _steps(index: Index) -> dict[str, float]:
    """About how far each variable moves the index."""
    steps: dict[str, float] = {}
    for atom, c in index.terms:
        if isinstance(atom, str):
            steps[atom] = abs(c)
        elif isinstance(atom, Indirect):  # anywhere
            steps |= dict.fromkeys(atom.along, inf)
        elif isinstance(atom, Piece):
            scale = abs(c) / (atom.right.const if atom.op == "//" else 1)
            steps |= {name: step * scale for name, step in _steps(atom.left).items()}
    return steps

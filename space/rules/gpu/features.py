"""The GPU's cost model: features of a schedule. The times are rough, and unmeasured."""

from dataclasses import dataclass
from math import log, log2, prod

from space.cpu import Cpu
from space.gpu import REGISTER_FILE, WARP, Gpu
from space.ir.expr import Load, loads, variables
from space.ir.launches import Launch, allocations
from space.ir.loops import For, code_size, instructions, statements
from space.ir.program import Workload
from space.ir.types import size_of
from space.lower.gpu.lower import lower_for_gpu
from space.lower.gpu.placement import place_on_gpu
from space.lower.placed import Loop, Placed
from space.rules.analysis import Analysis, key_of, points

MOST_CODE = 2000  # instructions on vectors, in one launch
OTHER_REGISTERS = 32  # of a thread, for addresses and operands
# Of one multiprocessor:
LANES, BYTES_A_CYCLE = 128, 32
THREADS, SHARED_MEMORY = 2048, 160 << 10
BUSY_THREADS = 512  # that hide most of its latencies
LAUNCH_CYCLES = 4000


@dataclass(frozen=True)
class _Work:
    """One launch's share."""

    launch: Launch
    shared: int  # bytes
    registers: int
    code: int
    arithmetic: float  # instructions of all threads
    traffic: float  # bytes to and from global memory
    resident: int  # blocks on a multiprocessor at once
    cycles: float


def analyse_launches(workload: Workload, schedule: str, gpu: Cpu) -> Analysis:
    assert isinstance(gpu, Gpu)
    nest, stages = place_on_gpu(workload, schedule)
    function = lower_for_gpu(nest, stages)
    roots = [stage.plan.stage for stage in stages if stage.plan.at is None]
    loops = [
        s for s in statements(function.body) if isinstance(s, For) and s.name in function.launches
    ]
    works = []
    for root, loop in zip(roots, loops, strict=True):
        inside = [stage for stage in stages if nest.root(stage.plan).stage is root]
        works.append(_work(inside, loop, function.launches[loop.name], gpu))
    if not works:
        return Analysis((), True, 0, False, "")
    main = max(works, key=lambda work: work.cycles)
    heaviest = max(stages, key=points)
    sizes = (
        *(main.launch.blocks, main.launch.threads, main.resident, main.shared, main.registers),
        *(main.code, main.arithmetic, main.traffic),
        *[_extent(heaviest.loops, kind) for kind in ("serial", "unrolled", "vector")],
        [1, *[loop.extent for loop in heaviest.loops if loop.kind == "thread"]][-1],
    )
    features = (*[log2(1 + size) for size in sizes], len(works), len(nest.prefetches))
    sensible = all(
        work.code <= MOST_CODE
        and work.registers <= min(gpu.registers, REGISTER_FILE // work.launch.threads)
        for work in works
    )
    cost = log(sum([work.cycles for work in works]))
    return Analysis(tuple(map(float, features)), sensible, cost, False, key_of(nest, stages))


def _work(stages: list[Placed], loop: For, launch: Launch, gpu: Gpu) -> _Work:
    shared = sum(allocations(loop, shared=True).values())
    registers = OTHER_REGISTERS + max(allocations(loop, shared=False).values(), default=0) // 4
    local = {stage.plan.stage.tensor for stage in stages if stage.plan.at}
    arithmetic = traffic = 0.0
    for stage in stages:
        iterations = _iterations(stage)
        arithmetic += iterations * max(1, instructions(stage.body))
        target = Load(stage.plan.stage.tensor, stage.target, stage.body.type)
        for load in {target, *loads(stage.body)}:
            accesses = iterations / _reuse(stage, load, load is target)
            arithmetic += accesses * 2 / _extent(stage.loops, "vector")
            traffic += accesses * size_of(load.type) * (load.tensor not in local)
    fitting = (THREADS, REGISTER_FILE // registers)
    resident = max(1, min(min(fitting) // launch.threads, SHARED_MEMORY // max(1, shared)))
    turns = -(-launch.blocks // gpu.multiprocessors)
    busy = min(1, max(WARP, min(resident, turns) * launch.threads) / BUSY_THREADS) ** 0.5
    cycles = max(arithmetic / LANES, traffic / BYTES_A_CYCLE) / launch.blocks * turns / busy
    code = code_size(loop.body)
    return _Work(
        launch, shared, registers, code, arithmetic, traffic, resident, cycles + LAUNCH_CYCLES
    )


def _iterations(stage: Placed) -> int:
    """A stage with threads of its own runs once for all the threads around it."""
    leads = any(loop.kind == "thread" for loop in stage.loops)
    return points(stage) // (_extent(stage.around, "thread") if leads else 1)


def _reuse(stage: Placed, access: Load, is_target: bool) -> int:
    """How many of a thread's iterations one access serves."""
    moving = variables(access)
    still = [loop for loop in stage.loops if loop.name not in moving]
    return prod([a.extent for a in still if a.kind in ("unrolled", "vector") or is_target])


def _extent(loops: tuple[Loop, ...], kind: str) -> int:
    return prod([loop.extent for loop in loops if loop.kind == kind])

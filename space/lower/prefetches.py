"""What a `prefetch` step lowers to: a prefetch for each cache line that a later iteration uses."""

from itertools import product
from math import prod

from space.cpu import CACHE_LINE
from space.ir.expr import loads
from space.ir.index import Index, constant, flattened, linear, minimum, variable
from space.ir.loops import Body, Buffer, Prefetch, counted
from space.ir.types import size_of
from space.lower.placed import Placed
from space.lower.region import region
from space.schedule.nest import Nest, PrefetchRequest

MOST_UNROLLED = 16


def prefetches(nest: Nest, stages: list[Placed], request: PrefetchRequest) -> Body:
    tensor = nest.tensors[request.tensor]
    strides = tuple([s * size_of(tensor.type) for s in nest.workload.strides_of(tensor)])
    body: Body = ()
    for stage in stages if tensor.name in nest.workload.program.arguments else ():
        if any(loop.name == request.at for loop in stage.path):
            known = [load for load in loads(stage.body) if not load.indirect]
            used = [load.indices for load in known if load.tensor == tensor.name]
            used += [stage.target] * (stage.plan.stage.tensor == tensor.name)
            # Of reads that follow one another, as a stencil's do, only the first meets new lines.
            used.sort(key=lambda indices: flattened(indices, strides).const)
            for indices in {flattened(each, strides).terms: each for each in used}.values():
                body += _lines(stage, indices, tensor.dims, strides, request)
    return body


def packed_prefetches(
    reader: Placed, buffer: Buffer, indices: tuple[Index, ...], request: PrefetchRequest
) -> Body:
    """For a read of a packed copy, in which an iteration of `of` takes the bytes after the last."""
    address, names = flattened(indices, buffer.strides), [loop.name for loop in reader.path]
    first, last = names.index(request.of) + 1, names.index(request.at) + 1
    steps = {loop: address.stride(loop.name) or 0 for loop in reader.path[first:]}
    moved = linear([(loop.name, step) for loop, step in steps.items()])
    block = address.stride(request.of)
    if not block or block < 0 or (address - moved).variables().intersection(names[first:]):
        return ()
    line, over = CACHE_LINE // size_of(buffer.type), request.over if first < last else 1
    start, passes = address - moved + request.ahead * block, Index()
    for loop in [loop for loop in reader.path[first:last] if not steps[loop]]:
        passes = passes * loop.stop.typical + variable(loop.name)
    if first < last:  # a fetch from an unmapped page would walk the page tables every time
        start = minimum(start, constant(buffer.span[1] // size_of(buffer.type) - block))
        start += minimum(passes, constant(over - 1)) * (block // over)
    start += linear([(loop.name, -(-steps[loop] // over)) for loop in reader.path[first:last]])
    inner = [
        range(0, steps[loop] * loop.extent, max(steps[loop], line // 4))
        for loop in reader.path[last:]
        if steps[loop] > 0
    ]
    if prod(map(len, inner)) > MOST_UNROLLED**3:
        return ()
    lines = sorted({sum(each) // over // line for each in product(*inner)})[:MOST_UNROLLED]
    origin = (Index(),) * (len(indices) - 1)
    return tuple([Prefetch(buffer.name, (*origin, start + n * line), first < last) for n in lines])


def _lines(
    stage: Placed,
    indices: tuple[Index, ...],
    dims: tuple[Index, ...],
    strides: tuple[int, ...],
    request: PrefetchRequest,
) -> Body:
    depth = [loop.name for loop in stage.path].index(request.at) + 1
    address = flattened(indices, strides)
    steps = {loop: abs(address.stride(loop.name) or 0) for loop in stage.path[depth:]}
    # Inner loops either stay within one run of bytes, or jump from run to run.
    run, jumps = CACHE_LINE, {}
    for loop in sorted(steps, key=steps.__getitem__):
        if steps[loop] <= run:
            run = max(run, steps[loop] * loop.stop.typical)
        else:
            jumps[loop.name] = loop.stop.typical
    still = [loop.name for loop in stage.path[:depth]] + list(jumps)
    box = region([stage.access(indices)], still, dims)

    names = {name: f"{request.tensor}:run{n}" for n, name in enumerate(jumps)}
    moved = {old: variable(new) for old, new in names.items()}
    moved[request.of] = variable(request.of) + request.ahead
    loops = {names[name]: extent for name, extent in jumps.items()}
    places = []
    for dim, (start, size) in enumerate(
        zip(box.starts, [dim.typical for dim in box.dims], strict=True)
    ):
        name, step = f"{request.tensor}:line{dim}", max(1, CACHE_LINE // abs(strides[dim] or 1))
        loops[name] = min(-(-size // step), run // CACHE_LINE + 1) if strides[dim] else 1
        # A run's first line is usually the last of the run before, so aim at the lines' ends.
        places.append(start.substitute(moved) + variable(name) * step + (size - 1) % step)
    body: Body = (Prefetch(request.tensor, tuple(places)),)
    short = prod(loops.values()) <= MOST_UNROLLED
    for name, extent in reversed(loops.items()):
        body = (counted(name, extent, "unrolled" if short else "serial", body),)
    return body

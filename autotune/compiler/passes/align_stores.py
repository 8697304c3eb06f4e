"""Dynamic alignment: a row's vectors start where its cache lines do, wherever the array lies.

    for xo in range(1, 9):                m = misalignment(Y[8])
        Y[8 * xo :][:8] = ...      ->     for xo in range(1, 9 + min(m, 1)):
                                              Y[min(max(8 * xo - m, 8), 64) :][:8] = ...

The first and the last iteration overlap their neighbours, and store some elements a second time.
That needs no copy of the body, but the loop must not read what it writes.
"""

from collections.abc import Iterator
from dataclasses import replace

from space.cpu import Cpu
from space.ir.expr import IndexValue, Load, Op, Where, loads, map_indices, walk
from space.ir.index import Index, constant, maximum, minimum, variable
from space.ir.loops import (
    TILE_KINDS,
    Alloc,
    For,
    Function,
    If,
    Let,
    Stmt,
    Store,
    has_loop,
    rewrite_statements,
    statements,
)
from space.ir.types import size_of

FEWEST_TURNS = 6  # of a loop, to pay for one more


def align_stores(function: Function, cpu: Cpu) -> Function:
    """Shift the loops that `align` names, so that no vector store straddles two cache lines."""

    def rule(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind == "serial" and not has_loop(stmt.body, "serial"):
            return _aligned(stmt, function, cpu) or stmt
        return stmt

    if not function.aligned:
        return function
    return replace(function, body=rewrite_statements(function.body, rule))


def _aligned(loop: For, function: Function, cpu: Cpu) -> Stmt | None:
    inside, turns = list(statements(loop.body)), loop.stop - loop.start
    tiles = {stmt.buffer.name for stmt in inside if isinstance(stmt, Alloc)}
    stores = [stmt for stmt in inside if isinstance(stmt, Store)]
    results = [store for store in stores if store.tensor not in tiles]
    if (
        has_loop(loop.body, "parallel")
        or len(results) != 1
        or (result := results[0]).tensor not in function.aligned
    ):
        return None
    if not turns.terms and turns.const < FEWEST_TURNS:
        return None
    if any(load.tensor == result.tensor for store in stores for load in loads(store.value)):
        return None

    # The loops that step along the row must be the digits of one position, in every index.
    loops = [stmt for stmt in inside if isinstance(stmt, For)]
    address, item = (
        function.buffers[result.tensor].address(result.indices),
        size_of(result.value.type),
    )
    units, width = {}, 1
    while digit := next((x for x in loops if address.stride(x.name) == width * item), None):
        ends = {(x.start, x.stop) for x in loops if x.name == digit.name}
        if digit.kind not in TILE_KINDS or ends != {(Index(), digit.stop)} or digit.stop.const < 2:
            return None
        units[digit.name], width = width, width * digit.stop.const
        if address.stride(loop.name) == width * item:
            break
    lanes = min(width, cpu.vector_bytes // item)
    units[loop.name] = width
    if (
        address.stride(loop.name) != width * item
        or lanes < 2
        or lanes.bit_count() > 1
        or width % lanes
    ):
        return None
    lane = next(iter(units))
    for index, may_shift in _indices(inside, tiles):
        step = index.stride(lane) if may_shift else 0
        names = units if may_shift else [loop.name]
        if step is None or any(index.stride(name) != step * units[name] for name in names):
            return None

    name, turn = f"{loop.name}:skew", variable(loop.name)
    skew = minimum(maximum(variable(name), Index()), constant(lanes - 1))
    position = minimum(maximum(turn * width - skew, loop.start * width), (loop.stop - 1) * width)

    def shifted(index: Index) -> Index:
        step = index.coefficient(loop.name) // width
        return index + (position - turn * width) * step

    def rule(stmt: Stmt) -> Stmt:
        match stmt:
            case Store(tensor, indices, value, stream):
                return Store(
                    tensor, tuple(map(shifted, indices)), map_indices(value, shifted), stream
                )
            case If(conditions):
                return replace(stmt, conditions=tuple(map(shifted, conditions)))
        return stmt

    starts = {each.name: each.start for each in (loop, *loops)}
    first = Load(
        result.tensor, tuple([i.substitute(starts) for i in result.indices]), result.value.type
    )
    stop = loop.stop + minimum(minimum(skew, constant(1)), maximum(turns, Index()))
    body = rewrite_statements(loop.body, rule)
    place = Op("misalignment", (first, IndexValue(constant(lanes))), "int64")
    return Let(name, place, (replace(loop, stop=stop, body=body),))


def _indices(inside: list[Stmt], tiles: set[str]) -> Iterator[tuple[Index, bool]]:
    """Each with whether it may move along the row. Those of the body's own buffers do not."""
    for stmt in inside:
        match stmt:
            case If(conditions):
                yield from ((condition, True) for condition in conditions)
            case Store(tensor, indices, value):
                for node in walk(
                    Op("store", (Load(tensor, indices, value.type), value), value.type)
                ):
                    match node:
                        case Load(name, indices):
                            yield from ((index, name not in tiles) for index in indices)
                        case Where(conditions):
                            yield from ((condition, True) for condition in conditions)
                        case IndexValue(index):
                            yield index, True

"""Rewrites that keep the code small where a register tile may be partial at run time."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

from space.ir.expr import Const, Load, loads, redirect, substitute
from space.ir.index import Index, variable
from space.ir.launches import written
from space.ir.loops import (
    TILE_KINDS,
    Alloc,
    Body,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    counted,
    rewrite_statements,
    statements,
)
from space.lower.placement import lanes_of

MOST_VECTORS = 4
MOST_ELEMENTS = 512  # a larger tile is not in registers anyway


def start_whole(stmt: Stmt, tiles: Collection[str]) -> Stmt:
    """Clear all of a tile of accumulators, which is quicker than testing which are in use."""
    match stmt:
        case For(kind=kind, body=(If(_, body, ()),)) if kind in TILE_KINDS:
            inside = [each for each in statements(body) if not isinstance(each, For)]
            if all(
                isinstance(s, Store) and s.tensor in tiles and isinstance(s.value, Const)
                for s in inside
            ):
                return replace(stmt, body=body)
    return stmt


def roll_long_rows(stmt: Stmt, tiles: Collection[str]) -> Stmt:
    """Many vectors in a row, of which the sizes leave any number out, are better as a loop."""
    match stmt:
        case For(name, _, stop, "unrolled", (If(tests, (For(lane, kind="vector") as row,), ()),)):
            is_cut = any(test.sizes() and test.stride(name) for test in tests)
            stores = [each for each in statements(row.body) if isinstance(each, Store)]
            # The rows of a band or of a transposed tile share their loads, and stay unrolled.
            is_one_row = any({name, lane} <= i.variables() for s in stores for i in s.indices)
            if is_cut and is_one_row and stop.const > MOST_VECTORS and can_roll(stmt, tiles):
                return replace(stmt, kind="serial")
    return stmt


def has_short_vectors(body: Body) -> bool:
    """Whether run-time sizes decide how many lanes of some vector are in use."""
    return any(
        test.sizes() and loop.name in test.variables()
        for loop in statements(body)
        if isinstance(loop, For) and loop.kind == "vector"
        for guard in loop.body
        if isinstance(guard, If)
        for test in guard.conditions
    )


def can_roll(loop: For, tiles: Collection[str]) -> bool:
    """Whether an unrolled loop may be a loop again: its variable picks no accumulator."""
    stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
    used: list[Store | Load] = [*stores, *[load for each in stores for load in loads(each.value)]]
    indices = [index for each in used if each.tensor in tiles for index in each.indices]
    return not any(loop.name in index.variables() for index in indices)


def in_machine_vectors(loop: For, guard: Index, vector_bytes: int) -> For:
    """A guarded vector loop that spans several of the machine's vectors, as a loop over those."""
    match loop.body:
        case (If(_, (Store(tensor, indices, value, stream),)),) if guard.stride(loop.name) == -1:
            lanes, outer = lanes_of(value, vector_bytes), f"{loop.name}:part"
        case _:
            return loop
    if loop.stop.const <= lanes:
        return loop
    start = variable(outer) * lanes
    moved = {loop.name: start + variable(loop.name)}
    store = Store(
        tensor, tuple([i.substitute(moved) for i in indices]), substitute(value, moved), stream
    )
    within = loop.stop - 1 - moved[loop.name]
    vector = counted(loop.name, lanes, "vector", (If((guard.substitute(moved), within), (store,)),))
    some = If((guard.substitute({loop.name: start}),), (vector,))
    return counted(outer, -(-loop.stop.const // lanes), "serial", (some,))


def finish_from_memory(tile: Buffer, body: Body) -> Body:
    """Put a partial tile on the stack, so that one loop can write it out, and not a test for each.

    for i in unrolled(6):                        for i in unrolled(6): edge[i, :] = tile[i, :]
        for j in vector(8):                 ->   for i in range(6):
            if j < n: C[i, j] = tile[i, j]           for j in vector(8): if j < n: ... edge[i, j]
    """
    if not (tile.accumulates and tile.padded) or tile.actual or prod(tile.shape) > MOST_ELEMENTS:
        return body
    end = max([n + 1 for n, stmt in enumerate(body) if tile.name in written((stmt,))], default=0)
    if tile.shape[-1].bit_count() > 1 or not has_short_vectors(body[end:]):
        return body
    edge = replace(tile, name=f"{tile.name}.edge", accumulates=None)
    loops = [f"{edge.name}:{dim}" for dim in range(len(tile.shape))]
    element = tuple(map(variable, loops))
    copy: Body = (Store(edge.name, element, Load(tile.name, element, tile.type)),)
    for name, extent in reversed(list(zip(loops, tile.shape, strict=True))):
        copy = (counted(name, extent, "vector" if name == loops[-1] else "unrolled", copy),)

    def from_edge(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store):
            return replace(stmt, value=redirect(stmt.value, {tile.name: edge.name}))
        if isinstance(stmt, For) and stmt.kind == "unrolled":
            return replace(stmt, kind="serial")
        return stmt

    return (*body[:end], Alloc(edge, copy + rewrite_statements(body[end:], from_edge)))

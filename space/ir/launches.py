"""Loop nests for a GPU.

Each outermost `block` loop is a launch, and a buffer outside the launches lies in global memory.
Inside one, every store stands in a nest of `thread` loops: a *segment*. All threads of a block
walk the statements around the segments together, so that is where barriers go. A buffer there is
`shared`, or else each thread has its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from space.ir.expr import loads
from space.ir.loops import Alloc, Body, For, Function, Stmt, Store, statements


@dataclass(frozen=True, slots=True)
class Field:
    """A bound loop's variable is `number // stride % size`, of the block or of the thread.

    The loop's body runs where that lies in the loop's range. The outermost has no `size`.
    """

    stride: int
    size: int | None


@dataclass(frozen=True, slots=True)
class Launch:
    blocks: int
    threads: int


@dataclass(frozen=True)
class GpuFunction(Function):
    fields: Mapping[str, Field]  # by loop
    launches: Mapping[str, Launch]  # by outermost loop
    prefetches: frozenset[tuple[str, str]]  # a tensor and a loop


def is_segment(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == "thread"


def written(body: Body) -> set[str]:
    return {stmt.tensor for stmt in statements(body) if isinstance(stmt, Store)}


def read(body: Body) -> set[str]:
    stores = [stmt for stmt in statements(body) if isinstance(stmt, Store)]
    return {load.tensor for store in stores for load in loads(store.value)}


def allocations(launch: For, shared: bool) -> dict[str, int]:
    """The bytes of a launch's shared buffers, or of each thread's own."""
    buffers = [stmt.buffer for stmt in statements(launch.body) if isinstance(stmt, Alloc)]
    return {b.name: b.span[1] + -b.span[1] % 16 for b in buffers if b.shared == shared}

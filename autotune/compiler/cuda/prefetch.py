"""Hides the latency of a copy into shared memory behind the work on the one before.

for ko in range(8):             next = A[0]
    As = A[ko]          ->      for ko in range(8):
    use(As)                         As = next
                                    if ko < 7: next = A[ko + 1]
                                    use(As)
"""

from dataclasses import replace

from space.cpu import Cpu
from space.ir.expr import Load, substitute
from space.ir.index import Index, constant, variable
from space.ir.launches import GpuFunction, is_segment, read, written
from space.ir.loops import (
    Alloc,
    Body,
    Buffer,
    For,
    Function,
    If,
    Stmt,
    Store,
    has_loop,
    rewrite_statements,
    statements,
)
from space.ir.program import row_major


def prefetch_copies(function: Function, gpu: Cpu) -> Function:
    """Load the next iteration's part of a prefetched copy into registers, ahead of its turn."""
    assert isinstance(function, GpuFunction)
    buffers, arguments = function.buffers, {buffer.name for buffer in function.arguments}

    def is_prefetched(stmt: Stmt, loop: str) -> bool:
        if not is_segment(stmt) or has_loop((stmt,), "serial"):
            return False
        sources = read((stmt,))
        asked = any((source, loop) in function.prefetches for source in sources)
        return asked and sources <= arguments and all(buffers[n].shared for n in written((stmt,)))

    def rule(loop: Stmt) -> Stmt:
        if isinstance(loop, For) and any(loop.name == at for _, at in function.prefetches):
            local, body = _unwrapped(loop.body)
            copies = [n for n, stmt in enumerate(body) if is_prefetched(stmt, loop.name)]
            if copies and not (loop.start.terms or loop.stop.terms) and loop.kind == "serial":
                return _pipelined(replace(loop, body=body), local, copies)
        return loop

    return replace(function, body=rewrite_statements(function.body, rule))


def _unwrapped(body: Body) -> tuple[list[Buffer], Body]:
    """A body's buffers, and its statements with none of them around."""
    buffers: list[Buffer] = []
    bare: Body = ()
    for stmt in body:
        inner, inside = _unwrapped(stmt.body) if isinstance(stmt, Alloc) else ([], (stmt,))
        buffers += [stmt.buffer, *inner] if isinstance(stmt, Alloc) else []
        bare += inside
    return buffers, bare


def _pipelined(loop: For, buffers: list[Buffer], copies: list[int]) -> Stmt:
    body = list(loop.body)
    fetches: Body = ()
    for number in copies:
        registers, fetch, body[number] = _halves(body[number])
        buffers, fetches = [*buffers, registers], (*fetches, fetch)

    following = variable(loop.name) + 1
    ahead = If((loop.stop - following - 1,), _at(fetches, loop.name, following))
    body.insert(copies[-1] + 1, ahead)
    done = (*_at(fetches, loop.name, loop.start), replace(loop, body=tuple(body)))
    for buffer in buffers:
        done = (Alloc(buffer, done),)
    return done[0]


def _halves(copy: Stmt) -> tuple[Buffer, Stmt, Stmt]:
    """A copy's registers, the segment that fills them, and the one that stores them."""
    inside = list(statements((copy,)))
    stores = [stmt for stmt in inside if isinstance(stmt, Store)]
    vectors = [stmt for stmt in inside if isinstance(stmt, For) and stmt.kind == "vector"]
    lanes = {loop.name: loop.stop.const for loop in sorted(vectors, key=lambda a: a.stop.const)}
    slots = list(dict.fromkeys([stmt.indices for stmt in stores]))
    shape = (len(slots), max(lanes.values(), default=1))
    buffer = Buffer(f"{stores[0].tensor}.next", stores[0].value.type, shape, row_major(shape))

    def slot(stmt: Store) -> Load:
        used = lanes.keys() & {name for index in stmt.indices for name in index.variables()}
        lane = variable(used.pop()) if used else constant(0)
        return Load(buffer.name, (constant(slots.index(stmt.indices)), lane), buffer.type)

    def fetch(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store):
            return Store(buffer.name, slot(stmt).indices, stmt.value)
        return stmt

    def commit(stmt: Stmt) -> Stmt:
        return replace(stmt, value=slot(stmt)) if isinstance(stmt, Store) else stmt

    return buffer, rewrite_statements((copy,), fetch)[0], rewrite_statements((copy,), commit)[0]


def _at(body: Body, name: str, value: Index) -> Body:
    """The body in another iteration of a loop."""

    def rule(stmt: Stmt) -> Stmt:
        match stmt:
            case Store():
                return replace(stmt, value=substitute(stmt.value, {name: value}))
            case If(tests):
                return replace(stmt, conditions=tuple([t.substitute({name: value}) for t in tests]))
        return stmt

    return rewrite_statements(body, rule)

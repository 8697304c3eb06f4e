"""Puts a barrier between segments wherever one may touch shared memory that another wrote or read.

Barriers stand outside all `thread` loops, so no test that differs between threads is around one.
"""

from dataclasses import replace

from space.cpu import Cpu
from space.ir.launches import is_segment, read, written
from space.ir.loops import Alloc, Barrier, Body, For, Function, If

Touched = frozenset[tuple[str, bool]]  # since the last barrier: a buffer, and whether to write it


def insert_barriers(function: Function, gpu: Cpu) -> Function:
    """Make a block's threads wait for each other between their uses of a shared buffer."""
    shared = {name for name, buffer in function.buffers.items() if buffer.shared}
    return replace(function, body=_synchronized(function.body, frozenset(), shared)[0])


def _synchronized(body: Body, before: Touched, shared: set[str]) -> tuple[Body, Touched]:
    done: Body = ()
    for stmt in body:
        match stmt:
            case For() if is_segment(stmt):
                now = {(name, False) for name in read((stmt,)) & shared}
                now |= {(name, True) for name in written((stmt,)) & shared}
                if any(a == b and (x or y) for a, x in before for b, y in now):
                    done, before = (*done, Barrier()), frozenset()
                before |= now
            case For(kind="block"):
                stmt = replace(stmt, body=_synchronized(stmt.body, frozenset(), shared)[0])
            case For():
                # An iteration follows what came before the loop, or the iteration before it.
                inside, after = _synchronized(stmt.body, before, shared)
                while not after <= before:
                    before |= after
                    inside, after = _synchronized(stmt.body, before, shared)
                stmt = replace(stmt, body=inside)
            case Alloc():
                inside, before = _synchronized(stmt.body, before, shared)
                stmt = replace(stmt, body=inside)
            case If(tests, then, otherwise):
                then, one = _synchronized(then, before, shared)
                otherwise, other = _synchronized(otherwise, before, shared)
                stmt, before = If(tests, then, otherwise), one | other
        done += (stmt,)
    return done, before

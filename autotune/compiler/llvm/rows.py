"""A buffer with run-time strides, seen as rows whose own strides are constants."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from space.ir.index import Index, constant
from space.ir.loops import Actual, Buffer


class RowAddress(NamedTuple):
    start: Index  # of the row, in bytes
    within: Index  # the element's distance from there
    row: Buffer  # one row alone


@lru_cache(1024)
def row_address(buffer: Buffer, indices: tuple[Index, ...]) -> RowAddress | None:
    """None if the buffer's strides are all constants."""
    if not (buffer.actual and any(stride.terms for stride in buffer.actual.strides)):
        return None
    dims, strides = buffer.actual
    outer = tuple([i if s.terms else Index() for i, s in zip(indices, strides, strict=True)])
    shape = tuple([constant(1) if s.terms else dim for dim, s in zip(dims, strides, strict=True)])
    steps = tuple([Index() if stride.terms else stride for stride in strides])
    row = replace(buffer, actual=Actual(shape, steps))
    return RowAddress(_start(buffer, outer), row.address(indices), row)


@lru_cache(1024)  # a row has several vectors
def _start(buffer: Buffer, outer: tuple[Index, ...]) -> Index:
    return buffer.address(outer)


@lru_cache(1024)  # neighbouring columns ask for the same rows
def row_in_lane(start: Index, lane: str, number: Index) -> Index:
    return start.substitute({lane: number})

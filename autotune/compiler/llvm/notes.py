"""What the emitter chose, noted only while `explain` asks.

Each note leaves a numbered comment in the IR, just before the instructions that it is about.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from autotune.compiler.llvm.scope import Scope
from space.ir.loops import Buffer

Event = Literal["loop", "load", "store"]
COMMENT = "; note "


@dataclass(frozen=True)
class Note:
    event: Event
    tensor: str
    accumulates: bool  # whether that is a tile of accumulators
    manner: str  # of a load or a store: "contiguous", "masked", "gathered", ...
    loops: tuple[str, ...]  # the serial ones around it, outermost first; a loop is its own last
    lane: str  # the vector loop, if inside one
    width: int
    active: int  # lanes that may be in use
    tested: bool  # only the run can tell which of them are


_notes: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


def note(at: Scope, event: Event, buffer: Buffer | None = None, manner: str = "") -> None:
    if (notes := _notes.get()) is not None:
        lanes = (at.lane, at.width, len(at.active), at.mask is not None)
        tensor, is_tile = (buffer.name, bool(buffer.accumulates)) if buffer else ("", False)
        loops = tuple([name for name, value in at.variables.items() if name != value.text])
        notes.append(Note(event, tensor, is_tile, manner, loops, *lanes))
        at.b.do(f"{COMMENT}{len(notes)}")


@contextmanager
def taking_notes() -> Iterator[list[Note]]:
    notes: list[Note] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)

"""A kernel's machine code together with the code that prepares its constants, as one `bytes`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from space.ir.loops import Preparation

MARK = b"autotune bundle\0"  # no object file starts so


@dataclass(frozen=True)
class PreparedBuffer:
    """One that the kernel takes after its arguments, and before its run-time sizes."""

    key: str  # equal keys give equal bytes from equal sources
    sources: tuple[int, ...]  # the positions of the arguments that it is made from
    bytes: int
    layers: tuple[int | None, ...]  # for each source, n if only its `[n]` is taken

    @staticmethod
    def of(preparation: "Preparation", arguments: Sequence[str]) -> "PreparedBuffer":
        *sources, result = preparation.function.arguments
        positions = tuple([arguments.index(source.name) for source in sources])
        return PreparedBuffer(preparation.key, positions, result.span[1], (None,) * len(sources))

    def moved(
        self, old: Sequence[str], new: Sequence[str], layers: Mapping[str, int]
    ) -> "PreparedBuffer":
        """A part's buffer, with its sources among the arguments of the whole."""
        names = [old[place] for place in self.sources]
        return replace(
            self, sources=tuple(map(new.index, names)), layers=tuple(map(layers.get, names))
        )

    def sources_in(self, arrays: Sequence[Any]) -> list[Any]:
        """What its preparer takes of a call's arrays."""
        pairs = zip(self.sources, self.layers, strict=True)
        return [arrays[place] if layer is None else arrays[place][layer] for place, layer in pairs]


@dataclass(frozen=True)
class Bundle:
    kernel: bytes  # an object file
    buffers: tuple[PreparedBuffer, ...]
    preparers: dict[str, bytes]  # for each key, a kernel that takes the sources and the buffer

    def encode(self) -> bytes:
        """With nothing to prepare, it is the kernel's object file."""
        return MARK + msgspec.msgpack.encode(self) if self.buffers else self.kernel

    @staticmethod
    def decode(code: bytes) -> "Bundle":
        if not code.startswith(MARK):
            return Bundle(code, (), {})
        return msgspec.msgpack.decode(code[len(MARK) :], type=Bundle)

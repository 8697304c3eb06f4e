"""The buffers that have been prepared from constants. All code that wants equal ones shares them.

A buffer is freed with any of its constants, or with the last variant that has used it.
"""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from autotune.runtime.constants import Array, address_of, snapshot_of
from autotune.runtime.jit import OUT_OF_MEMORY, Loaded
from autotune.system.pages import aligned_bytes
from space.errors import Error


class Prepared:
    def __init__(self, memory: Array) -> None:
        self.memory: Array | None = memory

    def expire(self) -> None:
        self.memory = None


_shared = WeakValueDictionary[Hashable, Prepared]()


def prepared_for(code: Loaded, arrays: Sequence[Array], held: set[Prepared]) -> list[Array]:
    """The buffers that the code takes after these arguments. `held` keeps them for the next call.

    The caller holds the lock of compiles.
    """
    buffers = []
    for buffer in code.buffers:
        sources = buffer.sources_in(arrays)
        key = buffer.key, *map(address_of, sources)
        prepared = _shared.get(key)
        if prepared is None or prepared.memory is None:
            try:
                memory = aligned_bytes(buffer.bytes)
            except MemoryError:
                raise Error(OUT_OF_MEMORY) from None
            code.preparers[buffer.key].run([*sources, memory])
            prepared = _shared[key] = Prepared(memory)
            for source in sources:
                snapshot = snapshot_of(source)
                assert snapshot, "code for constants is chosen only for them"
                snapshot.dependents.add(prepared)
            held -= {each for each in held if each.memory is None}
        assert prepared.memory is not None, "its constants are among the arguments"
        held.add(prepared)
        buffers.append(prepared.memory)
    return buffers

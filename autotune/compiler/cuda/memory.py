"""A thread's loads and stores. A GPU has wide ones only for aligned addresses, and no masks."""

from dataclasses import dataclass
from math import gcd

from autotune.compiler.llvm.builder import Type, Value, const
from autotune.compiler.llvm.memory import Memory
from autotune.compiler.llvm.scope import Scope
from space.ir.index import Index, constant


@dataclass
class DeviceMemory(Memory):
    """LLVM cuts an access into the widest parts that its alignment allows, and merges others."""

    alignment: int = 1  # of the buffer's element 0, in bytes
    constant: bool = False  # during this launch

    def _load(self, at: Scope, address: Index, element: str) -> Value:
        if not at.varies(address) and at.mask is None:
            return self._read(at, address, Type(element))
        if self._is_run(at, address, Type(element)):
            return self._read(at, _in_lane(at, address, 0), at.vector(element))
        value = const(at.vector(element), 0)
        for lane in at.active:
            value = at.b.insert(value, self._read_lane(at, address, lane, Type(element)), lane)
        return value

    def _read_lane(self, at: Scope, address: Index, lane: int, type: Type) -> Value:
        def read() -> Value:
            return self._read(at, _in_lane(at, address, lane), type)

        if at.mask is None:
            return read()
        value = at.b.branch(at.b.extract(at.mask, lane), read, lambda: const(type, 0))
        assert value is not None
        return value

    def store(self, at: Scope, indices: tuple[Index, ...], value: Value, stream: bool) -> None:
        address = self.buffer.address(indices)
        if value.type.element == "i1":
            value = at.b.convert("zext", value, "i8")
        if not at.lane or self._is_run(at, address, value.type):
            self._write(at, _in_lane(at, address, 0), at.b.splat(value, at.width))
            return
        for lane in at.active:

            def write(lane: int = lane) -> None:
                self._write(at, _in_lane(at, address, lane), at.b.extract(value, lane))

            if at.mask is None:
                write()
            else:
                at.b.branch(at.b.extract(at.mask, lane), write, lambda: None)

    def _is_run(self, at: Scope, address: Index, type: Type) -> bool:
        return at.full and address.stride(at.lane) == type.bits // 8

    def _read(self, at: Scope, address: Index, type: Type, opaque: bool = False) -> Value:
        # The mark lets LLVM keep the value across barriers, and use the read-only cache.
        mark = ", !invariant.load !{}" * self.constant
        return at.b.effect(type, f"load {type}, {self._aligned(at, address)}{mark}")

    def _write(self, at: Scope, address: Index, value: Value) -> None:
        at.b.do(f"store {value}, {self._aligned(at, address)}")

    def _aligned(self, at: Scope, address: Index) -> str:
        alignment = gcd(self.alignment, address.const, *[c for _, c in address.terms])
        return f"{self.pointer_to(at, address)}, align {alignment}"


def _in_lane(at: Scope, address: Index, lane: int) -> Index:
    return address.substitute({at.lane: constant(lane)}) if at.lane else address

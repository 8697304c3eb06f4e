"""Dot-product instructions: each 32-bit lane sums the products of two words' fields, exactly."""

from autotune.compiler.llvm.builder import Builder, Type, Value, const
from space.cpu import Cpu

SIGN_BITS = 0x80808080


def dot(b: Builder, cpu: Cpu, name: str, total: Value, left: Value, right: Value) -> Value:
    """`name` is `dot_<left type>_<right type>`."""
    lanes = total.type.lanes
    if lanes < 4:  # the narrowest instruction has four lanes
        wide = [b.shuffle(v, None, [n % lanes for n in range(4)]) for v in (total, left, right)]
        return b.shuffle(dot(b, cpu, name, *wide), None, range(lanes))
    types = name.split("_")[1:]
    if types[0] == "int16":
        prefix = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        pairs = [b.bitcast(word, Type("i16", 2 * lanes)) for word in (left, right)]
        return b.binary("add", total, b.call(f"llvm.x86.{prefix}", total.type, *pairs))
    if types == ["int8", "uint8"]:
        left, right, types = right, left, types[::-1]

    def instruction(total: Value, left: Value, right: Value) -> Value:
        """Unsigned by signed on x86. On Arm both sides have the right one's sign."""
        fields = [b.bitcast(word, Type("i8", 4 * lanes)) for word in (left, right)]
        if cpu.x86:
            return b.call(f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total.type, total, *fields)
        sign = "u" if types[1] == "uint8" else "s"
        return b.call(f"llvm.aarch64.neon.{sign}dot.v4i32.v16i8", total.type, total, *fields)

    if (types[0] != types[1]) == cpu.x86:
        return instruction(total, left, right)
    # Flipping a byte's top bit moves it to the other signedness. What that adds is the dot product
    # of the other side with top bits alone, which many accumulators share.
    signs, zero = const(total.type, SIGN_BITS), const(total.type, 0)
    if types == ["uint8", "uint8"]:
        moved = instruction(total, left, b.binary("xor", right, signs))
        return b.binary("sub", moved, instruction(zero, left, signs))
    moved = instruction(total, b.binary("xor", left, signs), right)
    return b.binary("sub", moved, instruction(zero, signs, right))

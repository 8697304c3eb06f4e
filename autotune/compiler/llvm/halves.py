"""Conversions of half floats, which travel as their 16 bits.

LLVM's own conversions call a runtime library wherever the CPU has no instruction, and a kernel is
linked to none. So those cases are written with integers.
"""

import numpy as np

from autotune.compiler.llvm.builder import Builder, Type, Value, const
from space.cpu import Cpu
from space.ir.types import TYPES

SIGN, INFINITY = 1 << 31, 0x7F80_0000  # of a float32
REBIAS = (127 - 15) << 23  # from a float16's exponent to a float32's
EXTRA_BITS = 13  # that a float32's fraction has beyond a float16's


def literal(number: float, type: str) -> Value:
    """A constant of any type."""
    if type == "float16":
        number = int(np.float16(number).view(np.uint16))
    elif type == "bfloat16":
        number = int(np.float32(number).view(np.uint32)) >> 16
    return const(Type(TYPES[type].llvm), number)


def widen(b: Builder, cpu: Cpu, bits: Value, type: str) -> Value:
    """To float32, which is exact."""
    if type == "float16" and cpu.converts_float16:
        return b.convert("fpext", b.convert("bitcast", bits, "half"), "float")
    word = b.binary("shl", b.convert("zext", bits, "i32"), 16)
    if type == "bfloat16":
        return _as_float(b, word)
    size = b.binary("lshr", b.binary("and", word, ~SIGN), 16 - EXTRA_BITS)
    normal = b.binary("add", size, REBIAS)
    # Subnormal float32s are slow, so the least normal float16 is added and taken off.
    subnormal = b.binary("fsub", _as_float(b, b.binary("add", normal, 1 << 23)), 2.0**-14)
    wide = b.select(b.compare("slt", size, 1 << 23), _as_word(b, subnormal), normal)
    wide = b.select(b.compare("slt", size, 31 << 23), wide, b.binary("or", size, INFINITY))
    return _as_float(b, b.binary("or", wide, b.binary("and", word, SIGN)))


def narrow(b: Builder, cpu: Cpu, x: Value, type: str) -> Value:
    """From float32 or float64 to the nearest half float, and to the even one at a tie.

    x86's instruction for bfloat16 is not used, since it takes subnormal numbers for zero.
    """
    if x.type.element == "double":
        x = _rounded_to_odd(b, x)
    if type == "float16" and cpu.converts_float16:
        return b.convert("bitcast", b.convert("fptrunc", x, "half"), "i16")
    word, is_nan = _as_word(b, x), b.compare("uno", x, x)
    if type == "bfloat16":
        kept = b.select(is_nan, b.binary("or", word, 1 << 22), _carried(b, word, 16))
        return b.convert("trunc", b.binary("lshr", kept, 16), "i16")
    size = b.binary("and", word, ~SIGN)
    normal = b.binary("lshr", _carried(b, b.binary("sub", size, REBIAS), EXTRA_BITS), EXTRA_BITS)
    # The last bit of a float32 beside 0.5 is worth the least float16, so the sum does the rounding.
    subnormal = b.binary("and", _as_word(b, b.binary("fadd", _as_float(b, size), 0.5)), 0xFFFF)
    is_small = b.compare("slt", size, REBIAS + (1 << 23))
    bits = b.select(is_small, subnormal, b.intrinsic("smin", normal, 0x7C00))
    bits = b.select(is_nan, const(bits.type, 0x7E00), bits)
    sign = b.binary("lshr", b.binary("and", word, SIGN), 16)
    return b.convert("trunc", b.binary("or", bits, sign), "i16")


def _carried(b: Builder, word: Value, dropped: int) -> Value:
    """With what rounding its low bits away would carry into the others."""
    is_odd = b.binary("and", b.binary("lshr", word, dropped), 1)
    return b.binary("add", b.binary("add", word, (1 << dropped - 1) - 1), is_odd)


def _rounded_to_odd(b: Builder, x: Value) -> Value:
    """A float32 that rounds to the same half float as `x`. The nearest one might be a tie."""
    near = b.convert("fptrunc", x, "float")
    back = b.convert("fpext", near, "double")
    is_beyond = b.compare("ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", x))
    truncated = b.binary("add", _as_word(b, near), b.convert("sext", is_beyond, "i32"))
    is_inexact = b.convert("zext", b.compare("one", back, x), "i32")
    return _as_float(b, b.binary("or", truncated, is_inexact))


def _as_word(b: Builder, x: Value) -> Value:
    return b.convert("bitcast", x, "i32")


def _as_float(b: Builder, word: Value) -> Value:
    return b.convert("bitcast", word, "float")

"""Emits one operation, with NumPy's meaning, on scalars or on vectors.

Idle lanes hold anything, so no operation may trap or make poison, whatever its operands are.
"""

from collections.abc import Sequence
from math import isnan

from autotune.compiler.llvm.builder import Builder, Type, Value, const
from autotune.compiler.llvm.halves import narrow, widen
from autotune.compiler.math.division import divide_by_odd
from autotune.compiler.math.functions import math_function
from autotune.compiler.math.remainder import fmod
from space.cpu import Cpu
from space.ir.expr import MATH, Const, Op, is_small_odd
from space.ir.types import HALVES, TYPES, is_float, is_signed, size_of


def operate(b: Builder, cpu: Cpu, op: Op, args: Sequence[Value]) -> Value:
    """The value of `op`, given those of its operands, which have one lane count."""
    match op.name:
        case "round":
            return args[0]
        case "select":
            return b.select(*args)
        case "cast" | "narrow":
            return _cast(b, cpu, args[0], op.args[0].type, op.type)
        case "bitcast":
            return b.convert("bitcast", args[0], TYPES[op.type].llvm)
    if is_float(op.args[0].type):
        return _float_operation(b, cpu, op, args)
    return _integer_operation(b, op, args)


def _float_operation(b: Builder, cpu: Cpu, op: Op, args: Sequence[Value]) -> Value:
    x = args[0]
    match op.name, op.args[-1]:
        case "div" | "div_fma", Const(by) if x.type.lanes > 1 and cpu.fma and is_small_odd(by):
            return divide_by_odd(b, cpu, x, by)
        case "add" | "sub" | "mul" | "div", _:
            return b.binary("f" + op.name, *args)
        case "div_fma", _:
            return b.binary("fdiv", *args)
        case "fma", _ if not cpu.fma:  # LLVM would call libm for each lane
            return b.binary("fadd", b.binary("fmul", x, args[1]), args[2])
        case "fma" | "sqrt" | "floor" | "ceil" | "trunc" | "rint" | "copysign", _:
            return b.intrinsic(op.name, *args)
        case "neg", _:
            return b.pure(x.type, f"fneg {x}")
        case "abs", _:
            return b.intrinsic("fabs", x)
        case "lt" | "le" | "eq", _:
            return b.compare("o" + op.name, *args)
        case "ne", _:
            return b.compare("une", *args)
        case "min" | "max" | "ordered_min" | "ordered_max", _:
            return _float_extreme(b, cpu, op, *args)
        case "floordiv", _:
            return _float_divmod(b, cpu, *args)[0]
        case "mod", _:
            return _float_divmod(b, cpu, *args)[1]
        case "pow", Const(0.5):
            return b.intrinsic("sqrt", x)  # as NumPy does, though pow differs at -0 and -inf
        case name, _ if name in MATH:
            return math_function(b, cpu, name, args)
    raise ValueError(f"{op.name} is not an operation on {op.args[0].type}")


def _float_extreme(b: Builder, cpu: Cpu, op: Op, first: Value, second: Value) -> Value:
    """`min` or `max`, passing on a NaN from either side, unless it is known that there is none."""
    name = op.name.removeprefix("ordered_")
    if not cpu.x86:
        return b.intrinsic(name + "imum", first, second)

    def unless_beaten(kept: Value, other: Value) -> Value:
        """One x86 instruction, which passes on a NaN in `kept` alone."""
        beats = b.compare("olt" if name == "min" else "ogt", other, kept)
        return b.select(beats, other, kept)

    if name != op.name:
        return unless_beaten(first, second)
    match op.args:
        case _, Const(bound) if not isnan(bound):
            return unless_beaten(first, second)
        case Const(bound), _ if not isnan(bound):
            return unless_beaten(second, first)
    # The two orders agree unless one gives a NaN, which stays one whatever is or-ed into it.
    orders = unless_beaten(first, second), unless_beaten(second, first)
    bits = [b.convert("bitcast", each, f"i{first.type.bits}") for each in orders]
    value = b.bitcast(b.binary("or", *bits), first.type)
    # Unfenced, LLVM turns the next `max` of this into a comparison and a blend of integers.
    return b.intrinsic("arithmetic.fence", value) if value.type.lanes > 1 else value


def _float_divmod(b: Builder, cpu: Cpu, x: Value, y: Value) -> tuple[Value, Value]:
    """The floored quotient and the remainder. `floor(x / y)` would round before it floors."""
    zero, ratio = const(x.type, 0), b.binary("fdiv", x, y)
    rest = fmod(b, cpu, x, y)
    inexact = b.compare("une", rest, 0)
    signs_differ = b.binary("xor", b.compare("olt", rest, 0), b.compare("olt", y, 0))
    overshot = b.binary("and", inexact, signs_differ)
    remainder = b.select(overshot, b.binary("fadd", rest, y), rest)
    remainder = b.select(inexact, remainder, b.intrinsic("copysign", zero, y))

    near = b.binary("fdiv", b.binary("fsub", x, rest), y)
    near = b.select(overshot, b.binary("fsub", near, 1), near)
    whole = b.intrinsic("floor", near)
    round_up = b.compare("ogt", b.binary("fsub", near, whole), 0.5)
    whole = b.select(round_up, b.binary("fadd", whole, 1), whole)
    whole = b.select(b.compare("oeq", near, 0), b.intrinsic("copysign", zero, ratio), whole)
    return b.select(b.compare("oeq", y, 0), ratio, whole), remainder


def _integer_operation(b: Builder, op: Op, args: Sequence[Value]) -> Value:
    x, signed = args[0], is_signed(op.args[0].type)
    sign = "s" if signed else "u"
    match op.name, op.args[-1]:
        case "add" | "sub" | "mul" | "and" | "or" | "xor", _:
            return b.binary(op.name, *args)
        case "fma", _:
            return b.binary("add", b.binary("mul", x, args[1]), args[2])
        case "not", _:
            return b.binary("xor", x, -1)
        case "neg", _:
            return _negate(b, x)
        case "abs", _:
            return b.intrinsic("abs", x, const(Type("i1"), 0)) if signed else x
        case "min" | "max", _:
            return b.intrinsic(sign + op.name, *args)
        case "lt" | "le", _:
            return b.compare(sign + op.name, *args)
        case "eq" | "ne", _:
            return b.compare(op.name, *args)
        case "shr", _ if signed:
            return b.binary("ashr", x, b.intrinsic("umin", args[1], x.type.bits - 1))
        case "shl" | "shr", _:
            shifted = b.binary("shl" if op.name == "shl" else "lshr", *args)
            return b.select(b.compare("ult", args[1], x.type.bits), shifted, 0)
        case "floordiv", Const(int(divisor)) if divisor > 0 and divisor.bit_count() == 1:
            return b.binary("ashr" if signed else "lshr", x, divisor.bit_length() - 1)
        case "mod", Const(int(divisor)) if divisor > 0 and divisor.bit_count() == 1:
            return b.binary("and", x, divisor - 1)
        case "floordiv" | "mod", _:
            quotient, remainder = (_signed_divmod if signed else _unsigned_divmod)(b, *args)
            return quotient if op.name == "floordiv" else remainder
        case "pow", Const(exponent) if exponent >= 0:
            return _constant_power(b, x, int(exponent))
        case "pow", _:
            return _integer_power(b, x, args[1], signed)
    raise ValueError(f"{op.name} is not an operation on {op.args[0].type}")


def _negate(b: Builder, x: Value) -> Value:
    return b.binary("sub", const(x.type, 0), x)


def _unsigned_divmod(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    y = b.pure(y.type, f"freeze {y}")
    divisor = b.intrinsic("umax", y, 1)
    quotient = b.select(b.compare("ne", y, 0), b.binary("udiv", x, divisor), 0)
    return quotient, b.binary("urem", x, divisor)


def _signed_divmod(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    y = b.pure(y.type, f"freeze {y}")
    # 0 and -1 can trap. For these, and for 1, the quotient is x * y and the remainder is 0.
    ordinary = b.compare("ugt", b.binary("add", y, 1), 2)
    divisor = b.select(ordinary, y, 1)
    quotient = b.binary("sdiv", x, divisor)
    rest = b.binary("sub", x, b.binary("mul", quotient, divisor))
    negative = b.compare("slt", y, 0)
    overshot = b.select(negative, b.compare("sgt", rest, 0), b.compare("slt", rest, 0))
    quotient = b.binary("add", quotient, b.convert("sext", overshot, x.type.element))
    return (
        b.select(ordinary, quotient, b.binary("mul", x, y)),
        b.binary("add", rest, b.select(overshot, y, 0)),
    )


def _constant_power(b: Builder, x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else const(x.type, 1)
    half = _constant_power(b, x, exponent // 2)
    square = b.binary("mul", half, half)
    return b.binary("mul", square, x) if exponent % 2 else square


def _integer_power(b: Builder, x: Value, exponent: Value, signed: bool) -> Value:
    """Square and multiply. NumPy refuses a negative exponent; here it truncates the true value."""
    type = x.type
    slot = b.alloca(type.lanes * type.bits // 8, 8)
    b.do(f"store {const(type, 1)}, {slot}, align 8")
    counter = Type(type.element)
    with b.loop(const(counter, 0), const(counter, type.bits), maybe_empty=False) as step:
        power = b.effect(type, f"load {type}, {slot}, align 8")
        bit_set = b.compare("slt", b.binary("shl", exponent, b.splat(step, type.lanes)), 0)
        power = b.binary("mul", b.binary("mul", power, power), b.select(bit_set, x, 1))
        b.do(f"store {power}, {slot}, align 8")
    power = b.effect(type, f"load {type}, {slot}, align 8")
    if not signed:
        return power
    is_unit = b.compare("eq", b.intrinsic("abs", x, const(Type("i1"), 0)), 1)
    return b.select(b.binary("or", b.compare("sge", exponent, 0), is_unit), power, 0)


def _cast(b: Builder, cpu: Cpu, x: Value, source: str, target: str) -> Value:
    if source in HALVES:
        return _cast(b, cpu, widen(b, cpu, x, source), "float32", target)
    if target in HALVES:
        # An integer that float32 would round is beyond every float16, but not every bfloat16.
        is_long = source == "float64" or (target == "bfloat16" and not is_float(source))
        wide = "float64" if is_long and size_of(source) > 2 else "float32"
        return narrow(b, cpu, _cast(b, cpu, x, source, wide), target)
    element = TYPES[target].llvm
    if target == "bool":
        return b.compare("une" if is_float(source) else "ne", x, 0)
    widens = Type(element).bits > x.type.bits
    if is_float(source) and is_float(target):
        return b.convert("fpext" if widens else "fptrunc", x, element)
    if is_float(source):
        return _float_to_integer(b, cpu, x, target)
    if is_float(target):
        return b.convert("sitofp" if is_signed(source) else "uitofp", x, element)
    extend = "sext" if is_signed(source) else "zext"
    return b.convert(extend if widens else "trunc", x, element)


def _float_to_integer(b: Builder, cpu: Cpu, x: Value, target: str) -> Value:
    """Truncate. Out of range NumPy promises nothing, and this does what the CPU's own cast does.

    As in C, a narrow type is reached through int32, so `uint8(300.0)` wraps to 44.
    """
    element = TYPES[target].llvm
    wide = x.type.of("i64" if element == "i64" else "i32")
    unsigned = target in ("uint32", "uint64")
    if not cpu.x86:
        name = f"llvm.fpto{'u' if unsigned else 's'}i.sat.{wide.suffix}.{x.type.suffix}"
        return b.convert("trunc", b.call(name, wide, x), element)

    limit = 2 ** (wide.bits - 1)

    def to_signed(value: Value) -> Value:
        fits = b.compare("olt", b.intrinsic("fabs", value), limit)
        return b.select(fits, b.convert("fptosi", value, wide.element), -limit)

    result = to_signed(x)
    if unsigned:
        upper_half = b.binary("xor", to_signed(b.binary("fsub", x, limit)), limit)
        result = b.select(b.compare("oge", x, limit), upper_half, result)
    return b.convert("trunc", result, element)

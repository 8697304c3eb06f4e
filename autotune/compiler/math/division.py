"""Division of a vector by one number, without the divider and rounded as the divider would.

With r the rounded reciprocal, q = x * r is a little off. A fused multiply-add gives its remainder
exactly, and a second one corrects it to the rounded quotient. That holds unless something
underflows or overflows on the way. An odd whole divisor rules that out, and with any other such
vectors go to the divider after all.
"""

from math import frexp

from autotune.compiler.llvm.builder import Builder, Type, Value, const
from autotune.compiler.llvm.shuffles import concatenate, fold
from autotune.compiler.math.arithmetic import Arithmetic
from space.cpu import Cpu
from space.ir.expr import Const, Expr, is_small_odd

# Within these of 1, either way, the quotient is normal and the remainder keeps its last digit.
SAFE_DIVIDEND = {"float": 2.0**100, "double": 2.0**900}
SAFE_DIVISOR = {"float": 2.0**24, "double": 2.0**100}


def divide_by_odd(b: Builder, cpu: Cpu, x: Value, divisor: float) -> Value:
    """The remainder is exact even among subnormals, and no quotient is near a tie."""
    a = Arithmetic(b, cpu, x.type)
    rough = a.mul(x, 1 / divisor)
    excess = a.fma(rough, divisor, a.neg(x))
    # An infinite x leaves a NaN here, and any finite number in its place gives the right result.
    huge = a.value(2.0 ** (a.bias - 1))
    excess = a.at_most(huge, excess) if cpu.x86 else b.intrinsic("minnum", huge, excess)
    return a.fma(excess, -1 / divisor, rough)


def avoids_divider(cpu: Cpu, x: Value, divisor: Expr, value: Value) -> bool:
    """x86 takes 5 to 16 cycles to divide a vector. Some constants are multiplied by as it is."""
    match divisor:
        case Const(by) if not by > 0 or frexp(by)[0] == 0.5 or is_small_odd(by):
            return False
    several = x.type.lanes * x.type.bits >= 16 * cpu.vector_bytes
    quick_test = x.type.bits == 32 or cpu.vector_bytes == 64
    return cpu.x86 and cpu.fma and several and quick_test and value.type.lanes == 1


def divide_by_scalar(b: Builder, cpu: Cpu, x: Value, divisor: Value) -> Value:
    """The divider and the multipliers are separate units, so each takes half of the lanes."""
    lower, upper = fold(b, x)
    divided = b.binary("fdiv", lower, b.splat(divisor, lower.type.lanes))
    return concatenate(b, [divided, _by_reciprocal(b, cpu, upper, divisor)])


def _by_reciprocal(b: Builder, cpu: Cpu, x: Value, divisor: Value) -> Value:
    d = b.splat(divisor, x.type.lanes)
    r = b.splat(b.binary("fdiv", const(divisor.type, 1), divisor), x.type.lanes)
    rough = b.binary("fmul", x, r)
    excess = b.intrinsic("fma", rough, d, b.pure(x.type, f"fneg {x}"))
    quotient = b.intrinsic("fma", b.pure(x.type, f"fneg {excess}"), r, rough)  # keeps a zero's sign

    safe = SAFE_DIVISOR[x.type.element]
    odd = b.binary("or", b.compare("ult", divisor, 1 / safe), b.compare("ugt", divisor, safe))
    doubtful = b.pure(odd.type, f"freeze {b.binary('or', odd, _any_extreme(b, cpu, x))}")
    value = b.branch(doubtful, lambda: b.binary("fdiv", x, d), lambda: quotient, rarely=True)
    assert value is not None
    return value


def _any_extreme(b: Builder, cpu: Cpu, x: Value) -> Value:
    """Whether some lane is huge, NaN, or tiny but not zero."""

    def size(value: Value) -> Value:
        """The bits without the sign, which order magnitudes as unsigned integers."""
        return b.binary("shl", b.convert("bitcast", value, f"i{x.type.bits}"), 1)

    most = size(b.pure(x.type, f"freeze {x}"))
    least = b.binary("sub", most, 1)  # a zero wraps round, and is no longer the least
    while most.type.lanes * x.type.bits > 8 * cpu.vector_bytes:
        most, least = b.intrinsic("umax", *fold(b, most)), b.intrinsic("umin", *fold(b, least))
    type, safe = Type(x.type.element, most.type.lanes), SAFE_DIVIDEND[x.type.element]
    huge = b.compare("ugt", most, size(const(type, safe)))
    tiny = b.compare("ult", least, size(const(type, 1 / safe)))
    return b.call(f"llvm.vector.reduce.or.v{type.lanes}i1", Type("i1"), b.binary("or", huge, tiny))

"""Calls to the C library's scalar math functions."""

from autotune.compiler.llvm.builder import I32, POINTER, Builder, Type, Value, const


def call_per_lane(b: Builder, name: str, *args: Value) -> Value:
    """Call the function on each lane. A loop keeps the code small for wide vectors."""
    type = args[0].type
    scalar, size = Type(type.element), type.bits // 8
    symbol = name + "f" if type.element == "float" else name
    if name == "fmod":  # LLVM 22 takes it for never NaN once it knows that the divisor is not 0
        b.declarations[symbol] = f"declare {scalar} @{symbol}({scalar}, {scalar}) nobuiltin"
    if type.lanes == 1:
        return b.call(symbol, scalar, *args)
    results = b.alloca(type.lanes * size, size)
    with b.loop(const(I32, 0), const(I32, type.lanes), maybe_empty=False) as lane:
        operands = [b.pure(scalar, f"extractelement {arg}, {lane}") for arg in args]
        slot = b.pure(POINTER, f"getelementptr {scalar}, {results}, {lane}")
        b.do(f"store {b.call(symbol, scalar, *operands)}, {slot}")
    return b.effect(type, f"load {type}, {results}, align {size}")


def call_in_rare_lanes(b: Builder, rare: Value, quick: Value, name: str, *args: Value) -> Value:
    """The function where `rare` holds. Other lanes keep `quick`, whatever is beside them."""
    rare = b.pure(rare.type, f"freeze {rare}")
    any_rare = b.compare("ne", b.bitcast(rare, Type(f"i{rare.type.lanes}")), 0)
    result = b.branch(
        any_rare,
        lambda: b.select(rare, call_per_lane(b, name, *args), quick),
        lambda: quick,
        rarely=True,
    )
    assert result is not None
    return result

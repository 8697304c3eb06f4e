"""Chooses the code for a math function."""

from collections.abc import Sequence

from autotune.compiler.llvm.builder import Builder, Type, Value
from space.cpu import Cpu


def math_function(b: Builder, cpu: Cpu, name: str, args: Sequence[Value]) -> Value:
    type = args[0].type
    symbol = name + ("f" if type.element == "float" else "")
    result = Value(type, "poison")
    for lane in range(type.lanes):
        value = b.call(symbol, Type(type.element), *[b.extract(arg, lane) for arg in args])
        result = b.insert(result, value, lane) if type.lanes > 1 else value
    return result

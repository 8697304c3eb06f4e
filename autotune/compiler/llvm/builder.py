"""Writes the body of an LLVM function as text, reusing instructions that it has already written.

Text is several times quicker to make than `llvmlite.ir` objects, and emission is on the path of
every trial. No name chosen by a user reaches it: values and blocks are numbered.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple


class Type(NamedTuple):
    element: str  # float, double, ptr, i1, i8, ...
    lanes: int = 1  # 1 is a scalar

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def bits(self) -> int:
        """The width of one lane."""
        return {"float": 32, "double": 64, "ptr": 64}.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


class Value(NamedTuple):
    type: Type
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


I32, I64, POINTER = Type("i32"), Type("i64"), Type("ptr")
NO_VECTORS = '!{!"llvm.loop.vectorize.enable", i1 false}'  # a hint for a loop


@lru_cache(4096)
def _integer(type: Type, value: int) -> Value:
    half = 1 << type.bits - 1
    return _in_lanes(type, str((value + half) % (2 * half) - half))


def _in_lanes(type: Type, text: str) -> Value:
    return Value(type, text if type.lanes == 1 else f"splat ({type.element} {text})")


def const(type: Type, value: float) -> Value:
    """`value` in every lane. A float is rounded to the type, and an integer wraps."""
    if not type.is_float:
        return _integer(type, int(value))
    if type.element == "float":
        value = struct.unpack("f", struct.pack("f", value))[0]
    return _in_lanes(type, "0x" + struct.pack(">d", value).hex().upper())


def const_vector(element: str, values: Sequence[float]) -> Value:
    lanes = ", ".join([str(const(Type(element), value)) for value in values])
    return Value(Type(element, len(values)), f"<{lanes}>")


class Builder:
    """One function's instructions. A number given as a later operand takes the first's type."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations  # shared by the functions of a module
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._known: dict[str, Value] = {}  # pure instructions that dominate this point
        self._block = "entry"
        self._count = 0

    def body(self) -> str:
        return "\n".join(["entry:", *self._allocas, *self._lines])

    def do(self, instruction: str) -> None:
        """Write an instruction that has no result."""
        self._lines.append("  " + instruction)

    def effect(self, type: Type, instruction: str) -> Value:
        """Write an instruction whose result may differ each time."""
        value = Value(type, "%" + self._fresh("v"))
        self._lines.append(f"  {value.text} = {instruction}")
        return value

    def pure(self, type: Type, instruction: str) -> Value:
        if instruction not in self._known:
            self._known[instruction] = self.effect(type, instruction)
        return self._known[instruction]

    def binary(self, op: str, left: Value, right: Value | float) -> Value:
        return self.pure(left.type, f"{op} {left}, {_like(left, right).text}")

    def compare(self, predicate: str, left: Value, right: Value | float) -> Value:
        op = "fcmp" if left.type.is_float else "icmp"
        return self.pure(left.type.of("i1"), f"{op} {predicate} {left}, {_like(left, right).text}")

    def select(self, condition: Value, then: Value, otherwise: Value | float) -> Value:
        return self.pure(then.type, f"select {condition}, {then}, {_like(then, otherwise)}")

    def convert(self, op: str, value: Value, element: str) -> Value:
        """A cast of each lane: `sext`, `fptosi`, `bitcast`, ..."""
        type = value.type.of(element)
        return value if type == value.type else self.pure(type, f"{op} {value} to {type}")

    def bitcast(self, value: Value, type: Type) -> Value:
        return value if type == value.type else self.pure(type, f"bitcast {value} to {type}")

    def declare(self, name: str, result: Type | str, args: Sequence[Value]) -> str:
        """Declare a function, and return the instruction that calls it."""
        if name not in self.declarations:
            types = ", ".join([str(arg.type) for arg in args])
            self.declarations[name] = f"declare {result} @{name}({types})"
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def call(self, name: str, result: Type, *args: Value) -> Value:
        """Call a function that touches no memory."""
        return self.pure(result, self.declare(name, result, args))

    def intrinsic(self, name: str, first: Value, *rest: Value | float) -> Value:
        """Call `llvm.<name>`, overloaded on the type that its operands and its result share."""
        args = [_like(first, arg) for arg in rest]
        return self.call(f"llvm.{name}.{first.type.suffix}", first.type, first, *args)

    def extract(self, vector: Value, lane: int) -> Value:
        if vector.type.lanes == 1:
            return vector
        return self.pure(Type(vector.type.element), f"extractelement {vector}, i32 {lane}")

    def insert(self, vector: Value, value: Value, lane: int) -> Value:
        return self.pure(vector.type, f"insertelement {vector}, {value}, i32 {lane}")

    def shuffle(self, first: Value, second: Value | None, lanes: Sequence[int]) -> Value:
        """Pick lanes of two vectors laid end to end. With no second, its lanes are zero."""
        second = second or Value(first.type, "zeroinitializer")
        size = first.type.lanes
        if len(lanes) == 1:
            return self.extract(first if lanes[0] < size else second, lanes[0] % size)
        if size == 1:
            pair = self.insert(self.splat(first, 2), second, 1)
            return self.shuffle(pair, None, lanes)
        picks = f"<{len(lanes)} x i32> <{', '.join([f'i32 {lane}' for lane in lanes])}>"
        type = Type(first.type.element, len(lanes))
        return self.pure(type, f"shufflevector {first}, {second}, {picks}")

    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane. A value that has its lanes already is returned as it is."""
        if value.type.lanes == lanes:
            return value
        type = Type(value.type.element, lanes)
        if not value.text.startswith("%"):
            return Value(type, f"splat ({value})")
        first = self.insert(Value(type, "poison"), value, 0)
        picks = f"<{lanes} x i32> zeroinitializer"
        return self.pure(type, f"shufflevector {first}, {type} poison, {picks}")

    def alloca(self, size: int, align: int) -> Value:
        value = Value(POINTER, "%" + self._fresh("stack"))
        self._allocas.append(f"  {value.text} = alloca [{size} x i8], align {align}")
        return value

    def branch(
        self,
        condition: Value,
        then: Callable[[], Value | None],
        otherwise: Callable[[], Value | None],
        rarely: bool = False,
    ) -> Value | None:
        """Run one of two pieces of code. If they make a value, return the one that was made."""
        labels = [self._fresh(word) for word in ("then", "else", "join")]
        odds = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rarely
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}{odds}")
        made = []
        for label, write in zip(labels, (then, otherwise), strict=False):
            with self._scope(label):
                if (value := write()) is not None:
                    made.append((value, self._block))
                self.do(f"br label %{labels[2]}")
        self._start(labels[2])
        if not made:
            return None
        sources = ", ".join([f"[{value.text}, %{block}]" for value, block in made])
        return self.effect(made[0][0].type, f"phi {made[0][0].type} {sources}")

    def return_if(self, condition: Value, result: Value) -> None:
        leave, stay = self._fresh("leave"), self._fresh("stay")
        self.do(f"br {condition}, label %{leave}, label %{stay}")
        self._start(leave)
        self.do(f"ret {result}")
        self._start(stay)

    @contextmanager
    def loop(
        self, start: Value, stop: Value, maybe_empty: bool = True, hints: str = ""
    ) -> Iterator[Value]:
        """Count from `start` up to `stop`. `hints` names the loop's node of metadata."""
        head, done = self._fresh("loop"), self._fresh("done")
        counter, before = Value(start.type, "%" + self._fresh("i")), self._block
        if maybe_empty:
            self.do(f"br {self.compare('slt', start, stop)}, label %{head}, label %{done}")
        else:
            self.do(f"br label %{head}")
        with self._scope(head):
            phi = len(self._lines)
            self._lines.append("")
            yield counter
            following = self.binary("add nsw", counter, 1)
            again = self.compare("slt", following, stop)
            node = f", !llvm.loop {hints}" if hints else ""
            self.do(f"br {again}, label %{head}, label %{done}{node}")
            sources = f"[{start.text}, %{before}], [{following.text}, %{self._block}]"
            self._lines[phi] = f"  {counter.text} = phi {counter.type} {sources}"
        self._start(done)

    @contextmanager
    def _scope(self, label: str) -> Iterator[None]:
        self._start(label)
        outside = len(self._known)
        yield
        while len(self._known) > outside:
            self._known.popitem()

    def _start(self, label: str) -> None:
        self._lines.append(label + ":")
        self._block = label

    def _fresh(self, word: str) -> str:
        self._count += 1
        return f"{word}{self._count}"


def _like(model: Value, operand: Value | float) -> Value:
    return operand if isinstance(operand, Value) else const(model.type, operand)

"""Emits what gives a memory its address: arguments, allocations and views.

Each allocation has a slot, whose block it reuses and which is freed when the program ends. So a
loop that makes arrays calls `malloc` only when one outgrows the last, and nothing is counted.
An array's owner is the start of its block, or the address of its Python object plus one.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

from autotune.compiler.llvm.builder import I64, POINTER, Type, Value, const
from autotune.compiler.serial.classes import Classes
from autotune.compiler.serial.terms import BOOL, Terms
from space.cpu import CACHE_LINE, Cpu
from space.frontend.programs.code import Allocate, Bind, Memory, View
from space.ir.types import size_of

LARGEST_ON_STACK = 512  # bytes
MOST_ON_STACK = 32 << 10
SLOTS = Value(POINTER, "%slots")  # each has the address of a block, and its size
NO_OWNER = Value(POINTER, "inttoptr (i64 1 to ptr)")


class Arrays(Terms):
    def __init__(self, cpu: Cpu, classes: Classes) -> None:
        super().__init__(cpu, classes)
        self.slots: dict[Memory, range] = {}
        self.slot_count = self._on_stack = 0

    def point(
        self, memory: Memory, data: Value, owner: Value, strides: Sequence[Value] = ()
    ) -> None:
        b = self.b
        b.set(f"{memory.name} data", data)
        b.set(f"{memory.name} owner", owner)
        if memory.layout == "dense":
            strides = [const(I64, 1)]
            for extent in reversed(memory.extents[1:]):
                strides = [b.binary("mul", strides[0], self.index(extent)), *strides]
        for n, stride in enumerate(strides):
            b.set(f"{memory.name} stride {n}", stride)

    def owner(self, memory: Memory) -> Value:
        return self.b.get(f"{memory.name} owner", POINTER)

    def bind(self, statement: Bind) -> None:
        view, strides = statement.view, self.strides(statement.view)
        for n, step in enumerate(statement.steps):
            strides[n] = self.b.binary("mul", strides[n], self.index(step))
        self.point(statement.memory, self.origin(view), self.owner(view.memory), strides)

    def allocate(self, statement: Allocate, no_memory: str) -> None:
        b, memory = self.b, statement.memory
        leader = self.classes.of(memory)
        held = [each for each in statement.carried if self.classes.of(each) is leader]
        size = size_of(memory.type) * prod(extent.const for extent in memory.extents)
        is_fixed = not any(extent.terms for extent in memory.extents)
        fits = 0 <= size <= min(LARGEST_ON_STACK, MOST_ON_STACK - self._on_stack)
        if is_fixed and fits and not held and leader not in self.classes.escaping:
            self._on_stack += size
            return self.point(memory, b.alloca(size, 16), NO_OWNER)
        if memory not in self.slots:
            self.slots[memory] = range(self.slot_count, self.slot_count + len(held) + 1)
            self.slot_count += len(held) + 1
        *others, last = [b.word(SLOTS, 2 * n) for n in self.slots[memory]]
        slot, owners = last, [self.owner(each) for each in held]
        for other in others:
            block = b.load(other, 0, POINTER)
            is_held = self.either([b.compare("eq", block, owner) for owner in owners])
            slot = b.select(is_held, slot, other)
        needed = const(I64, size_of(memory.type))
        for extent in memory.extents:
            factors = needed, self.index(extent), const(Type("i32"), 0)
            needed = b.call("llvm.umul.fix.sat.i64", I64, *factors)

        def grow() -> None:
            arguments = [slot, needed, const(BOOL, statement.keeps)]
            b.jump_if(
                b.effect(BOOL, f"call i1 @heap.grow({', '.join(map(str, arguments))})"), no_memory
            )

        room = b.load(slot, 1)
        b.branch(b.compare("uge", needed, room), grow, lambda: None, rarely=True)
        block = b.effect(POINTER, f"load ptr, {slot}, !align !{{i64 {CACHE_LINE}}}")
        return self.point(memory, block, block)

    def release(self, slots: range) -> None:
        if slots:
            first = self.b.word(SLOTS, 2 * slots.start)
            self.b.do(f"call void @heap.empty({first}, i64 {len(slots)})")

    def either(self, tests: Sequence[Value]) -> Value:
        return reduce(lambda one, other: self.b.binary("or", one, other), tests, const(BOOL, 0))

    def overlap(self, pairs: Sequence[tuple[View, View]]) -> Value:
        b, views = self.b, dict.fromkeys(view for pair in pairs for view in pair)
        spans = {view: self._span(view.reals) for view in views}
        tests = []
        for one, other in pairs:
            low = b.intrinsic("umax", spans[one][0], spans[other][0])
            tests.append(b.compare("ult", low, b.intrinsic("umin", spans[one][1], spans[other][1])))
        return self.either(tests)

    def _span(self, view: View) -> tuple[Value, Value]:
        """The address of its lowest byte, and the one after its highest, or 0 if it is empty."""
        b, item = self.b, size_of(view.memory.type)
        low = b.convert("ptrtoint", self.origin(view), "i64")
        high, extents = b.binary("add", low, item), [self.index(each) for each in view.shape]
        for extent, stride in zip(extents, self.strides(view), strict=True):
            reach = b.binary("mul", b.binary("sub", extent, 1), b.binary("mul", stride, item))
            low = b.binary("add", low, b.intrinsic("smin", reach, 0))
            high = b.binary("add", high, b.intrinsic("smax", reach, 0))
        is_empty = self.either([b.compare("sle", extent, 0) for extent in extents])
        return low, b.select(is_empty, const(I64, 0), high)

"""Emits a loop nest as an LLVM module: its loops, its buffers and its parallel tasks.

The module exports `i32 autotune_kernel(ptr arguments)`, which returns 1 if memory ran out, and
minus the formula's line if an index from data is out of bounds there.

Small buffers are on the stack. The others lie in one block from `malloc`: first those that all
threads share, and then a set for each thread.
"""

from dataclasses import dataclass, field, replace

from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Value, const
from autotune.compiler.llvm.memory import SLACK, Memory
from autotune.compiler.llvm.notes import note
from autotune.compiler.llvm.scope import Scope
from autotune.compiler.llvm.values import Values
from space.cpu import CACHE_LINE, Cpu
from space.ir.loops import (
    Alloc,
    Body,
    Buffer,
    Check,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Store,
    has_loop,
    statements,
)

LARGEST_ON_STACK = 4096  # bytes; a register tile has to be here for LLVM to keep it in registers
MOST_ON_STACK = 64 << 10  # at once; a thread has 512 KiB of stack on macOS, and 128 KiB with musl
TASKS_PER_THREAD = 8  # more even out a slow thread, and each costs an atomic operation
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def emit_module(function: Function, cpu: Cpu) -> str:
    module = _Module(cpu, function.threads, _Arena.of(function))
    b = Builder(module.declarations)
    pointers = [Value(POINTER, f"%p{n}") for n in range(len(function.arguments))]
    memories = {
        buffer.name: Memory(cpu, buffer, pointer)
        for buffer, pointer in zip(function.arguments, pointers, strict=True)
    }
    body = _Body(module, memories, Value(POINTER, "%arena"))
    body.emit(Scope(b), function.body)
    body.finish(Scope(b), function.body)
    b.do("ret i32 0")
    module.define("internal i32 @nest", [*pointers, Value(POINTER, "%arena")], b)
    module.entry(len(pointers))
    head = [f'target triple = "{cpu.triple}"']
    return "\n\n".join([*head, *module.functions[::-1], "\n".join(module.declarations.values())])


@dataclass(frozen=True)
class _Arena:
    offsets: dict[str, int]
    shared: int  # bytes
    each: int  # bytes for each thread

    @staticmethod
    def of(function: Function) -> "_Arena":
        in_tasks = {
            stmt.buffer.name
            for loop in statements(function.body)
            if isinstance(loop, For) and loop.kind == "parallel"
            for stmt in statements(loop.body)
            if isinstance(stmt, Alloc)
        }
        offsets, ends, off_stack = {}, [0, 0], _off_stack(function.body)
        for buffer in function.buffers.values():
            if buffer.name in off_stack:
                offsets[buffer.name] = ends[buffer.name in in_tasks]
                ends[buffer.name in in_tasks] += _bytes(buffer)
        offsets = {name: offset + ends[0] * (name in in_tasks) for name, offset in offsets.items()}
        return _Arena(offsets, *ends)


@dataclass
class _Module:
    cpu: Cpu
    threads: int
    arena: _Arena
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)

    def define(self, head: str, parameters: list[Value], b: Builder, distinct: bool = True) -> None:
        alias = " noalias" * distinct
        listed = [f"ptr{alias} {p.text}" if p.type == POINTER else str(p) for p in parameters]
        inlining = " noinline" * distinct
        self.functions.append(
            f"define {head}({', '.join(listed)}){inlining} {ATTRIBUTES} {{\n{b.body()}\n}}"
        )

    def entry(self, count: int) -> None:
        b, arguments = Builder(self.declarations), Value(POINTER, "%arguments")
        pointers = [b.effect(POINTER, f"load ptr, {_field(b, arguments, n)}") for n in range(count)]
        size = self.arena.shared + self.threads * self.arena.each
        block = arena = Value(POINTER, "null")
        if size:
            block = b.effect(POINTER, b.declare("malloc", POINTER, [const(I64, size + CACHE_LINE)]))
            b.do(f"br {b.compare('eq', block, Value(POINTER, 'null'))}, label %failed, label %run")
            b.do("failed:\n  ret i32 1\nrun:")
            start = b.convert("ptrtoint", block, "i64")
            skip = b.binary("and", b.binary("sub", const(I64, 0), start), CACHE_LINE - 1)
            arena = b.pure(POINTER, f"getelementptr i8, {block}, {skip}")
        status = b.effect(I32, f"call i32 @nest({', '.join(map(str, [*pointers, arena]))})")
        if size:
            b.do(b.declare("free", "void", [block]))
        b.do(f"ret {status}")
        self.define("i32 @autotune_kernel", [arguments], b, distinct=False)


@dataclass
class _Body:
    """The statements of one function."""

    module: _Module
    memories: dict[str, Memory]
    arena: Value  # in a task, moved so that the offsets lead to this thread's own buffers

    @property
    def values(self) -> Values:
        return Values(self.module.cpu, self.memories)

    def finish(self, at: Scope, body: Body) -> None:
        """Let other threads see any streamed stores in `body`."""
        if self.module.cpu.x86 and any(isinstance(s, Store) and s.stream for s in statements(body)):
            at.b.do(at.b.declare("llvm.x86.sse.sfence", "void", ()))

    def emit(self, at: Scope, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Store():
                    self.values.store(at, stmt)
                case Prefetch(tensor, indices):
                    self.memories[tensor].prefetch(at, indices)
                case Check(failures, line):
                    failed = at.b.compare("ne", self.values.value(at, failures), 0)
                    at.b.return_if(failed, const(I32, -line))
                case Alloc():
                    self.alloc(at, stmt)
                case Let(name, value, inside):
                    variables = {**at.variables, name: self.values.value(at, value)}
                    self.emit(replace(at, variables=variables), inside)
                case If():
                    self.values.conditional(at, stmt, self.emit)
                case For(name, _, stop, "vector", inside):
                    self.emit(at.in_lanes(name, stop.const), inside)
                case For(kind="parallel") if self.module.threads > 1:
                    self.parallel(at, stmt)
                case For(_, start, stop):
                    runs = at.ranges.decide(stop - start - 1)
                    self.serial(at, stmt, at.index(start), at.index(stop), maybe_empty=not runs)

    def serial(self, at: Scope, loop: For, start: Value, stop: Value, maybe_empty: bool) -> None:
        with self.values.region(loop.body):
            if not maybe_empty:
                self.values.hoist_loads(at, loop)
            with at.b.loop(start, stop, maybe_empty) as counter:
                inside = at.in_loop(loop.name, loop.start, loop.stop, counter)
                note(inside, "loop")
                self.emit(inside, loop.body)

    def alloc(self, at: Scope, stmt: Alloc) -> None:
        buffer, offset = stmt.buffer, self.module.arena.offsets.get(stmt.buffer.name)
        if offset is None:
            # With its lifetime marked, a tile's slot is shared by all the copies that edges need.
            pointer = at.b.alloca(_bytes(buffer), CACHE_LINE)
            at.b.do(at.b.declare("llvm.lifetime.start.p0", "void", [pointer]))
        else:
            pointer = at.b.pure(POINTER, f"getelementptr i8, {self.arena}, i64 {offset}")
        private = not has_loop(stmt.body, "parallel")
        self.memories[buffer.name] = Memory(self.module.cpu, buffer, pointer, True, private)
        self.emit(at, stmt.body)
        del self.memories[buffer.name]
        if offset is None:
            at.b.do(at.b.declare("llvm.lifetime.end.p0", "void", [pointer]))

    def parallel(self, at: Scope, loop: For) -> None:
        """Move the loop into a function of its own, and hand runs of its iterations to the pool."""
        module, b = self.module, at.b
        captured = [
            self.arena,
            *[m.pointer for m in self.memories.values()],
            *at.variables.values(),
        ]
        context = b.alloca(8 * len(captured), 8)
        for number, value in enumerate(captured):
            b.do(f"store {value}, {_field(b, context, number)}")
        tasks = min(loop.stop.const - loop.start.const, module.threads * TASKS_PER_THREAD)

        inner = Builder(module.declarations)
        given = [Value(value.type, f"%c{n}") for n, value in enumerate(captured)]
        first, last = Value(I64, "%first"), Value(I64, "%last")
        memories = {
            name: replace(memory, pointer=pointer, loaded={})
            for (name, memory), pointer in zip(self.memories.items(), given[1:], strict=False)
        }
        variables = dict(zip(at.variables, given[1 + len(memories) :], strict=True))
        scope = Scope(inner, variables, at.ranges)
        body = _Body(module, memories, given[0])
        body.serial(scope, loop, first, last, maybe_empty=False)
        body.finish(scope, loop.body)
        inner.do("ret void")
        name = f"@loop{len(module.functions)}"
        module.define(f"internal void {name}", [*given, first, last], inner)

        task = Value(POINTER, self.task(name, captured, loop, tasks))
        arguments = [task, context, const(I64, tasks), const(I64, module.threads)]
        with self.values.region(loop.body):
            b.do(b.declare("autotune_parallel_for", "void", arguments))

    def task(self, name: str, captured: list[Value], loop: For, tasks: int) -> str:
        """The function that the pool calls: it unpacks the context and picks the iterations."""
        b = Builder(self.module.declarations)
        context, number, slot = Value(POINTER, "%context"), Value(I64, "%task"), Value(I64, "%slot")
        values = [
            b.effect(value.type, f"load {value.type}, {_field(b, context, n)}")
            for n, value in enumerate(captured)
        ]
        own = b.binary("mul", slot, self.module.arena.each)
        values[0] = b.pure(POINTER, f"getelementptr i8, {values[0]}, {own}")
        count = loop.stop.const - loop.start.const
        for edge in (number, b.binary("add", number, 1)):
            share = b.binary("udiv", b.binary("mul", edge, count), tasks)
            values.append(b.binary("add", share, loop.start.const))
        b.do(f"call void {name}({', '.join(map(str, values))})")
        b.do("ret void")
        self.module.define(f"internal void {name}.task", [context, number, slot], b, distinct=False)
        return f"{name}.task"


def _off_stack(body: Body) -> set[str]:
    """The buffers that are too large, or too many. Inner ones have first claim: tiles are there."""
    names: set[str] = set()
    needs: dict[int, int] = {}  # bytes of stack, for each statement
    for stmt in reversed(list(statements(body))):
        inside = (*getattr(stmt, "body", ()), *getattr(stmt, "otherwise", ()))
        need = max([needs[id(each)] for each in inside], default=0)
        if isinstance(stmt, Alloc):
            if _bytes(stmt.buffer) > min(LARGEST_ON_STACK, MOST_ON_STACK - need):
                names.add(stmt.buffer.name)
            else:
                need += _bytes(stmt.buffer)
        needs[id(stmt)] = need
    return names


def _field(b: Builder, record: Value, number: int) -> Value:
    return b.pure(POINTER, f"getelementptr i8, {record}, i64 {8 * number}")


def _bytes(buffer: Buffer) -> int:
    return -(-buffer.span[1] // CACHE_LINE) * CACHE_LINE + SLACK

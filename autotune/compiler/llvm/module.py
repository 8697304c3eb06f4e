"""Emits a loop nest as an LLVM module: its loops, its buffers and its parallel tasks.

The module exports `i32 autotune_kernel(ptr arguments)`, which returns 1 if memory ran out, and
minus the formula's line if an index from data is out of bounds there. The arrays' pointers are
followed by the run-time sizes, and it returns 2 if those are out of range.

Small buffers are on the stack. The others lie in one block from `malloc`: first those that all
threads share, and then a set for each thread.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from autotune.compiler.llvm.builder import I32, I64, NO_VECTORS, POINTER, Builder, Value, const
from autotune.compiler.llvm.memory import SLACK, Memory
from autotune.compiler.llvm.notes import note
from autotune.compiler.llvm.rows import row_address
from autotune.compiler.llvm.scope import Scope
from autotune.compiler.llvm.values import Values
from space.cpu import CACHE_LINE, Cpu
from space.ir.expr import Load, loads
from space.ir.index import Index, Size, constant, maximum, minimum, of_atom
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
from space.ir.types import size_of

LARGEST_ON_STACK = 4096  # bytes; a register tile has to be here for LLVM to keep it in registers
MOST_ON_STACK = 64 << 10  # at once; a thread has 512 KiB of stack on macOS, and 128 KiB with musl
MOST_SCRATCH = 1 << 56  # bytes
TASKS_PER_THREAD = 8  # more even out a slow thread, and each costs an atomic operation
SCALAR_LOOP = "!999999"  # its node of metadata, after any of `explain`'s
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def emit_module(function: Function, cpu: Cpu) -> str:
    module = _Module(
        cpu, function.threads, _Arena.of(function), function.buffers, function.shifting
    )
    b = Builder(module.declarations)
    pointers = [Value(POINTER, f"%p{n}") for n in range(len(function.arguments))]
    memories = {
        buffer.name: Memory(cpu, buffer, pointer)
        for buffer, pointer in zip(function.arguments, pointers, strict=True)
    }
    body = _Body(module, memories, Value(POINTER, "%arena"))
    sizes = {size: Value(I64, f"%s{n}") for n, size in enumerate(function.parameters)}
    top = _with_invariants(Scope(b, known=dict(sizes.items())), function.body, memories)
    body.emit(top, function.body)
    body.finish(Scope(b), function.body)
    b.do("ret i32 0")
    module.define("internal i32 @nest", [*pointers, Value(POINTER, "%arena"), *sizes.values()], b)
    module.entry(function)
    head = [f'target triple = "{cpu.triple}"']
    return "\n\n".join([*head, *module.functions[::-1], "\n".join(module.declarations.values())])


@dataclass(frozen=True)
class _Arena:
    offsets: dict[str, Index]
    shared: Index  # bytes
    each: Index  # bytes for each thread

    @staticmethod
    def of(function: Function) -> "_Arena":
        in_tasks = {
            stmt.buffer.name
            for loop in statements(function.body)
            if isinstance(loop, For) and loop.kind == "parallel"
            for stmt in statements(loop.body)
            if isinstance(stmt, Alloc)
        }
        offsets, ends, off_stack = {}, [Index(), Index()], _off_stack(function.body)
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
    buffers: Mapping[str, Buffer]
    shifting: frozenset[str]
    functions: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)

    def define(self, head: str, parameters: list[Value], b: Builder, distinct: bool = True) -> None:
        alias = " noalias" * distinct
        listed = [f"ptr{alias} {p.text}" if p.type == POINTER else str(p) for p in parameters]
        inlining = " noinline" * distinct
        self.functions.append(
            f"define {head}({', '.join(listed)}){inlining} {ATTRIBUTES} {{\n{b.body()}\n}}"
        )

    def entry(self, function: Function) -> None:
        b, arguments = Builder(self.declarations), Value(POINTER, "%arguments")
        count = len(function.arguments)
        pointers = [
            b.effect(POINTER, f"load ptr, {field_of(b, arguments, n)}") for n in range(count)
        ]
        sizes = [
            b.effect(I64, f"load i64, {field_of(b, arguments, count + n)}")
            for n in range(len(function.parameters))
        ]
        at = Scope(b, known=dict(zip(function.parameters, sizes, strict=True)))
        size = self.arena.shared + self.arena.each * self.threads
        if sizes:
            check_sizes(at, function, size)
        block = arena = Value(POINTER, "null")
        if size != Index():
            block = b.effect(POINTER, b.declare("malloc", POINTER, [at.index(size + CACHE_LINE)]))
            b.do(f"br {b.compare('eq', block, Value(POINTER, 'null'))}, label %failed, label %run")
            b.do("failed:\n  ret i32 1\nrun:")
            start = b.convert("ptrtoint", block, "i64")
            skip = b.binary("and", b.binary("sub", const(I64, 0), start), CACHE_LINE - 1)
            arena = b.pure(POINTER, f"getelementptr i8, {block}, {skip}")
        status = b.effect(I32, f"call i32 @nest({', '.join(map(str, [*pointers, arena, *sizes]))})")
        if size != Index():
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
                case Store(tensor) if tensor in self.module.shifting:
                    self.values.store(replace(at, shifts=True), stmt)
                case Store():
                    self.values.store(at, stmt)
                case Prefetch(tensor, indices, is_far):
                    self.memories[tensor].prefetch(at, indices, is_far)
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
                    self.emit(at.in_lanes(name, stop.const, self.row_width(stmt, body)), inside)
                case For(kind="parallel") if self.module.threads > 1:
                    self.parallel(at, stmt)
                case For() if at.known:
                    self.at_run_time(at, stmt)
                case For(_, start, stop):
                    runs = at.ranges.decide(stop - start - 1)
                    self.serial(at, stmt, at.index(start), at.index(stop), maybe_empty=not runs)

    def row_width(self, loop: For, neighbours: Body) -> int:
        """A padded row's last vector is as wide as the others, however few lanes it has.

        With two widths, LLVM overwrites the broadcast value that they share and spills the tile.
        """
        match loop.body:
            case (Store(tensor),) if self.memories[tensor].buffer.padded:
                alike = [s for s in neighbours if isinstance(s, For) and s.name == loop.name]
                most = self.module.cpu.vector_bytes // size_of(self.memories[tensor].buffer.type)
                return min(most, max([each.stop.const for each in alike]))
        return 1

    def serial(self, at: Scope, loop: For, start: Value, stop: Value, maybe_empty: bool) -> None:
        with self.values.region(loop.body):
            if not maybe_empty:
                self.values.hoist_loads(at, loop)
            with at.b.loop(start, stop, maybe_empty, self.hints(loop)) as counter:
                self.iteration(at, loop, counter)

    def hints(self, loop: For) -> str:
        """LLVM 22's two cost models may disagree on a reversed vector, and it then aborts."""
        if has_loop(loop.body, "vector") or not _steps_backwards(loop, self.module.buffers):
            return ""
        self.module.declarations[SCALAR_LOOP] = (
            f"{SCALAR_LOOP} = distinct !{{{SCALAR_LOOP}, {NO_VECTORS}}}"
        )
        return SCALAR_LOOP

    def iteration(self, at: Scope, loop: For, counter: Value) -> None:
        inside = at.in_loop(loop.name, loop.start, loop.stop, counter)
        note(inside, "loop")
        self.emit(_with_invariants(inside, loop.body, self.memories), loop.body)

    def at_run_time(self, at: Scope, loop: For) -> None:
        """Test once whether the loop runs. An edge runs at most once, and needs no counter."""
        start, stop = at.index(loop.start), at.index(loop.stop)
        inside = at.ranges.within(loop.name, loop.start, loop.stop)

        def run() -> None:
            with self.values.region(loop.body):
                if inside.pins(loop.name):
                    self.iteration(at, loop, start)
                else:
                    self.serial(at, loop, start, stop, maybe_empty=False)

        if at.ranges.decide(loop.stop - loop.start - 1):
            run()
        else:
            at.b.branch(at.b.compare("slt", start, stop), run, lambda: None)

    def alloc(self, at: Scope, stmt: Alloc) -> None:
        buffer, offset = stmt.buffer, self.module.arena.offsets.get(stmt.buffer.name)
        if offset is None:
            # With its lifetime marked, a tile's slot is shared by all the copies that edges need.
            pointer = at.b.alloca(_bytes(buffer).const, CACHE_LINE)
            at.b.do(at.b.declare("llvm.lifetime.start.p0", "void", [pointer]))
        else:
            pointer = at.b.pure(POINTER, f"getelementptr i8, {self.arena}, {at.index(offset)}")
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
        sizes = {size: value for size, value in at.known.items() if isinstance(size, Size)}
        captured += sizes.values()
        context = b.alloca(8 * len(captured), 8)
        for number, value in enumerate(captured):
            b.do(f"store {value}, {field_of(b, context, number)}")
        count = maximum(loop.stop - loop.start, Index())
        tasks = minimum(count, constant(module.threads * TASKS_PER_THREAD))

        inner = Builder(module.declarations)
        given = [Value(value.type, f"%c{n}") for n, value in enumerate(captured)]
        first, last = Value(I64, "%first"), Value(I64, "%last")
        memories = {
            name: replace(memory, pointer=pointer, loaded={})
            for (name, memory), pointer in zip(self.memories.items(), given[1:], strict=False)
        }
        scope = _with_invariants(_unpacked(at, inner, given), loop.body, memories)
        body = _Body(module, memories, given[0])
        body.serial(scope, loop, first, last, maybe_empty=False)
        body.finish(scope, loop.body)
        inner.do("ret void")
        name = f"@loop{len(module.functions)}"
        module.define(f"internal void {name}", [*given, first, last], inner)

        task = Value(POINTER, self.task(at, name, captured, loop, tasks))
        arguments = [task, context, at.index(tasks), const(I64, module.threads)]
        with self.values.region(loop.body):
            b.do(b.declare("autotune_parallel_for", "void", arguments))

    def task(self, at: Scope, name: str, captured: list[Value], loop: For, tasks: Index) -> str:
        """The function that the pool calls: it unpacks the context and picks the iterations."""
        b = Builder(self.module.declarations)
        context, number, slot = Value(POINTER, "%context"), Value(I64, "%task"), Value(I64, "%slot")
        values = [
            b.effect(value.type, f"load {value.type}, {field_of(b, context, n)}")
            for n, value in enumerate(captured)
        ]
        at = _unpacked(at, b, values)
        own = b.binary("mul", slot, at.index(self.module.arena.each))
        values[0] = b.pure(POINTER, f"getelementptr i8, {values[0]}, {own}")
        count = at.index(loop.stop - loop.start)
        for edge in (number, b.binary("add", number, 1)):
            share = b.binary("udiv", b.binary("mul", edge, count), at.index(tasks))
            values.append(b.binary("add", share, at.index(loop.start)))
        b.do(f"call void {name}({', '.join(map(str, values))})")
        b.do("ret void")
        self.module.define(f"internal void {name}.task", [context, number, slot], b, distinct=False)
        return f"{name}.task"


def _steps_backwards(loop: For, buffers: Mapping[str, Buffer]) -> bool:
    stores = [each for each in statements(loop.body) if isinstance(each, Store)]
    accesses = [x for each in stores for x in list[Store | Load]([each, *loads(each.value)])]
    return any(
        buffers[x.tensor].address(x.indices).coefficient(loop.name)
        == -size_of(buffers[x.tensor].type)
        for x in accesses
    )


def _off_stack(body: Body) -> set[str]:
    """The buffers that are too large, or too many. Inner ones have first claim: tiles are there."""
    names: set[str] = set()
    needs: dict[int, int] = {}  # bytes of stack, for each statement
    for stmt in reversed(list(statements(body))):
        inside = (*getattr(stmt, "body", ()), *getattr(stmt, "otherwise", ()))
        need = max([needs[id(each)] for each in inside], default=0)
        if isinstance(stmt, Alloc):
            size = _bytes(stmt.buffer)
            if size.terms or size.const > min(LARGEST_ON_STACK, MOST_ON_STACK - need):
                names.add(stmt.buffer.name)
            else:
                need += size.const
        needs[id(stmt)] = need
    return names


def field_of(b: Builder, record: Value, number: int) -> Value:
    return b.pure(POINTER, f"getelementptr i8, {record}, i64 {8 * number}")


def _bytes(buffer: Buffer) -> Index:
    if buffer.actual:
        size = buffer.actual.dims[0] * buffer.actual.strides[0] * size_of(buffer.type)
    else:
        size = constant(buffer.span[1])
    return (size + (CACHE_LINE - 1)) // CACHE_LINE * CACHE_LINE + SLACK


def check_sizes(at: Scope, function: Function, scratch: Index) -> None:
    """Return before anything is touched, if the code was not made for these sizes."""
    b, tests = at.b, []
    for size in function.parameters:
        tests.append(
            b.compare("ule", b.binary("sub", at.known[size], size.low), size.high - size.low)
        )
    tests += [at.test((condition,)) for condition in function.requires]
    # Products saturate, so small ones show that the sum of them has not wrapped.
    sums = scratch, *[piece.left for piece in scratch.pieces()]
    limit = MOST_SCRATCH // max([1, *[abs(c) for each in sums for _, c in each.terms]])
    pieces = dict.fromkeys(scratch.pieces())
    products = [at.test((-of_atom(piece) + limit,)) for piece in pieces if piece.op == "*"]
    for status, each in ((2, tests), (1, products)):
        if each:
            passed = reduce(lambda first, second: b.binary("and", first, second), each)
            b.do(f"br {passed}, label %passed{status}, label %refused{status}")
            b.do(f"refused{status}:\n  ret i32 {status}\npassed{status}:")


def _unpacked(at: Scope, b: Builder, captured: list[Value]) -> Scope:
    """The same scope in a parallel loop's function. Variables and sizes are captured last."""
    sizes = [size for size in at.known if isinstance(size, Size)]
    values = iter(captured[len(captured) - len(at.variables) - len(sizes) :])
    variables = {name: next(values) for name in at.variables}
    return Scope(b, variables, at.ranges, known={size: next(values) for size in sizes})


def _with_invariants(at: Scope, body: Body, memories: Mapping[str, Memory]) -> Scope:
    """Loop-invariant code motion, of divisions by run-time sizes and of the starts of rows."""
    if not at.known or not has_loop(body, "serial"):
        return at
    indices: dict[Index, None] = {}
    starts: dict[Index, None] = {}
    for stmt in statements(body):
        match stmt:
            case For(_, start, stop):
                indices |= {start: None, stop: None}
            case If(conditions):
                indices |= dict.fromkeys(conditions)
            case Store(tensor, target, value):
                for each in (Load(tensor, target, value.type), *loads(value)):
                    indices |= dict.fromkeys(each.indices)
                    memory = memories.get(each.tensor)
                    if in_row := memory and row_address(memory.buffer, each.indices):
                        starts[in_row.start] = None
    return at.hoisting([piece for index in indices for piece in index.pieces()], starts)

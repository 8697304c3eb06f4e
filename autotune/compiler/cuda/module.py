"""Emits a GPU loop nest as an LLVM module, with one kernel function for each launch.

All of them take the same parameters: a pointer to each argument and to each scratch buffer, and
then the iteration of the time loop.
"""

from dataclasses import dataclass, field

from autotune.compiler.cuda.host import KERNEL, Host, RepeatedLaunches
from autotune.compiler.cuda.libdevice import with_libdevice
from autotune.compiler.cuda.memory import DeviceMemory
from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Type, Value, const
from autotune.compiler.llvm.memory import Memory
from autotune.compiler.llvm.scope import Scope
from autotune.compiler.llvm.values import Values
from space.cpu import Cpu
from space.gpu import REGISTER_FILE, UNALIGNED, VECTOR_BYTES, WARP
from space.ir.expr import Const, Expr, Op
from space.ir.index import variable
from space.ir.launches import GpuFunction, allocations, written
from space.ir.loops import Alloc, Barrier, Body, Buffer, For, Function, If, Store, statements
from space.ir.types import size_of

TIME = Value(I64, "%time")
BESIDE_TILE = 64  # registers for operands, prefetched copies and addresses
MOST_RESIDENT = 8  # blocks that are asked for on one multiprocessor


def emit_module(function: Function, gpu: Cpu) -> str:
    assert isinstance(function, GpuFunction)
    in_launches = {
        stmt.buffer.name
        for loop in statements(function.body)
        if isinstance(loop, For) and loop.name in function.launches
        for stmt in statements(loop.body)
        if isinstance(stmt, Alloc)
    }
    buffers = [buffer for name, buffer in function.buffers.items() if name not in in_launches]
    module = _Module(function, gpu, buffers)
    scratch = [buffer.span[1] for buffer in buffers[len(function.arguments) :]]
    host = Host(scratch, module.repeats(function.body))
    head = f'target triple = "{gpu.triple}"\nmodule asm "{host.comment()}"'
    text = "\n\n".join([head, *module.parts, "\n".join(module.declarations.values())])
    return with_libdevice(text, [name for name in module.declarations if name.isidentifier()])


@dataclass
class _Module:
    function: GpuFunction
    gpu: Cpu
    buffers: list[Buffer]  # in global memory
    parts: list[str] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)

    def repeats(self, body: Body, time: For | None = None) -> list[RepeatedLaunches]:
        found = []
        for stmt in body:
            match stmt:
                case Alloc(_, inside):
                    found += self.repeats(inside, time)
                case For(kind="block"):
                    found.append(RepeatedLaunches(0, 1, [self.kernel(stmt, time)]))
                case For(_, start, stop, _, inside):
                    launches = [n for each in self.repeats(inside, stmt) for n in each.launches]
                    found.append(RepeatedLaunches(start.const, stop.const, launches))
                case _:
                    raise ValueError(f"{type(stmt).__name__} stands outside every launch")
        return found

    def kernel(self, loop: For, time: For | None) -> tuple[int, int, int]:
        launch, b = self.function.launches[loop.name], Builder(self.declarations)
        numbers = {
            kind: b.effect(I32, f"call range(i32 0, {count}) i32 @{self.register(name)}()")
            for kind, name, count in (
                ("block", "ctaid", launch.blocks),
                ("thread", "tid", launch.threads),
            )
        }
        pointers = [Value(POINTER, f"%p{n}") for n in range(len(self.buffers))]
        stored, memories = written((loop,)), {}
        for buffer, pointer in zip(self.buffers, pointers, strict=True):
            skewed = UNALIGNED in self.gpu.features and buffer in self.function.arguments
            alignment = size_of(buffer.type) if skewed else VECTOR_BYTES
            memories[buffer.name] = DeviceMemory(
                self.gpu, buffer, pointer, alignment=alignment, constant=buffer.name not in stored
            )
        at = Scope(b).in_loop(time.name, time.start, time.stop, TIME) if time else Scope(b)
        _Kernel(self, dict(memories), numbers).emit(at, (loop,))
        b.do("ret void")

        name = KERNEL.format(len(self.parts))
        parameters = ", ".join([*[f"ptr noalias {p.text}" for p in pointers], str(TIME)])
        bounds = _launch_bounds(loop, launch.threads)
        self.parts.append(
            f"define ptx_kernel void @{name}({parameters}) {bounds} {{\n{b.body()}\n}}"
        )
        return len(self.parts) - 1, launch.blocks, launch.threads

    def register(self, name: str) -> str:
        intrinsic = f"llvm.nvvm.read.ptx.sreg.{name}.x"
        self.declarations[intrinsic] = f"declare i32 @{intrinsic}()"
        return intrinsic


def _launch_bounds(loop: For, threads: int) -> str:
    """Unbounded, ptxas spends so many registers on a large tile that a block runs alone."""
    tile = max(allocations(loop, shared=False).values(), default=0) // 4
    blocks = min(MOST_RESIDENT, REGISTER_FILE // (threads * (tile + BESIDE_TILE)))
    least = f' "nvvm.minctasm"="{blocks}"' if tile >= BESIDE_TILE and blocks > 1 else ""
    return f'"nvvm.maxntid"="{threads}"{least}'


@dataclass
class _Kernel:
    """The statements of one launch, as one thread runs them."""

    module: _Module
    memories: dict[str, Memory]
    numbers: dict[str, Value]  # of the block and of the thread
    shared: dict[str, Value] = field(default_factory=dict)  # one for all versions of a buffer

    @property
    def values(self) -> Values:
        return _WarpValues(self.module.gpu, self.memories)

    def emit(self, at: Scope, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Store():
                    self.values.store(at, stmt)
                case Barrier():
                    barrier = "llvm.nvvm.barrier.cta.sync.aligned.all"
                    at.b.do(at.b.declare(barrier, "void", [const(I32, 0)]))
                case Alloc(buffer, inside):
                    self.memories[buffer.name] = DeviceMemory(
                        self.module.gpu, buffer, self.allocate(at, buffer), alignment=VECTOR_BYTES
                    )
                    self.emit(at, inside)
                case If():
                    self.values.conditional(at, stmt, self.emit)
                case For(name, _, stop, "vector", inside):
                    self.emit(at.in_lanes(name, stop.const), inside)
                case For(kind="block" | "thread"):
                    self.bound(at, stmt)
                case For(name, start, stop, _, inside):
                    runs = at.ranges.decide(stop - start - 1)
                    with at.b.loop(at.index(start), at.index(stop), not runs) as counter:
                        self.emit(at.in_loop(name, start, stop, counter), inside)

    def bound(self, at: Scope, loop: For) -> None:
        """LLVM knows the range of each number, and drops the tests that always hold."""
        b, place = at.b, self.module.function.fields[loop.name]
        value = b.binary("udiv", self.numbers[loop.kind], place.stride)
        value = b.convert(
            "zext", b.binary("urem", value, place.size) if place.size else value, "i64"
        )
        inside = at.in_loop(loop.name, loop.start, loop.stop, value)
        tests = (variable(loop.name) - loop.start, loop.stop - variable(loop.name) - 1)
        b.branch(inside.test(tests), lambda: self.emit(inside, loop.body), lambda: None)

    def allocate(self, at: Scope, buffer: Buffer) -> Value:
        # LLVM may widen an aligned load to a whole vector.
        size = -(-max(1, buffer.span[1]) // VECTOR_BYTES) * VECTOR_BYTES
        if not buffer.shared:
            return at.b.alloca(size, VECTOR_BYTES)
        if buffer.name not in self.shared:
            name = f"@shared{len(self.module.declarations)}"
            self.module.declarations[name] = (
                f"{name} = internal addrspace(3) global [{size} x i8] undef, align {VECTOR_BYTES}"
            )
            cast = f"addrspacecast (ptr addrspace(3) {name} to ptr)"
            self.shared[buffer.name] = Value(POINTER, cast)
        return self.shared[buffer.name]


class _WarpValues(Values):
    def value(self, at: Scope, expr: Expr) -> Value:
        match expr:
            case Op("shuffle", (part, Const(int(bit)))):
                return _shuffled(at.b, self.value(at, part), bit)
        return super().value(at, expr)


def _shuffled(b: Builder, value: Value, bit: int) -> Value:
    """The value in the thread whose number differs in one bit. It travels in 32-bit words."""
    integer = f"i{value.type.bits}"
    words = Type("i32", -(-value.type.bits // 32))
    wide = b.convert("zext", b.convert("bitcast", value, integer), f"i{32 * words.lanes}")
    mine = theirs = b.bitcast(wide, words)
    for n in range(words.lanes):
        operands = [const(I32, -1), b.extract(mine, n), const(I32, bit), const(I32, WARP - 1)]
        word = b.effect(I32, b.declare("llvm.nvvm.shfl.sync.bfly.i32", I32, operands))
        theirs = b.insert(theirs, word, n) if words.lanes > 1 else word
    return b.bitcast(b.convert("trunc", b.bitcast(theirs, wide.type), integer), value.type)

"""An export with constants: `NAME_prepare` fills one block of the caller's, which `NAME` takes.

The block holds the prepared buffers, and a copy of each constant that the kernel reads as it is. It
holds no address, so it may be moved or saved.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from autotune.compiler.compile import module_of, optimized
from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Value, const
from autotune.compiler.llvm.module import field_of
from autotune.explain.subject import Subject
from autotune.runtime.jit import KERNEL
from space.cpu import CACHE_LINE
from space.ir.program import Program, Tensor
from space.lower.apply import place_schedule
from space.lower.preparation import prepared_stages
from space.schedule.parts import parts_of

BLOCK = "prepared constants"  # which is no tensor's name
FILL, CALL = "autotune_fill", "autotune_call"


class PreparedBlock:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._program = subject, subject.workload.program
        self._code = optimized(subject.workload, subject.schedule, subject.cpu)
        sizes: dict[object, int] = {each: each.bytes for each in self._code.buffers}
        sizes |= {name: self._program.tensors[name].bytes for name in self._read_directly()}
        self._offsets, self.bytes = dict[object, int](), 0
        for content, size in sizes.items():
            self._offsets[content] = self.bytes
            self.bytes += size + -size % CACHE_LINE
        self.bytes = max(self.bytes, CACHE_LINE)

    @cached_property
    def preparing(self) -> Program:
        """The parameters of `NAME_prepare`."""
        tensors = {**self._program.tensors, BLOCK: Tensor(BLOCK, "uint8", (self.bytes,))}
        return Program(tensors, self._program.constants, (BLOCK,), ())

    @cached_property
    def calling(self) -> Program:
        """The parameters of `NAME`."""
        inputs = [name for name in self._program.inputs if name not in self._program.constants]
        return replace(self._program, tensors=self.preparing.tensors, inputs=(*inputs, BLOCK))

    def modules(self) -> dict[str, str]:
        """By the one function that each defines. Each takes a table of addresses."""
        cpu = self._subject.cpu
        preparers = {
            _preparer(key): str(module_of(function, cpu)).replace(
                f"@{KERNEL}(", f"@{_preparer(key)}("
            )
            for key, function in self._code.preparers.items()
        }
        return {FILL: self._fill(), CALL: self._call(), KERNEL: str(self._code.module), **preparers}

    def _read_directly(self) -> list[str]:
        subject, read = self._subject, set[str]()
        parts = parts_of(subject.workload, subject.schedule)
        for part in parts:
            model = part if part.like is None else parts[part.like]
            nest, stages = place_schedule(model.workload, model.schedule, subject.cpu.vector_bytes)
            prepared = prepared_stages(nest, stages)
            kept = [plan.stage for plan in nest.plans if plan.stage.name not in prepared]
            pairs = zip(model.workload.program.inputs, part.workload.program.inputs, strict=True)
            read |= {own for name, own in pairs if any(name in stage.reads for stage in kept)}
        return [name for name in self._program.constants if name in read]

    def _fill(self) -> str:
        b = Builder({})
        given = _words(b, self.preparing.arguments)
        b.do(b.declare("memset", POINTER, [given[BLOCK], const(I32, 0), const(I64, self.bytes)]))
        for name in filter(self._offsets.__contains__, self._program.constants):
            size = const(I64, self._program.tensors[name].bytes)
            b.do(b.declare("memcpy", POINTER, [self._at(b, given, name), given[name], size]))
        for buffer in dict.fromkeys(self._code.buffers):
            sources = []
            for place, layer in zip(buffer.sources, buffer.layers, strict=True):
                name = self._program.arguments[place]
                offset = self._subject.workload.offset_of(name, layer) if layer else 0
                sources.append(b.pure(POINTER, f"getelementptr i8, {given[name]}, i64 {offset}"))
            status = _called(b, _preparer(buffer.key), [*sources, self._at(b, given, buffer)])
            b.return_if(b.compare("ne", status, 0), status)
        b.do("ret i32 0")
        return _module(FILL, b)

    def _call(self) -> str:
        b, sizes = Builder({}), self._program.sizes
        given = _words(b, [*self.calling.arguments, *sizes])
        words = [*self._program.arguments, *self._code.buffers, *sizes]
        table = [given[each] if each in given else self._at(b, given, each) for each in words]
        b.do(f"ret {_called(b, KERNEL, table)}")
        return _module(CALL, b)

    def _at(self, b: Builder, given: dict[object, Value], content: object) -> Value:
        """A constant that is not in the block is not read, so any address will do for it."""
        offset = self._offsets.get(content, 0)
        return b.pure(POINTER, f"getelementptr i8, {given[BLOCK]}, i64 {offset}")


def _preparer(key: str) -> str:
    return f"autotune_prepare_{key}"


def _words(b: Builder, names: Sequence[object]) -> dict[object, Value]:
    table = Value(POINTER, "%arguments")
    return {x: b.effect(POINTER, f"load ptr, {field_of(b, table, n)}") for n, x in enumerate(names)}


def _called(b: Builder, function: str, words: Sequence[Value]) -> Value:
    table = b.alloca(8 * len(words), 8)
    for number, word in enumerate(words):
        b.do(f"store {word}, {field_of(b, table, number)}")
    return b.effect(I32, b.declare(function, I32, [table]))


def _module(name: str, b: Builder) -> str:
    function = f"define i32 @{name}(ptr %arguments) nounwind {{\n{b.body()}\n}}"
    return "\n".join([function, *b.declarations.values()])

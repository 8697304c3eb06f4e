"""Exports a function that is compiled whole. Its arrays' extents are parameters of the C function.

The kernels that its regions had for the example go with it. For any other extents, the same
statements run as serial code.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from autotune.compiler.llvm.backend import optimize
from autotune.compiler.llvm.builder import I32, I64, POINTER, Builder, Type, Value, const
from autotune.compiler.serial import module as serial
from autotune.compiler.serial.builder import SerialBuilder
from autotune.compiler.serial.module import PROGRAM, words_of
from autotune.explain.subject import Subject
from autotune.export.object_file import linked
from autotune.export.program_header import CSignature
from autotune.export.signature import Status
from autotune.export.wrapper import wrapper_of
from autotune.runtime.jit import KERNEL
from space.cpu import Cpu
from space.frontend.programs.code import Exit, View
from space.frontend.programs.inputs import Input
from space.frontend.programs.numbers import parts
from space.frontend.programs.translate import UNFIT
from space.frontend.terms.nodes import Term
from space.ir.types import TYPES, size_of

_RUN = "autotune_run"
_REGION = "ptr, i64 %site, ptr %key, ptr %operands"
_NULL = Value(POINTER, "null")


@dataclass(frozen=True)
class RegionCall:
    """A region's kernel, and when and how the program calls it."""

    number: int
    key: Sequence[int]
    subject: Subject
    operands: Sequence[int]  # which the kernel takes


def program_object(
    name: str, signature: CSignature, sites: Sequence[RegionCall], cpu: Cpu
) -> bytes:
    module = serial.emit_program(signature.program, cpu)
    kernels = [
        site.subject.listings.text("llvm_optimized").replace(KERNEL, f"{KERNEL}{n}")
        for n, site in enumerate(sites)
    ]
    run, region = _Caller(signature, module.exits), _region(sites)
    host = [
        f"define i32 @{_RUN}(ptr %arguments) nounwind {{\n{run.b.body()}\n}}",
        f"define i32 @autotune_region({_REGION}) {{\n{region.body()}\n}}",
        "define i32 @autotune_poll(ptr) {\n  ret i32 0\n}",
        serial.heap_source(cpu),
        *(run.b.declarations | region.declarations).values(),
        *run.constants,
    ]
    sources = [str(optimize(text, cpu, True)) for text in (module.text, "\n".join(host))]
    types = [each.llvm for each in signature.parameters]
    pack = [f"%arguments = alloca [{len(types)} x i64]"]
    for n, type in enumerate(types):
        pack += [f"%slot{n} = getelementptr i64, ptr %arguments, i64 {n}"]
        pack += [f"store {type} %a{n}, ptr %slot{n}"]
    inner = [_RUN, PROGRAM, "autotune_region", "autotune_poll", *serial.HEAP]
    inner += [f"{KERNEL}{n}" for n in range(len(sites))]
    wrapper = partial(wrapper_of, name, _RUN, types, pack, Builder({}))
    return linked(wrapper, sources + kernels, inner, cpu)


def _region(sites: Sequence[RegionCall]) -> SerialBuilder:
    b, key, operands = SerialBuilder(), Value(POINTER, "%key"), Value(POINTER, "%operands")
    for n, site in enumerate(sites):
        with b.block() as (_, other):
            b.jump_if(b.compare("ne", Value(I64, "%site"), site.number), other)
            for at, word in enumerate(site.key):
                b.jump_if(b.compare("ne", b.load(key, at), word), other)
            words = [b.load(operands, at) for at in site.operands]
            status = b.effect(I32, b.declare(f"{KERNEL}{n}", I32, [b.record(words)]))
            b.leave(b.convert("zext", b.compare("ne", status, 0), "i32"))
    b.do(f"ret i32 {serial.SerialStatus.DECLINED}")
    return b


class _Caller:
    """Takes a word for each of the C function's parameters, and returns its status."""

    def __init__(self, signature: CSignature, exits: Sequence[Exit]) -> None:
        self.b = b = SerialBuilder()
        self.constants: list[str] = []
        self._count = 0
        words = [x for input in signature.program.inputs for x in self._input(input)]
        results = b.alloca(8 * max(sum(map(words_of, each.values)) for each in exits), 8)
        status = b.effect(I32, b.declare(PROGRAM, I32, [b.record(words), results, _NULL]))
        first_result = self._count
        for number, exit in enumerate(exits):
            with b.block() as (_, other):
                b.jump_if(b.compare("ne", status, number), other)
                self._count, word = first_result, 0
                b.set("status", const(I32, _status(exit)))
                for value in exit.values:
                    is_wanted = not exit.fails and not signature.is_argument(value)
                    self._result(value, b.word(results, word), is_wanted)
                    word += words_of(value)
                b.leave(b.get("status", I32))
        b.do(f"ret i32 {Status.NO_MEMORY}")

    def _next(self, type: Type = I64) -> Value:
        self._count += 1
        return self.b.load(Value(POINTER, "%arguments"), self._count - 1, type)

    def _input(self, input: Input) -> list[Value]:
        b, view = self.b, input.value
        if not isinstance(view, View):
            number = b.record([const(I64, 0)] * serial.NUMBER_WORDS)
            for n, part in enumerate(parts(view)):
                type = Type(TYPES[part.type].stored)
                address = b.pure(POINTER, f"getelementptr {type}, {number}, i64 {n}")
                b.do(f"store {self._next(type)}, {address}")
            return [b.load(number, n) for n in range(serial.NUMBER_WORDS)]
        if input.path is None:
            content = input.example.tobytes("A")
            data = Value(POINTER, f"@array{len(self.constants)}")
            kind = f"[{len(content)} x i8]"
            text = "".join(f"\\{byte:02X}" for byte in content)
            self.constants += [f'{data.text} = private constant {kind} c"{text}", align 16']
            shape = [const(I64, extent) for extent in input.example.shape]
        else:
            data, shape = self._next(POINTER), [self._next() for _ in view.shape]
        return [data, const(I64, 1), *shape, *[const(I64, 0)] * len(shape)]

    def _result(self, value: Term | View, words: Value, is_wanted: bool) -> None:
        """An array is copied to a block of the caller's, which `free` takes."""
        b = self.b
        if not isinstance(value, View):
            if is_wanted:
                number = b.load(words, 0, Type(TYPES[value.type].stored))
                b.do(f"store {number}, {self._next(POINTER)}")
            return
        if is_wanted:
            self._copy(value, words)
        owner = b.load(words, 1, POINTER)
        is_argument = b.convert("trunc", b.convert("ptrtoint", owner, "i64"), "i1")
        b.do(f"call void @heap.release({b.select(is_argument, _NULL, owner)})")

    def _copy(self, view: View, words: Value) -> None:
        b, rank, item = self.b, len(view.shape), size_of(view.type)
        shape, size = [b.load(words, 2 + n) for n in range(rank)], const(I64, item)
        for extent in shape:
            size = b.binary("mul", size, extent)
        block = b.effect(POINTER, f"call ptr @malloc({b.intrinsic('umax', size, 1)})")
        b.do(f"store {block}, {self._next(POINTER)}")
        for extent in shape:
            b.do(f"store {extent}, {self._next(POINTER)}")
        with b.block() as (_, done), ExitStack() as loops:
            is_null = b.compare("eq", block, _NULL)
            b.set("status", b.select(is_null, const(I32, Status.NO_MEMORY), b.get("status", I32)))
            b.jump_if(is_null, done)
            source, offset = b.load(words, 0, POINTER), const(I64, 0)
            for n, extent in enumerate(shape):
                index = loops.enter_context(b.loop(const(I64, 0), extent))
                step = b.binary("mul", index, b.load(words, 2 + rank + n))
                source = b.pure(POINTER, f"getelementptr i8, {source}, {step}")
                offset = b.binary("add", b.binary("mul", offset, extent), index)
            type = Type(f"i{8 * item}")
            target = b.pure(POINTER, f"getelementptr {type}, {block}, {offset}")
            b.do(f"store {b.effect(type, f'load {type}, {source}, align 1')}, {target}, align 1")


def _status(exit: Exit) -> Status:
    if exit is UNFIT:
        return Status.BAD_SIZES
    if not exit.fails:
        return Status.OK
    return Status.BAD_INDEX if issubclass(exit.fails, IndexError) else Status.RAISED

"""Emits a program as `i32 autotune_program(ptr inputs, ptr results, ptr host)`.

Inputs and results lie in 8-byte words. A number takes two, and an array has its address, its
owner, its shape and its strides in bytes. The status is the number of the `Exit` that was taken.
A host links it to heap.ll, and to `autotune_poll` and `autotune_region`, which return a status.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from importlib.resources import files

from autotune.compiler.llvm.builder import I32, I64, POINTER, Type, Value, const
from autotune.compiler.llvm.module import ATTRIBUTES
from autotune.compiler.serial.arrays import NO_OWNER, SLOTS
from autotune.compiler.serial.classes import Classes
from autotune.compiler.serial.independence import Independence, Independences
from autotune.compiler.serial.loops import HOST, INPUTS, RESULTS
from autotune.compiler.serial.sharing import JOB_HEADER, Sharing, SharingEmitter, Task
from autotune.compiler.serial.terms import llvm_type
from space.cpu import Cpu
from space.frontend.programs import code
from space.frontend.programs.code import Body, Exit, For, Memory, Region, Statement, View
from space.frontend.programs.inputs import Input
from space.frontend.programs.numbers import parts
from space.frontend.programs.translate import UNFIT, SerialProgram
from space.frontend.terms.nodes import Read, reads
from space.ir.types import TYPES, size_of

PROGRAM = "autotune_program"
HEAP = {
    "heap.grow": "declare i1 @heap.grow(ptr, i64, i1) cold nounwind",
    "heap.empty": "declare void @heap.empty(ptr, i64) nounwind",
    "heap.retain": "declare void @heap.retain(ptr) nounwind",
}
NUMBER_WORDS = 2

_UNSEEN = "memory(argmem: readwrite, inaccessiblemem: readwrite)"


class SerialStatus(IntEnum):
    DECLINED = 1  # by `autotune_region`: run the statements inline
    UNFIT = 0
    RAISED = -1  # Python has an exception
    NO_MEMORY = -2


@dataclass(frozen=True)
class SerialModule:
    text: str
    exits: Sequence[Exit]
    regions: Sequence[Region]
    tasks: Sequence[Task]  # whose sites follow those of the regions
    threads: int


def words_of(value: object) -> int:
    return 2 + 2 * len(value.shape) if isinstance(value, View) else NUMBER_WORDS


def heap_source(cpu: Cpu) -> str:
    text = files("autotune.compiler.serial").joinpath("heap.ll").read_text("utf-8")
    return text if "linux" in cpu.triple else text.replace("%advised = call", ";")


def emit_program(program: SerialProgram, cpu: Cpu, threads: int = 1) -> SerialModule:
    memories = [each.value.memory for each in program.inputs if isinstance(each.value, View)]
    sharing = _sharing(program, threads) if threads > 1 else None
    emitter = _Emitter(cpu, Classes(program.body, memories), sharing)
    text = emitter.module(program.body, partial(emitter.program, program))
    return SerialModule(text, emitter.exits, emitter.regions, emitter.tasks, threads)


def _sharing(program: SerialProgram, threads: int) -> Sharing:
    every = list(code.statements(program.body))
    exits = [x for each in every if (x := code.exit_of(each)) and x.fails]
    words = max([sum(map(words_of, each.values)) for each in exits], default=0)
    return Sharing(
        threads, Independences(program), sum(isinstance(x, Region) for x in every), words
    )


class _Emitter(SharingEmitter):
    def __init__(self, cpu: Cpu, classes: Classes, sharing: Sharing | None = None) -> None:
        super().__init__(cpu, classes, sharing)
        self.exits: list[Exit] = [UNFIT]
        self.regions: list[Region] = []
        self.is_task = False

    def module(self, body: Body, write: Callable[[], None]) -> str:
        """`write` emits the statements of `body`."""
        b = self.b
        for each in code.statements(body):
            for memory in getattr(each, "carried", ()):
                b.set(f"{memory.name} owner", NO_OWNER)
        with b.block() as (_, self.labels["leave"]):
            with b.block() as (_, self.labels["no memory"]):
                write()
            b.set("status", const(I32, SerialStatus.NO_MEMORY))
        self.release(range(self.slot_count))
        b.do(f"ret {b.get('status', I32)}")
        slots = f"[{2 * self.slot_count} x i64]"
        entry = f"entry:\n  %slots = alloca {slots}\n  store {slots} zeroinitializer, {SLOTS}"
        head = f"define i32 @{PROGRAM}({INPUTS}, {RESULTS}, {HOST}) {ATTRIBUTES} {{"
        sections = [
            f'target triple = "{self.cpu.triple}"',
            f"{head}\n{b.body().replace('entry:', entry, 1)}\n}}",
            *HEAP.values(),
            f"declare i32 @autotune_poll(ptr) cold {_UNSEEN}",
            *b.declarations.values(),
            *b.metadata,
        ]
        return "\n".join(sections)

    def program(self, program: SerialProgram) -> None:
        word = 0
        for input in program.inputs:
            self._unpack(input, self.b.word(INPUTS, word))
            word += words_of(input.value)
        self._outermost(program.body)
        self.b.do("unreachable")

    def _task(self, loop: For, found: Independence) -> Task:
        task = _Emitter(self.cpu, self.classes)
        task.exits, task.is_task = self.exits, True
        task.b.inherit(INPUTS, JOB_HEADER)

        def write() -> None:
            task._chunk(loop, found)
            task._exit(UNFIT)  # whose status, 0, is a task's success

        return Task(loop, task.module(loop.body, write), task.b.inherited)

    def _unpack(self, input: Input, record: Value) -> None:
        b, view = self.b, input.value
        if not isinstance(view, View):
            for n, part in enumerate(parts(view)):
                assert isinstance(part, Read)
                type = Type(TYPES[part.type].stored)
                address = b.pure(POINTER, f"getelementptr {type}, {record}, i64 {n}")
                value = b.effect(type, f"load {type}, {address}")
                b.set(part.tensor.name, self.from_memory(value, part.type))
            return
        memory, rank = view.memory, len(view.shape)
        data, owner = (b.load(record, n, POINTER) for n in range(2))
        numbers = [b.load(record, 2 + n) for n in range(2 * rank)]
        for n, extent in enumerate(numbers[:rank][:: -1 if input.is_transposed else 1]):
            b.set(f"{memory.name}.{n}", b.intrinsic("smax", extent, 0))
        strides = [b.binary("sdiv", each, size_of(memory.type)) for each in numbers[rank:]]
        if memory.layout != "dense" and not view.is_complex:
            is_unfit = b.compare("ne" if memory.layout == "rows" else "eq", strides[-1], 1)
            b.branch(is_unfit, lambda: self._exit(UNFIT), lambda: None, rarely=True)
        self.point(memory, data, owner, strides)

    def _outermost(self, body: Body) -> None:
        """Outside all loops, a block is freed after the last use of its class."""
        last = {
            self.classes.of(read.tensor): n
            for n, each in enumerate(body)
            for read in code.accesses([each])
            if isinstance(read.tensor, Memory)
        }
        for n, each in enumerate(body):
            self._statement(each)
            for memory, slots in self.slots.items():
                if last[self.classes.of(memory)] == n:
                    self.release(slots)

    def _body(self, body: Body) -> None:
        for each in body:
            self._statement(each)

    def _statement(self, statement: Statement) -> None:
        b = self.b
        match statement:
            case code.Assign(name, value):
                b.set(name, self.term(value))
            case code.Store(target, value):
                self.store(target, self.term(value))
            case code.Locate():
                self._locate(statement)
            case code.Allocate():
                self.allocate(statement, self.labels["no memory"])
            case code.Bind():
                self.bind(statement)
            case code.Overlap(name, pairs):
                b.set(name, self.overlap(pairs))
            case Exit():
                self._exit(statement)
            case code.If(test, then, otherwise):
                arms = partial(self._body, then), partial(self._body, otherwise)
                if reads(test) and all(isinstance(x, code.Assign) for x in (*then, *otherwise)):
                    b.choose(self.term(test), *arms)
                else:
                    fails = any(isinstance(each, Exit) and each.fails for each in then)
                    b.branch(self.term(test), *arms, rarely=fails)
            case For():
                self._for(statement)
            case code.Repeat(body):
                self._repeat(body)
            case code.Block(label, body):
                with b.block() as (_, self.labels[label]):
                    self._body(body)
            case code.Jump(label):
                b.jump(self.labels[label])
            case Region(body) if self.is_task:
                self._body(body)
            case Region():
                self._region(statement)

    def _locate(self, statement: code.Locate) -> None:
        b, value, extent = self.b, self.term(statement.value), self.index(statement.extent)
        if (failure := statement.failure) is None:
            return b.set(statement.name, b.select(b.compare("ult", value, extent), value, 0))

        def from_the_end() -> Value:
            index = b.binary("add", value, extent)
            b.branch(
                b.compare("uge", index, extent), lambda: self._exit(failure), lambda: None, True
            )
            return index

        found = b.branch(b.compare("uge", value, extent), from_the_end, lambda: value, rarely=True)
        assert found is not None
        return b.set(statement.name, found)

    def _exit(self, exit: Exit) -> None:
        b, word = self.b, 0
        for value in exit.values:
            if isinstance(value, View):
                owner, item = self.owner(value.memory), size_of(value.memory.type)
                b.do(f"call void @heap.retain({owner})")
                strides = [b.binary("mul", each, item) for each in self.strides(value)]
                fields = [self.origin(value.reals), owner, *map(self.index, value.shape), *strides]
            else:
                fields = [self.to_memory(self.term(value), value.type)]
            for n, field in enumerate(fields):
                b.do(f"store {field}, {b.word(RESULTS, word + n)}")
            word += words_of(value)
        if exit is not UNFIT:
            self.exits.append(exit)
        b.set("status", const(I32, 0 if exit is UNFIT else len(self.exits) - 1))
        b.jump(self.labels["leave"])

    def _region(self, region: Region) -> None:
        """The key has each array's shape and strides, and then the sizes."""
        b = self.b
        self.regions.append(region)
        site, changed = const(I64, len(self.regions) - 1), code.assigned(region.nests)
        with b.block() as (_, done):
            with b.block() as (_, inline):
                b.jump_if(b.binary("xor", self.term(region.test), 1), inline)
                b.jump_if(self.overlap(region.pairs), inline)
                self._charge(b.binary("mul", self.term(region.work), 8))
                views = region.arrays.values()
                key = [x for v in views for x in (*map(self.index, v.shape), *self.strides(v))]
                key += map(b.get, region.sizes)
                boxes = {name: b.alloca(8, 8) for name in region.scalars}
                for name, type in region.scalars.items():
                    value = b.get(name, llvm_type(type))
                    b.do(f"store {self.to_memory(value, type)}, {boxes[name]}")
                operands = [*map(self.origin, views), *boxes.values()]
                arguments = [HOST, site, b.record(key), b.record(operands)]
                status = b.effect(I32, b.declare("autotune_region", I32, arguments))
                self._unless_failed(status)
                b.jump_if(b.compare("eq", status, SerialStatus.DECLINED), inline)
                b.set("kernels", b.binary("add", b.get("kernels"), 1))
                for name in [name for name in boxes if name in changed]:
                    stored = Type(TYPES[region.scalars[name]].stored)
                    value = b.effect(stored, f"load {stored}, {boxes[name]}")
                    b.set(name, self.from_memory(value, region.scalars[name]))
                b.jump(done)
            self._body(region.body)

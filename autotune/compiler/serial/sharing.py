"""Emits parallel loops: one whose iterations are independent hands the rest of them to threads.

A loop starts in order and counts its operations, since nothing else can tell what a `while` in it
costs. Once those promise work enough, the iterations that are left run in chunks, through a copy
of the loop in a module of its own. The host compiles that task only if it is ever wanted.

A task's inputs are a job: the words that runtime/sharing.ll reads, and the variables it inherits.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

from autotune.compiler.llvm.builder import I32, I64, POINTER, Type, Value, const
from autotune.compiler.serial.classes import Classes
from autotune.compiler.serial.independence import Independence, Independences
from autotune.compiler.serial.loops import (
    HOST,
    NEXT_POLL,
    RESULTS,
    LoopEmitter,
    cost_of,
    has_long_loop,
)
from autotune.compiler.serial.terms import llvm_type
from space.cpu import Cpu
from space.frontend.programs import code
from space.frontend.programs.code import For
from space.frontend.terms.nodes import Op
from space.ir.index import variable

# In operations. A sample runs in order before the rest is estimated, and less than the least
# would not pay for waking a thread and for moving the data to its cache.
SAMPLE, LEAST_SHARED = 1 << 15, 1 << 20
CHUNKS_PER_THREAD, MOST_CHUNKS = 32, 1024  # more even out iterations of different costs
JOB_STATUS, JOB_HEADER = 4, 5  # words
_NEVER = (1 << 63) - 1
_IDENTITIES = {"add": -0.0, "mul": 1}


@dataclass(frozen=True)
class Task:
    loop: For
    text: str  # of a module like a program's
    inherited: Mapping[str, Type]  # the variables in its job


@dataclass(frozen=True)
class Sharing:
    """What a program needs for its parallel loops."""

    threads: int
    independences: Independences
    first_site: int  # for `autotune_region`, which runs the tasks too
    failure_words: int  # the most that an error takes among the results


class SharingEmitter(LoopEmitter):
    def __init__(self, cpu: Cpu, classes: Classes, sharing: Sharing | None) -> None:
        super().__init__(cpu, classes)
        self.sharing, self.tasks = sharing, list[Task]()

    @abstractmethod
    def _task(self, loop: For, found: Independence) -> Task:
        """Of a module whose body is `_chunk`."""

    def _for(self, loop: For) -> None:
        is_wanted = loop.source == "prange" or (loop.source and not code.is_innermost(loop))
        sharing = self.sharing if is_wanted and loop.kind == "plain" else None
        if not (found := sharing.independences.of(loop) if sharing else None):
            return super()._for(loop)
        start, stop = self.index(loop.start), self.index(loop.stop)
        with self.b.block() as (_, done):
            if has_long_loop(loop.body):
                return self._sampled(loop, found, start, stop, done)
            if not any(isinstance(each, code.Region) for each in code.statements(loop.body)):
                self._share(loop, found, start, stop, const(I64, cost_of(loop.body)), done)
            return super()._for(loop)

    def _sampled(
        self, loop: For, found: Independence, start: Value, stop: Value, done: str
    ) -> None:
        """It looks again whenever its work has doubled, unless kernels run inside it."""
        b, due = self.b, f"{loop.name} due"
        began, kernels = self._clock(), b.get("kernels")
        b.set(due, b.binary("add", began, SAMPLE))

        def look() -> None:
            at, spent = b.get(loop.name), b.binary("sub", now := self._clock(), began)
            b.set(due, const(I64, _NEVER))
            with b.block() as (_, never):
                b.jump_if(b.compare("ne", b.get("kernels"), kernels), never)
                b.set(due, b.binary("add", now, spent))
                each = b.binary("udiv", spent, b.intrinsic("smax", b.binary("sub", at, start), 1))
                self._share(loop, found, at, stop, each, done)

        def before() -> None:
            b.branch(b.compare("sge", self._clock(), b.get(due)), look, lambda: None, rarely=True)

        self._strip(loop, start, stop, cost_of(loop.body), before)

    def _share(
        self, loop: For, found: Independence, first: Value, stop: Value, cost: Value, done: str
    ) -> None:
        """If it pays, run the iterations from `first`, of about `cost` each, and go to `done`."""
        assert self.sharing
        b, count = self.b, self.b.binary("sub", stop, first)
        site = const(I64, self.sharing.first_site + len(self.tasks))
        self.tasks.append(task := self._task(loop, found))
        with b.block() as (_, in_order):
            work = b.call("llvm.umul.fix.sat.i64", I64, count, cost, const(I32, 0))
            b.jump_if(b.compare("sle", stop, first), in_order)
            b.jump_if(b.compare("slt", count, 2), in_order)
            b.jump_if(b.compare("ult", work, LEAST_SHARED), in_order)
            b.jump_if(self.overlap(found.pairs), in_order)
            self._charge(b.intrinsic("umin", work, NEXT_POLL))
            most = min(self.sharing.threads * CHUNKS_PER_THREAD, MOST_CHUNKS)
            size = b.binary("add", b.binary("udiv", last := b.binary("sub", count, 1), most), 1)
            chunks = b.binary("add", b.binary("udiv", last, size), 1)
            partials = b.alloca(8 * most * len(found.reductions), 8)
            own = {"job start": first, "job stop": stop, "job step": size, "job totals": partials}
            words = [HOST, chunks, RESULTS, const(I64, self.sharing.failure_words), const(I64, 0)]
            words += [own.get(name) or b.get(name, type) for name, type in task.inherited.items()]
            arguments = [HOST, site, job := b.record(words), b.record([job])]
            self._unless_failed(b.effect(I32, b.declare("autotune_region", I32, arguments)))
            b.set("status", status := b.load(job, JOB_STATUS, I32))
            b.jump_if(b.compare("ne", status, 0), self.labels["leave"], rarely=True)
            with b.loop(const(I64, 0), chunks) as chunk:  # in order, so that every run rounds alike
                row = b.word(partials, b.binary("mul", chunk, len(found.reductions)))
                for n, (total, name) in enumerate(found.reductions.items()):
                    values = [self.term(total), b.load(row, n, llvm_type(total.type))]
                    folded = self.operation(Op(name, (total, total), total.type), values)
                    b.set(total.tensor.name, folded)
            b.jump(done)

    def _chunk(self, loop: For, found: Independence) -> None:
        """A task's body. Its host starts with the number of the chunk."""
        b, chunk = self.b, self.b.load(HOST, 0)
        b.set("budget", const(I64, NEXT_POLL))
        first = b.binary("add", b.get("job start"), b.binary("mul", chunk, b.get("job step")))
        count = b.intrinsic("smin", b.binary("sub", b.get("job stop"), first), b.get("job step"))
        b.set("first", first)
        b.set("last", b.binary("add", first, count))
        for total, name in found.reductions.items():
            if name in _IDENTITIES:  # an extreme may start from the value so far
                b.set(total.tensor.name, const(llvm_type(total.type), _IDENTITIES[name]))
        self._for(replace(loop, start=variable("first"), stop=variable("last")))
        row = b.word(b.get("job totals", POINTER), b.binary("mul", chunk, len(found.reductions)))
        for n, total in enumerate(found.reductions):
            b.do(f"store {self.term(total)}, {b.word(row, n)}")

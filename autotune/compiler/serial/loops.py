"""Emits loops: their hints to LLVM, their reductions, and the polls by which Ctrl-C stops them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from autotune.compiler.llvm.builder import I32, I64, NO_VECTORS, POINTER, Value, const
from autotune.compiler.serial.arrays import Arrays
from autotune.compiler.serial.classes import Classes
from autotune.compiler.serial.sums import reductions
from space.cpu import Cpu
from space.frontend.programs import code
from space.frontend.programs.code import Body, For
from space.frontend.terms.nodes import Op, size

# Operations before the first poll, at which a call gives up the GIL, and then between polls.
FIRST_POLL, NEXT_POLL = 1 << 20, 1 << 27
SHORT_LOOP = 64  # iterations, for which the loop around it pays
STRIP = 1 << 20  # iterations between the polls of a loop that no array's length bounds
INPUTS, RESULTS, HOST = (Value(POINTER, f"%{name}") for name in ("inputs", "results", "host"))

# Unrolling a scalar loop of unknown length costs compile time, and gains nothing on a wide core.
_NO_REMAINDER = '!{!"llvm.loop.unroll.runtime.disable"}'
_ROLLED = (NO_VECTORS, '!{!"llvm.loop.unroll.disable"}')


class LoopEmitter(Arrays, ABC):
    def __init__(self, cpu: Cpu, classes: Classes) -> None:
        super().__init__(cpu, classes)
        self.labels: dict[str, str] = {}
        self.folds: set[int] = set()
        self.b.set("budget", const(I64, FIRST_POLL))
        self.b.set("granted", const(I64, FIRST_POLL))  # all budgets so far

    @abstractmethod
    def _body(self, body: Body) -> None: ...

    def _repeat(self, body: Body) -> None:
        with self.b.block() as (start, _):
            self._charge(const(I64, cost_of(body)))
            self._body(body)
            self.b.jump(start)

    def _for(self, loop: For) -> None:
        b, start, stop = self.b, self.index(loop.start), self.index(loop.stop)
        cost = cost_of(loop.body)
        if _is_short(loop):
            return self._strip(loop, start, stop)
        if has_long_loop(loop.body):
            return self._strip(loop, start, stop, cost)
        if any(i.stride(loop.name) for read in code.accesses(loop.body) for i in read.indices):
            self._charge(
                b.binary("mul", b.intrinsic("smax", b.binary("sub", stop, start), 0), cost)
            )
            return self._strip(loop, start, stop)
        b.set(f"{loop.name} from", start)
        with b.block() as (again, _):
            first = b.get(f"{loop.name} from")
            last = b.intrinsic("smin", stop, b.intrinsic("sadd.sat", first, STRIP))
            self._charge(
                b.binary("mul", b.intrinsic("smax", b.binary("sub", last, first), 0), cost)
            )
            self._strip(loop, first, last)
            b.set(f"{loop.name} from", last)
            b.jump_if(b.compare("slt", last, stop), again, rarely=True)
        return None

    def _strip(
        self,
        loop: For,
        start: Value,
        stop: Value,
        cost: int = 0,
        before: Callable[[], None] = lambda: None,
    ) -> None:
        b, outer = self.b, (self.group, self.folds)
        hints: Sequence[str] = _ROLLED if loop.kind == "rare" else [_NO_REMAINDER]
        self.folds = reductions(loop) if code.is_innermost(loop) else set()
        if loop.kind == "free" and code.is_innermost(loop):
            self.group = b.node()
            hints = [*hints, f'!{{!"llvm.loop.parallel_accesses", {self.group}}}']
        with b.loop(start, stop, hints=b.node(*hints, is_loop=True)) as counter:
            b.set(loop.name, counter)
            before()
            if cost:
                self._charge(const(I64, cost))
            self._body(loop.body)
        self.group, self.folds = outer

    def _charge(self, operations: Value) -> None:
        """Now and then the host is asked whether to go on."""
        b = self.b
        left = b.binary("sub", b.get("budget"), operations)
        b.set("budget", left)

        def poll() -> None:
            b.set("granted", b.binary("add", self._clock(), NEXT_POLL))
            b.set("budget", const(I64, NEXT_POLL))
            self._unless_failed(b.effect(I32, f"call i32 @autotune_poll({HOST})"))

        b.branch(b.compare("slt", left, 0), poll, lambda: None, rarely=True)

    def _clock(self) -> Value:
        """The operations that have been charged."""
        return self.b.binary("sub", self.b.get("granted"), self.b.get("budget"))

    def _unless_failed(self, status: Value) -> None:
        self.b.set("status", status)
        self.b.jump_if(self.b.compare("slt", status, 0), self.labels["leave"], rarely=True)

    def operation(self, op: Op, args: Sequence[Value]) -> Value:
        if id(op) not in self.folds:
            return super().operation(op, args)
        operands = [
            value if arg.type == op.type else self.typed(arg, op.type)
            for arg, value in zip(op.args, args, strict=True)
        ]
        if op.name in ("min", "max"):
            return self.b.intrinsic(f"{op.name}imum", *operands)
        return self.b.binary(f"f{op.name} reassoc", *operands)


def has_long_loop(body: Body) -> bool:
    loops = [each for each in code.statements(body) if isinstance(each, For | code.Repeat)]
    return not all(map(_is_short, loops))


def _is_short(loop: For | code.Repeat) -> bool:
    if not isinstance(loop, For) or (count := loop.stop - loop.start).terms:
        return False
    return count.const <= SHORT_LOOP and count.const * cost_of(loop.body) <= NEXT_POLL


def cost_of(body: Body) -> int:
    """About the operations of one iteration, but for the loops that pay for themselves."""
    total = 1
    for each in body:
        if isinstance(each, For) and _is_short(each):
            total += max((each.stop - each.start).const, 0) * cost_of(each.body)
        elif not isinstance(each, For | code.Repeat):
            inner = [*getattr(each, "body", ()), *getattr(each, "otherwise", ())]
            total += sum(map(size, code.operands(each))) + (cost_of(inner) if inner else 0)
    return total

"""Emits the value of an expression, and the store that takes it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from autotune.compiler.llvm.builder import Value
from autotune.compiler.llvm.dot import dot
from autotune.compiler.llvm.halves import literal
from autotune.compiler.llvm.memory import Memory
from autotune.compiler.llvm.operators import operate
from autotune.compiler.llvm.scope import Scope
from autotune.compiler.llvm.shuffles import reduce_each
from autotune.compiler.math.division import avoids_divider, divide_by_scalar
from space.cpu import Cpu
from space.ir.expr import (
    Const,
    Expr,
    IndexValue,
    Load,
    Op,
    Where,
    cast,
    gathered,
    identity,
    map_loads,
)
from space.ir.index import Index, constant, variable
from space.ir.loops import Alloc, Body, For, If, Store, statements


@dataclass(frozen=True)
class Values:
    """What is the same in every lane is computed once, as a scalar."""

    cpu: Cpu
    memories: Mapping[str, Memory]

    def store(self, at: Scope, store: Store) -> None:
        value = self.value(at, store.value)
        self.memories[store.tensor].store(at, store.indices, value, store.stream)

    def _across(self, at: Scope, op: str, first: Expr, count: int) -> Value:
        """A horizontal reduction for each lane. An idle lane repeats one that is in use."""
        inside = at.scalar().in_lanes(f"{at.lane}:across", count)

        def row(number: int) -> Value:
            def along(load: Load) -> Load:
                *outer, last = [i.substitute({at.lane: constant(number)}) for i in load.indices]
                return replace(load, indices=(*outer, last + variable(inside.lane)))

            value = self.value(inside, map_loads(first, along))
            if inside.full:
                return value
            return at.b.select(inside.flags(), value, identity(op, first.type).value)

        pair = Op(op, (first, first), first.type)
        rows = [row(n if n in at.active else at.active[0]) for n in range(at.width)]
        return reduce_each(at.b, rows, lambda *halves: operate(at.b, self.cpu, pair, halves))

    def value(self, at: Scope, expr: Expr) -> Value:
        match expr:
            case Const(number, type):
                return literal(number, type)
            case Load(tensor, subscripts, type):
                return self.memories[tensor].load(at, subscripts, type)
            case IndexValue(index, type):
                conversion = Op("cast", (IndexValue(index),), type)
                value = at.index(index)
                return value if type == "int64" else operate(at.b, self.cpu, conversion, [value])
            case Where():
                return self._where(at, expr)
            case Op("misalignment", (Load(tensor, subscripts), IndexValue(period))):
                return self.memories[tensor].misalignment(at, subscripts, period.const)
            case Op("gather"):
                load, data = gathered(expr)
                indices = {dim: self.value(at, cast(index, "int64")) for dim, index in data.items()}
                return self.memories[load.tensor].gather(at, load, indices)
            case Op(name, (first, Const(count))) if name.startswith("across_"):
                return self._across(at, name.removeprefix("across_"), first, int(count))
            case Op(name, args):
                values = [self.value(at, arg) for arg in args]
                if name == "div_fma" and avoids_divider(self.cpu, values[0], args[1], values[1]):
                    return divide_by_scalar(at.b, self.cpu, *values)
                lanes = max([value.type.lanes for value in values])
                values = [at.b.splat(value, lanes) for value in values]
                if name.startswith("dot_"):
                    return dot(at.b, self.cpu, name, *values)
                return operate(at.b, self.cpu, expr, values)

    def _where(self, at: Scope, where: Where) -> Value:
        def spread(scope: Scope, expr: Expr) -> Value:
            return at.b.splat(self.value(scope, expr), at.width)

        if not any(map(at.varies, where.conditions)):
            value = self.branch(
                at,
                where.conditions,
                lambda scope: spread(scope, where.then),
                lambda scope: spread(scope, where.otherwise),
            )
            assert value is not None
            return value
        then, otherwise = at.lanes_where(where.conditions)
        if not (then.active and otherwise.active):
            return spread(at, where.then if then.active else where.otherwise)
        return at.b.select(
            then.flags(), spread(then, where.then), spread(otherwise, where.otherwise)
        )

    def conditional(self, at: Scope, stmt: If, emit: Callable[[Scope, Body], None]) -> None:
        if any(map(at.varies, stmt.conditions)):
            arms = zip(at.lanes_where(stmt.conditions), (stmt.body, stmt.otherwise), strict=True)
            for scope, body in arms:
                if scope.active:
                    emit(scope, body)
        else:
            self.branch(
                at,
                stmt.conditions,
                lambda scope: emit(scope, stmt.body),
                lambda scope: emit(scope, stmt.otherwise),
                (stmt,),
            )

    def branch(
        self,
        at: Scope,
        conditions: tuple[Index, ...],
        then: Callable[[Scope], Value | None],
        otherwise: Callable[[Scope], Value | None],
        stores: Body = (),
    ) -> Value | None:
        """Branch on conditions that are the same in every lane."""

        def arm(write: Callable[[Scope], Value | None], scope: Scope) -> Value | None:
            with self.region(stores):
                return write(scope)

        return at.b.branch(
            at.test(conditions),
            lambda: arm(then, replace(at, ranges=at.ranges.assume(conditions))),
            lambda: arm(otherwise, replace(at, ranges=at.ranges.deny(conditions))),
        )

    @contextmanager
    def region(self, body: Body) -> Iterator[None]:
        """Around code that may run never or often: its loads are its own, and its stores count."""
        for stmt in statements(body):
            if isinstance(stmt, Store) and stmt.tensor in self.memories:
                self.memories[stmt.tensor].loaded.clear()
        before = [(memory, dict(memory.loaded)) for memory in self.memories.values()]
        yield
        for memory, loaded in before:
            memory.loaded = loaded

    def hoist_loads(self, at: Scope, loop: For) -> None:
        """Before an innermost loop that surely runs, load what all its iterations would."""
        stored, found = set(), {}
        for stmt in statements(loop.body):
            if isinstance(stmt, Store):
                stored.add(stmt.tensor)
            elif isinstance(stmt, For) and stmt.kind != "vector":
                return
        for lanes, store in _unconditional(loop.body):
            for load in _certain_loads(store.value):
                moves = any(loop.name in index.variables() for index in load.indices)
                if not moves and load.tensor in self.memories and load.tensor not in stored:
                    found[load] = at.in_lanes(lanes.name, lanes.stop.const) if lanes else at
        if len(found) <= self.cpu.registers * 3 // 4:  # or they would only be spilled
            for load, scope in found.items():
                self.value(scope, load)


def _unconditional(body: Body, lanes: For | None = None) -> Iterator[tuple[For | None, Store]]:
    for stmt in body:
        if isinstance(stmt, Store):
            yield lanes, stmt
        elif isinstance(stmt, For | Alloc):
            yield from _unconditional(stmt.body, stmt if isinstance(stmt, For) else lanes)


def _certain_loads(expr: Expr) -> Iterator[Load]:
    if isinstance(expr, Load):
        yield from () if expr.indirect else (expr,)
    elif isinstance(expr, Op) and not expr.name.startswith("across_"):
        for arg in expr.args:
            yield from _certain_loads(arg)

"""Runs a GPU loop nest with NumPy, all threads of a launch in step, and looks for races.

Running in step is one of the orders that a GPU may choose. With no race, all orders agree.
"""

from dataclasses import dataclass, replace
from functools import reduce
from math import prod

import numpy as np

from space.gpu import WARP
from space.ir.expr import Const, IndexValue, Load, Op, Where, map_loads
from space.ir.loops import Alloc, Barrier, For, If, Store
from space.reference.evaluate import operate
from space.reference.grid import holds, index_values

NOBODY, SEVERAL = -1, -2


class Fault(Exception):
    """A race, an access out of bounds, or a barrier or a shuffle that some thread misses."""


def simulate(function, arrays):
    """`arrays` are the arguments, which are updated."""
    memories = {b.name: Memory(b, 1) for b in function.arguments}
    for memory, array in zip(memories.values(), arrays, strict=True):
        memory.values[:] = array.ravel()
    with np.errstate(all="ignore"):
        _host(function, function.body, memories, {})
    for buffer, array in zip(function.arguments, arrays, strict=True):
        array[...] = memories[buffer.name].values.reshape(array.shape)


def _host(function, body, memories, time):
    for stmt in body:
        match stmt:
            case Alloc(buffer, inside):
                _host(function, inside, memories | {buffer.name: Memory(buffer, 1)}, time)
            case For(kind="block"):
                for memory in memories.values():
                    memory.forget(np.arange(1))
                launch = Launch(function, function.launches[stmt.name], dict(memories))
                count = launch.shape.blocks * launch.shape.threads
                launch.run((stmt,), Threads(np.arange(count), time))
            case For(name, start, stop, _, inside):
                for step in range(start.const, stop.const):
                    _host(function, inside, memories, {name: step})


class Memory:
    """So many copies of a buffer, and for each element who has used it since the last barrier."""

    def __init__(self, buffer, copies):
        self.buffer, self.size = buffer, prod(buffer.shape)
        self.values = np.empty(copies * self.size, buffer.type)
        self.values.view(np.uint8)[:] = 1 if buffer.type == "bool" else 0xFF
        self.writer, self.reader = np.full((2, copies * self.size), NOBODY)

    def forget(self, copies):
        for users in (self.writer, self.reader) if self.size else ():
            users.reshape(-1, self.size)[copies] = NOBODY

    def use(self, cells, threads, writing):
        for users in (self.writer, self.reader) if writing else (self.writer,):
            if ((users[cells] != NOBODY) & (users[cells] != threads)).any():
                raise Fault(f"threads race on {self.buffer.name}")
        users = self.writer if writing else self.reader
        earlier = users[cells]
        users[cells] = threads
        company = (users[cells] != threads) | ((earlier != NOBODY) & (earlier != threads))
        if writing and company.any():
            raise Fault(f"threads race on {self.buffer.name}")
        users[cells[company]] = SEVERAL


@dataclass(frozen=True)
class Threads:
    """Those that are running a statement, by their number in the launch."""

    numbers: np.ndarray
    variables: dict

    def where(self, mask):
        if mask.all():
            return self
        mask = np.broadcast_to(mask, self.numbers.shape)
        variables = {k: v[mask] if np.ndim(v) else v for k, v in self.variables.items()}
        return Threads(self.numbers[mask], variables)

    def knowing(self, name, value):
        return Threads(self.numbers, self.variables | {name: value})

    def value(self, index):
        return np.broadcast_to(index_values(index, self.variables), self.numbers.shape)


class Launch:
    def __init__(self, function, shape, memories):
        self.function, self.shape, self.memories = function, shape, memories
        self.owners = dict.fromkeys(memories, shape.blocks * shape.threads)  # threads of a copy

    def run(self, body, at):
        for stmt in body if at.numbers.size else ():
            match stmt:
                case Store(tensor, indices, value):
                    value = self.value(value, at)
                    self.memories[tensor].values[self.cells(tensor, indices, at, True)] = value
                case If(conditions, then, otherwise):
                    taken = holds(conditions, at.variables)
                    self.run(then, at.where(taken))
                    self.run(otherwise, at.where(~taken))
                case Alloc(buffer, inside):
                    self.allocate(buffer)
                    self.run(inside, at)
                case Barrier():
                    self.barrier(at)
                case For():
                    self.loop(stmt, at)

    def loop(self, loop, at):
        start, stop = at.value(loop.start), at.value(loop.stop)
        if field := self.function.fields.get(loop.name):
            block, thread = np.divmod(at.numbers, self.shape.threads)
            value = (block if loop.kind == "block" else thread) // field.stride
            values = [value % field.size if field.size else value]
        else:
            values = range(start.min(), stop.max())
        for value in values:
            self.run(
                loop.body, at.knowing(loop.name, value).where((start <= value) & (value < stop))
            )

    def allocate(self, buffer):
        """A shared buffer is the same memory each time, so that its users can race across turns."""
        if buffer.name not in self.memories:
            self.owners[buffer.name] = self.shape.threads if buffer.shared else 1
            copies = self.shape.blocks * self.shape.threads // self.owners[buffer.name]
            self.memories[buffer.name] = Memory(buffer, copies)

    def barrier(self, at):
        blocks = self.all_of(at, self.shape.threads, "a barrier")
        for memory in self.memories.values():
            if memory.buffer.shared:
                memory.forget(blocks)

    def all_of(self, at, size, what):
        groups, counts = np.unique(at.numbers // size, return_counts=True)
        if (counts != size).any():
            raise Fault(f"some threads miss {what}")
        return groups

    def cells(self, tensor, indices, at, writing):
        memory = self.memories[tensor]
        cells = at.numbers // self.owners[tensor]
        for index, extent in zip(map(at.value, indices), memory.buffer.shape, strict=True):
            if index.min() < 0 or index.max() >= extent:
                raise Fault(f"an index is outside {tensor}")
            cells = cells * extent + index
        if self.owners[tensor] > 1:
            memory.use(cells, at.numbers, writing)
        return cells

    def value(self, expr, at):
        match expr:
            case Const(value, type):
                return np.asarray(value, type)
            case IndexValue(index, type):
                return at.value(index).astype(type)
            case Load(tensor, indices):
                return self.memories[tensor].values[self.cells(tensor, indices, at, False)]
            case Where(conditions, then, otherwise):
                taken = np.broadcast_to(holds(conditions, at.variables), at.numbers.shape)
                result = np.empty(taken.shape, expr.type)
                for mask, branch in ((taken, then), (~taken, otherwise)):
                    if mask.any():
                        result[mask] = self.value(branch, at.where(mask))
                return result
            case Op("shuffle", (part, Const(bit))):
                self.all_of(at, WARP, "a shuffle")
                return self.value(part, at)[np.arange(at.numbers.size) ^ bit]
            case Op(name, (first, Const(count)), type) if name.startswith("across_"):
                lanes = [self.value(map_loads(first, _in_lane(n)), at) for n in range(count)]
                op = name.removeprefix("across_")
                return reduce(lambda a, b: operate(op, type, [a, b]), lanes)
            case Op("fma", args, type):
                a, b, c = (self.value(arg, at).astype(np.longdouble) for arg in args)
                return (a * b + c).astype(type)
            case Op(name, args, type):
                name = {"narrow": "cast", "div_fma": "div"}.get(name, name)
                return operate(name, type, [self.value(arg, at) for arg in args])


def _in_lane(n):
    return lambda load: replace(load, indices=(*load.indices[:-1], load.indices[-1] + n))

"""Alias classes: the memories that may ever point into one block are in one class."""

from space.frontend.programs.code import Bind, Body, Exit, Memory, View, statements


class Classes:
    def __init__(self, body: Body, inputs: list[Memory]) -> None:
        self._parents: dict[Memory, Memory] = {}
        for memory in inputs:
            self._unite(memory, next(each for each in inputs if each.roots == memory.roots))
        returned = []
        for each in statements(body):
            if isinstance(each, Bind):
                self._unite(each.memory, each.view.memory)
            elif isinstance(each, Exit):
                returned += [value.memory for value in each.values if isinstance(value, View)]
        self.escaping = set(map(self.of, returned))

    def of(self, memory: Memory) -> Memory:
        """The one that stands for its class."""
        while memory in self._parents:
            memory = self._parents[memory]
        return memory

    def _unite(self, one: Memory, other: Memory) -> None:
        if self.of(one) is not self.of(other):
            self._parents[self.of(one)] = self.of(other)

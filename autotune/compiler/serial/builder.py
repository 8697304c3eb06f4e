"""A builder with variables, jumps and metadata."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from autotune.compiler.llvm.builder import I64, POINTER, Builder, Type, Value, const

# Without it, x86's code generator turns a conditional move in a loop back into a branch.
UNPREDICTABLE = ", !unpredictable !{}"
RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class SerialBuilder(Builder):
    """Each variable has a slot on the stack, which LLVM turns into registers."""

    def __init__(self) -> None:
        super().__init__({})
        self.metadata: list[str] = []
        self._slots: dict[str, Value] = {}
        self.inherited: dict[str, Type] = {}
        self._heritage: tuple[Value, int] | None = None

    def inherit(self, record: Value, first: int) -> None:
        """From now on, a variable that is read before it is set comes from the next word."""
        self._heritage = record, first

    def get(self, name: str, type: Type = I64) -> Value:
        if self._heritage and name not in self._slots:
            (record, first), slot = self._heritage, self._slot(name, type).text
            self._allocas += [
                f"  {slot}.at = getelementptr i64, {record}, i64 {first + len(self.inherited)}",
                f"  {slot}.first = load {type}, ptr {slot}.at",
                f"  store {type} {slot}.first, ptr {slot}",
            ]
            self.inherited[name] = type
        return self.effect(type, f"load {type}, {self._slot(name, type)}")

    def set(self, name: str, value: Value) -> None:
        self.do(f"store {value}, {self._slot(name, value.type)}")

    def _slot(self, name: str, type: Type) -> Value:
        if name not in self._slots:
            self._slots[name] = Value(POINTER, "%" + self._fresh("slot"))
            self._allocas.append(f"  {self._slots[name].text} = alloca {type}")
            self._allocas.append(f"  store {type} zeroinitializer, {self._slots[name]}")
        return self._slots[name]

    def select(self, condition: Value, then: Value, otherwise: Value | float) -> Value:
        other = otherwise if isinstance(otherwise, Value) else const(then.type, otherwise)
        return self.pure(then.type, f"select {condition}, {then}, {other}{UNPREDICTABLE}")

    def choose(
        self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        """A branch that is better done without, where LLVM can compute both sides."""
        line = len(self._lines)
        self.branch(condition, then, otherwise)
        self._lines[line] += UNPREDICTABLE

    def word(self, record: Value, number: int | Value) -> Value:
        index = number if isinstance(number, Value) else f"i64 {number}"
        return self.pure(POINTER, f"getelementptr inbounds i64, {record}, {index}")

    def load(self, record: Value, number: int, type: Type = I64) -> Value:
        return self.effect(type, f"load {type}, {self.word(record, number)}")

    def record(self, values: Sequence[Value]) -> Value:
        """On the stack, with a word for each."""
        record = self.alloca(8 * len(values), 8)
        for n, value in enumerate(values):
            self.do(f"store {value}, {self.word(record, n)}")
        return record

    def node(self, *operands: str, is_loop: bool = False) -> str:
        """A node of metadata that equals no other."""
        name = f"!{len(self.metadata)}"
        self.metadata.append(f"{name} = distinct !{{{', '.join([name] * is_loop + [*operands])}}}")
        return name

    def leave(self, result: Value) -> None:
        self.do(f"ret {result}")
        self._start(self._fresh("unreached"))

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._start(self._fresh("unreached"))

    def jump_if(self, condition: Value, label: str, rarely: bool = False) -> None:
        following = self._fresh("on")
        self.do(f"br {condition}, label %{label}, label %{following}{RARELY * rarely}")
        self._start(following)

    @contextmanager
    def block(self) -> Iterator[tuple[str, str]]:
        """Gives the labels of its start and its end."""
        start, end = self._fresh("block"), self._fresh("end")
        self.do(f"br label %{start}")
        with self._scope(start):
            yield start, end
            self.do(f"br label %{end}")
        self._start(end)

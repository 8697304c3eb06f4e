"""Emits terms. The formula language says what each operation means, as it does for regions."""

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.llvm.builder import I64, POINTER, Type, Value, const
from autotune.compiler.llvm.halves import literal, narrow, widen
from autotune.compiler.llvm.operators import operate
from autotune.compiler.math.libm import call_per_lane
from autotune.compiler.serial.builder import SerialBuilder
from autotune.compiler.serial.classes import Classes
from space.cpu import Cpu
from space.frontend.formula import operators, values
from space.frontend.formula.expressions import CONSTANTS
from space.frontend.formula.functions import UNARY
from space.frontend.programs.code import Memory, View, axis
from space.frontend.programs.numbers import LIBM
from space.frontend.terms.nodes import Number, Op, Position, Read, Term, Test, reads, walk
from space.ir import expr
from space.ir.index import Index, Piece
from space.ir.types import HALVES, TYPES, computed_in

BOOL = Type("i1")
_RENAMED = {"bitand": "and", "bitor": "or", "invert": "not"}
_PIECES = {"//": "floordiv", "%": "mod", "min": "min", "max": "max"}


def llvm_type(type: str) -> Type:
    """Of a variable. A half float is rounded only where it is cast or stored."""
    return Type(TYPES[computed_in(type)].llvm)


class Terms:
    def __init__(self, cpu: Cpu, classes: Classes) -> None:
        self.b, self.cpu, self.classes = SerialBuilder(), cpu, classes
        self.group = ""  # the access group of the loop, if its iterations are independent
        self._tags: dict[Memory, str] = {}
        self._root = self.b.node('!"arrays"')

    def term(self, term: Term) -> Value:
        b = self.b
        match term:
            case Number(value, type):
                return const(llvm_type(type), value)
            case Position(index, type):
                return b.convert("trunc", self.index(index), TYPES[type].llvm)
            case Test(index, exact):
                bound = min(max(-index.const, -(1 << 63)), (1 << 63) - 1)
                return b.compare("eq" if exact else "sge", self.index(Index(index.terms)), bound)
            case Read(Memory()):
                stored = Type(TYPES[term.type].stored)
                loaded = b.effect(stored, f"load {stored}, {self._access(term)}")
                return self.from_memory(loaded, term.type)
            case Read(tensor):
                return b.get(tensor.name, llvm_type(term.type))
        assert isinstance(term, Op)
        if term.name in ("select", "and", "or") and _is_guarded(term):
            return self._guarded(term)
        return self.operation(term, [self.term(arg) for arg in term.args])

    def from_memory(self, value: Value, type: str) -> Value:
        if type in HALVES:
            return widen(self.b, self.cpu, value, type)
        return self.b.compare("ne", value, 0) if type == "bool" else value

    def to_memory(self, value: Value, type: str) -> Value:
        if type in HALVES:
            return narrow(self.b, self.cpu, value, type)
        return self.b.convert("zext", value, TYPES[type].stored)

    def typed(self, term: Term, type: str) -> Value:
        return self.operation(Op(type, (term,), type), [self.term(term)])

    def operation(self, op: Op, args: Sequence[Value]) -> Value:
        b = self.b
        if op.name.startswith("fits_"):
            name = f"llvm.s{op.name.removeprefix('fits_')}.with.overflow.i64"
            pair = b.call(name, Type("{i64, i1}"), *args)
            return b.binary("xor", b.pure(BOOL, f"extractvalue {pair}, 1"), 1)
        if op.name.startswith("as_"):
            bits = self.to_memory(args[0], op.args[0].type)
            return self.from_memory(b.convert("bitcast", bits, TYPES[op.type].stored), op.type)
        operands = [
            values.from_number(arg.value)
            if isinstance(arg, Number) and arg.weak
            else values.Value(expr.Const(arg.value, computed_in(arg.type)))
            if isinstance(arg, Number)
            else values.Value(
                expr.Load(str(n), (), computed_in(arg.type)), arg.weak and isinstance(arg, Position)
            )
            for n, arg in enumerate(op.args)
        ]
        if op.name in HALVES:
            operands = [values.Value(expr.cast(values.convert(operands[0], op.name), "float32"))]
        op = replace(op, type=computed_in(op.type))
        if op.name in LIBM.values() and op.name not in expr.MATH:
            typed = [self._lowered(values.convert(each, op.type), args) for each in operands]
            return call_per_lane(b, op.name, *typed)
        return self._lowered(values.convert(_meaning(op, operands), op.type), args)

    def _lowered(self, node: expr.Expr, args: Sequence[Value]) -> Value:
        if isinstance(node, expr.Const):
            return literal(node.value, node.type)
        if isinstance(node, expr.Load):
            return args[int(node.tensor)]
        assert isinstance(node, expr.Op)
        cpu = self.cpu
        if node.name == "pow" and self.group:  # LLVM cannot vectorize the lookups in its tables
            cpu = replace(cpu, features=cpu.features - {"avx512f"})
        return operate(self.b, cpu, node, [self._lowered(arg, args) for arg in node.args])

    def _guarded(self, op: Op) -> Value:
        """An arm that is not chosen may hold an index out of bounds."""
        test, *arms = op.args
        if op.name != "select":
            known = Number(op.name == "or", "bool")
            arms = [arms[0], known] if op.name == "and" else [known, arms[0]]
        then, otherwise = arms
        chosen = self.b.branch(
            self.term(test),
            lambda: self.typed(then, op.type),
            lambda: self.typed(otherwise, op.type),
        )
        assert chosen is not None
        return chosen

    def index(self, index: Index, flags: str = "") -> Value:
        b, total = self.b, None
        for atom, c in index.terms:
            if isinstance(atom, Piece):
                sides = Position(atom.left), atom.right
                right = Position(sides[1]) if sides[1].terms else Number(sides[1].const, "int64")
                value = self.term(Op(_PIECES[atom.op], (sides[0], right), "int64"))
            else:
                value = b.get(str(atom))
            value = value if c == 1 else b.binary("mul" + flags, value, c)
            total = value if total is None else b.binary("add" + flags, total, value)
        if total is None:
            return const(I64, index.const)
        return b.binary("add" + flags, total, index.const) if index.const else total

    def store(self, target: Read, value: Value) -> None:
        self.b.do(f"store {self.to_memory(value, target.type)}, {self._access(target)}")

    def _access(self, read: Read) -> str:
        memory = read.tensor
        assert isinstance(memory, Memory)
        leader = self.classes.of(memory)
        if leader not in self._tags:
            kind = self.b.node(f'!"array {len(self._tags)}"', self._root, "i64 0")
            self._tags[leader] = self.b.node(kind, kind, "i64 0")
        group = f", !llvm.access.group {self.group}" if self.group else ""
        return f"{self.address(memory, read.indices, True)}, !tbaa {self._tags[leader]}{group}"

    def address(self, memory: Memory, indices: Sequence[Index], is_inside: bool = False) -> Value:
        b, flags = self.b, " nsw" * is_inside
        pointer = b.get(f"{memory.name} data", POINTER)
        for n, index in enumerate(indices):
            if index != Index():
                offset = b.binary("mul" + flags, self.index(index, flags), self.stride(memory, n))
                step = f"getelementptr{' inbounds' * is_inside} {TYPES[memory.type].stored}"
                pointer = b.pure(POINTER, f"{step}, {pointer}, {offset}")
        return pointer

    def stride(self, memory: Memory, number: int) -> Value:
        """In elements."""
        if number == len(memory.shape) - 1 and memory.layout != "strided":
            return const(I64, 1)
        return self.b.get(f"{memory.name} stride {number}")

    def strides(self, view: View) -> list[Value]:
        found = []
        for n in range(len(view.shape)):
            total = const(I64, 0)
            for own, subscript in enumerate(view.subscripts):
                if step := subscript.coefficient(axis(n)):
                    term = self.b.binary("mul", self.stride(view.memory, own), step)
                    total = self.b.binary("add", total, term)
            found.append(total)
        return found

    def origin(self, view: View) -> Value:
        return self.address(view.memory, view.read([Index()] * len(view.shape)).indices)


def _is_guarded(op: Op) -> bool:
    elements = {read for arm in op.args[1:] for read in reads(arm) if read.subscripts}
    test = op.args[0]
    is_plain = not any(getattr(node, "name", "") in ("select", "and", "or") for node in walk(test))
    return bool(elements) and not (is_plain and elements <= {*reads(test)})


def _meaning(op: Op, args: Sequence[values.Value]) -> values.Value:
    match op.name:
        case name if name in TYPES or name == "boxed":
            return args[0]
        case name if name in CONSTANTS:
            return values.from_number(CONSTANTS[name])
        case "lt" | "le" | "eq" | "ne":
            return operators.compare(op.name, *args)
        case "gt" | "ge":
            return operators.compare(op.name.replace("g", "l"), args[1], args[0])
        case "select":
            arms = [values.convert(arm, op.type) for arm in args[1:]]
            return values.Value(values.choose(values.truth(args[0]), *arms))
        case "not":
            return operators.negate(*args)
        case name if name in UNARY:
            return UNARY[name](*args)
    return operators.apply(_RENAMED.get(op.name, op.name), *args)

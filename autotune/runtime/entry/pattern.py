"""Builds a signature from the calls that it stands for: their operands, and equations of sizes."""

import ast
import struct
from collections.abc import Iterable, Mapping, Sequence
from ctypes import POINTER, cast
from typing import Any

import numpy as np

from autotune.runtime.constants import address_of, snapshot_of
from autotune.runtime.entry.structs import (
    MOST_OPERANDS,
    MOST_PARAMETERS,
    MOST_STEPS,
    ArgumentSpec,
    Dtype,
    Kind,
    Opcode,
    Signature,
    SizeStep,
)
from space.frontend.formula.declarations import evaluate, names_in, parsed
from space.ir.program import byte_span
from space.ir.types import HALVES, BFloat16, is_complex, is_float, limits

NUMBER_TYPES = {bool, int, float, *(np.dtype(code).type for code in "bhilqBHILQfd")}
LARGEST = 1 << 61  # of a step's value, so that no sum of two overflows
_OPS = {
    **{ast.Add: Opcode.ADD, ast.Sub: Opcode.SUB, ast.Mult: Opcode.MUL},
    **{ast.FloorDiv: Opcode.FLOORDIV, ast.Mod: Opcode.MOD},
}

Dimension = str | int  # as a declared dimension is written


class Pattern:
    """A set of calls. A name that stands alone as an extent, a stride or an integer is bound to it.

    Pattern(2, out=None) with array(a, ("N",)) and array(b, ("N - 1",)) takes any two vectors of
    their types, of which the second is shorter by one.
    """

    def __init__(self, arguments: int, out: object, exact: Mapping[str, int] | None = None) -> None:
        """`exact` has the names that stand for numbers."""
        self._exact = exact or {}
        style = -1 if out is None else len(out) if isinstance(out, tuple) else 0
        self.signature = Signature(arguments=arguments, out_style=style)
        self.kept: list[object] = []  # the objects that it points to
        self.has_expired = False
        self.is_simple = True  # enough for the entry point
        self._operands: list[ArgumentSpec] = []
        self._steps: list[SizeStep] = []
        self._known: dict[tuple[Opcode, int, int], int] = {}  # steps' numbers, for common values
        self._names: dict[str, int] = {}
        self._equations: list[tuple[int, str]] = []  # a step, and what it must equal
        self._bounds: list[tuple[str, int, int]] = []
        self._allocated: list[tuple[ArgumentSpec, Sequence[Dimension]]] = []

    def array(
        self,
        given: Any,
        shape: Sequence[Dimension | None],
        strides: Sequence[Dimension | None] = (),
        written: bool = False,
    ) -> None:
        """One of the type of `given`. Strides are in elements, or in the parts of complex ones.
        None stands for any extent, or for the stride of an axis that is never stepped along."""
        place, item = len(self._operands), np.asarray(given).real.itemsize
        operand = self._operand(Kind.ARRAY, given, given.dtype, rank=given.ndim, written=written)
        layout = [self._folded(each) for each in (*shape, *strides) if each is not None]
        if strides and all(isinstance(each, int) for each in layout) and None not in shape:
            operand.span = byte_span(given.shape, given.strides, given.itemsize)
        operand.is_constant = snapshot_of(given) is not None
        self.signature.writes_given |= written
        for axis, extent in enumerate(shape):
            if extent is not None:
                self._equate(self._step(Opcode.EXTENT, place, axis), extent)
        for axis, stride in enumerate(strides):
            if stride is not None:
                step = self._step(Opcode.STRIDE, place, axis)
                if self._is_unbound(stride := self._folded(stride)):
                    self._equate(self._step(Opcode.FLOORDIV, step, self._value(item)), stride)
                in_bytes = item * stride if isinstance(stride, int) else f"{item} * ({stride})"
                self._equate(step, in_bytes)

    def shaped(self, given: Any, shape: Sequence[Dimension | None]) -> None:
        """An array that may have any address and strides."""
        self.array(given, shape)
        self._operands[-1].itemsize, self._operands[-1].is_constant = 1, -1
        self.is_simple &= given.dtype.isnative

    def same_constant(self, place: int, given: Any) -> None:
        """The operand is this very constant, so the pattern expires with it."""
        snapshot, address = snapshot_of(given), address_of(given)
        assert snapshot, "only a constant has something prepared from it"
        self._narrow(self._step(Opcode.ADDRESS, place), address, address)
        self.is_simple &= address <= LARGEST
        snapshot.dependents.add(self)

    def expire(self) -> None:
        self.has_expired, self.signature.arguments = True, -1  # which no call has

    def allocated(self, type: str, shape: Sequence[Dimension]) -> None:
        operand = self._operand(Kind.ALLOCATED, None, np.dtype(type), rank=len(shape))
        self._allocated.append((operand, shape))

    def number(self, given: object, type: str) -> None:
        """One of the class of `given`, which the kernel takes as this type."""
        if is_complex(type) or type in HALVES:
            own = np.complex128 if given.__class__ is complex else given.__class__
            self.is_simple &= own is np.dtype(type).type
            self._operand(Kind.INLINE, given)
            return
        self._number(given, Kind[type.upper()] if is_float(type) else Kind.INTEGER)
        if not is_float(type):
            low, high = limits(type)
            step = self._steps[self._step(Opcode.NUMBER, len(self._operands) - 1)]
            step.low, step.high = int(low), min(int(high), 2**63 - 1)

    def size(self, given: object, size: Dimension) -> None:
        """An integer that is a size."""
        self._number(given, Kind.INTEGER)
        self._equate(self._step(Opcode.NUMBER, len(self._operands) - 1), size)

    def constant(self, given: Any) -> None:
        """This very number."""
        if isinstance(given, complex | np.complexfloating | BFloat16):
            self.is_simple = False
            return
        is_real = isinstance(given, float | np.floating)
        self._number(given, Kind.FLOAT64 if is_real else Kind.INTEGER)
        word = struct.unpack("q", struct.pack("d", given))[0] if is_real else int(given)
        self.is_simple &= word.bit_length() < 64
        step = self._steps[self._step(Opcode.NUMBER, len(self._operands) - 1)]
        step.low = step.high = word

    def other(self, given: object) -> None:
        """Any object of its class."""
        self._operand(Kind.OTHER, given)

    def require(self, size: str, low: int = 0, high: int = LARGEST) -> None:
        if not (isinstance(known := self._folded(size), int) and low <= known <= high):
            self._bounds.append((size, low, high))

    def finish(self, parameters: Sequence[Dimension] = ()) -> None:
        """Work the steps out, now that every name is bound. The kernel gets the `parameters`."""
        for step, size in self._equations:
            self._narrow(self._step(Opcode.SUB, step, self._value(size)), 0, 0)
        for size, low, high in self._bounds:
            self._narrow(self._value(size), low, high)
        for operand, shape in self._allocated:
            operand.shape = self._in_a_row(shape)
        self._in_a_row(parameters)
        signature, operands, steps = self.signature, self._operands, self._steps
        signature.operands = (ArgumentSpec * len(operands))(*operands)
        signature.steps = (SizeStep * len(steps))(*steps)
        signature.operand_count, signature.step_count = len(operands), len(steps)
        signature.parameter_count = len(parameters)
        self.is_simple &= len(operands) <= MOST_OPERANDS and len(steps) <= MOST_STEPS
        self.is_simple &= len(parameters) <= MOST_PARAMETERS

    @property
    def text(self) -> bytes:
        """Equal for equal sets of calls."""
        signature = self.signature
        counts = b"%d %d %d" % (signature.key, signature.arguments, signature.out_style)
        return b"".join([counts, *map(bytes, self._operands), *map(bytes, self._steps)])

    def _operand(self, kind: Kind, given: object, dtype: Any = None, **fields: int) -> ArgumentSpec:
        self._operands.append(operand := ArgumentSpec(kind=kind, type=id(type(given)), **fields))
        if dtype is not None:
            dtype = np.dtype(dtype.type)  # the one object, which an unpickled array's is not
            operand.dtype, operand.itemsize = cast(id(dtype), POINTER(Dtype)), dtype.itemsize
        self.kept += [type(given), dtype]
        return operand

    def _number(self, given: object, kind: Kind) -> None:
        self.is_simple &= type(given) in NUMBER_TYPES  # another's conversion might run Python
        self._operand(kind, given)

    def _equate(self, step: int, size: Dimension) -> None:
        if isinstance(size := self._folded(size), int):
            self._narrow(step, size, size)
        elif self._is_unbound(size):
            self._names[size] = step
        else:
            self._equations.append((step, size))

    def _narrow(self, step: int, low: int, high: int) -> None:
        known = self._steps[step]
        known.low, known.high = max(known.low, min(low, LARGEST)), min(known.high, high, LARGEST)

    def _value(self, size: Dimension | ast.expr) -> int:
        """The number of the step that computes it."""
        match size:
            case int(value) | ast.Constant(int(value)):
                self.is_simple &= abs(value) <= LARGEST
                return self._step(Opcode.CONSTANT, value)
            case str(text):
                return self._value(parsed(text))
            case ast.UnaryOp(_, operand):
                return self._step(Opcode.SUB, self._value(0), self._value(operand))
            case ast.BinOp(left, op, right):
                return self._step(_OPS[type(op)], self._value(left), self._value(right))
            case ast.Call(ast.Name(name), [left, right]):
                return self._step(Opcode[name.upper()], self._value(left), self._value(right))
        name = ast.unparse(size)
        return self._value(self._exact[name]) if name in self._exact else self._names[name]

    def _folded(self, size: Dimension) -> Dimension:
        if isinstance(size, str) and "." not in size and self._exact.keys() >= {*names_in(size)}:
            return evaluate(size, self._exact)
        return size

    def _is_unbound(self, size: Dimension) -> bool:
        """A free stride's name has a dot in it."""
        return str(size).replace(".", "_").isidentifier() and size not in self._names

    def _step(self, op: Opcode, a: int, b: int = 0) -> int:
        if (op, a, b) not in self._known:
            self._known[op, a, b] = len(self._steps)
            self._steps.append(SizeStep(op, a, b, -LARGEST, LARGEST))
        return self._known[op, a, b]

    def _in_a_row(self, sizes: Iterable[Dimension]) -> int:
        """Add one step after another with these values. Returns the number of the first."""
        copies = [
            (Opcode.CONSTANT, size) if isinstance(size, int) else (Opcode.MAX, self._value(size))
            for size in map(self._folded, sizes)
        ]
        self._steps += [SizeStep(op, a, a, -LARGEST, LARGEST) for op, a in copies]
        return len(self._steps) - len(copies)

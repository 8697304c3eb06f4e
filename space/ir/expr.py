"""Typed expressions. A type is the name of a NumPy dtype, and no conversion is implicit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import copysign
from operator import is_
from typing import Literal

from space.ir.index import Index, Indirect
from space.ir.types import is_float, limits

# The functions that are within 4 ulp, each with roughly how many instructions it takes.
MATH = {
    **{"exp": 12, "exp2": 12, "expm1": 20, "log": 20, "log2": 20, "log10": 22, "log1p": 28},
    **{"sin": 30, "cos": 30, "tan": 30, "asin": 24, "acos": 24, "atan": 28},
    **{"sinh": 26, "cosh": 22, "tanh": 16, "erf": 24, "erfc": 60, "pow": 60, "atan2": 40},
}
BINARY_MATH = ("pow", "atan2")


@dataclass(frozen=True, slots=True)
class Const:
    value: int | float  # a Python number that `type` holds exactly
    type: str
    # Python has 0.0 == -0.0, and expressions that compare equal are computed only once.
    is_negative_zero: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_negative_zero", not self.value and copysign(1, self.value) < 0)


@dataclass(frozen=True, slots=True)
class IndexValue:
    """An index used as a number."""

    index: Index
    type: str = "int64"


@dataclass(frozen=True, slots=True)
class Load:
    """An element. Outside the tensor, `border` gives a constant or the nearest element."""

    tensor: str
    indices: tuple[Index, ...]
    type: str
    border: Const | Literal["edge"] | None = None

    @property
    def indirect(self) -> list[Indirect]:
        """Its indices that come from data."""
        return [atom for index in self.indices if (atom := index.indirect)]


@dataclass(frozen=True, slots=True)
class Op:
    """An operation, with NumPy's meaning. Operands have the result's type, except as noted.

    add sub mul neg abs min max floordiv mod pow   numbers; min and max take bool too
    div sqrt floor ceil trunc rint, and MATH       floats; so is copysign
    and or xor not                                 integers and bool
    shl shr                                        integers
    lt le eq ne                                    two operands of one type, giving bool
    select                                         a bool and two values, both evaluated
    cast                                           any type to any other
    bitcast                                        the same bits, as another type of their size
    round                                          its operand, which fuses with no add
    gather                                         a load, then the value of each `Indirect` in it

    Of these, only select, cast, bitcast and gather take or give a half float.

    Lowering adds `across_add` and the like, the horizontal reduction of an expression over so many
    neighbours, along the last index, of the elements that it loads.

    Passes add `narrow` (a cast that is known to lose nothing), `fma`, `div_fma`, `dot_*`,
    and `ordered_min` and `ordered_max`, whose operands are never NaN. `misalignment` is a load's
    address in elements, modulo a power of two. On a GPU, `shuffle` is its
    first operand in the thread whose number differs in the bit that the second gives.
    """

    name: str
    args: tuple[Expr, ...]
    type: str


@dataclass(frozen=True, slots=True)
class Where:
    """`then` where every condition is >= 0. The branch that is not taken reads no memory."""

    conditions: tuple[Index, ...]
    then: Expr
    otherwise: Expr

    @property
    def type(self) -> str:
        return self.then.type


Expr = Const | IndexValue | Load | Op | Where


def is_small_odd(number: float) -> bool:
    """Whether it is one of 3, 5, 7, ..., by which floats can be divided exactly with multiplies."""
    return 1 < number < 1 << 18 and number % 2 == 1


def identity(op: str, type: str) -> Const:
    """The value that a reduction by `add`, `mul`, `min` or `max` starts from."""
    least, greatest = limits(type)
    value = {"add": 0, "mul": 1, "min": greatest, "max": least}[op]
    return Const(float(value) if is_float(type) else value, type)


def cast(value: Expr, type: str) -> Expr:
    return value if value.type == type else Op("cast", (value,), type)


def children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Where):
        return expr.then, expr.otherwise
    return expr.args if isinstance(expr, Op) else ()


def gathered(gather: Op) -> tuple[Load, dict[int, Expr]]:
    """A gather's load, and the index for each dimension that takes one from data."""
    load, *indices = gather.args
    assert isinstance(load, Load), "no step replaces it"
    atoms = enumerate(index.indirect for index in load.indices)
    return load, {dim: indices[atom.number] for dim, atom in atoms if atom}


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, from left to right, parents first."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Op):
            pending += reversed(node.args)
        elif isinstance(node, Where):
            pending += (node.otherwise, node.then)


def loads(expr: Expr) -> list[Load]:
    return [node for node in walk(expr) if isinstance(node, Load)]


def indices_in(expr: Expr) -> list[Index]:
    """Those that it reads at, tests, or uses as numbers."""
    found: list[Index] = []
    for node in walk(expr):
        match node:
            case Load(_, indices) | Where(indices):
                found += indices
            case IndexValue(index):
                found.append(index)
    return found


def variables(expr: Expr) -> set[str]:
    """The loop variables on which an expression depends."""
    return set[str]().union(*[index.variables() for index in indices_in(expr)])


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every node, children first."""
    if isinstance(expr, Op):
        args = tuple([rewrite(arg, rule) for arg in expr.args])
        expr = expr if all(map(is_, args, expr.args)) else Op(expr.name, args, expr.type)
    elif isinstance(expr, Where):
        expr = Where(expr.conditions, rewrite(expr.then, rule), rewrite(expr.otherwise, rule))
    return rule(expr)


def map_loads(expr: Expr, change: Callable[[Load], Expr]) -> Expr:
    return rewrite(expr, lambda node: change(node) if isinstance(node, Load) else node)


def redirect(expr: Expr, tensors: Mapping[str, str]) -> Expr:
    """Read other tensors in place of these, at the same indices."""

    def change(load: Load) -> Load:
        return replace(load, tensor=tensors[load.tensor]) if load.tensor in tensors else load

    return map_loads(expr, change)


def map_indices(expr: Expr, change: Callable[[Index], Index]) -> Expr:
    def rule(node: Expr) -> Expr:
        match node:
            case Load(tensor, indices, type, border):
                return Load(tensor, tuple(map(change, indices)), type, border)
            case IndexValue(index, type):
                return IndexValue(change(index), type)
            case Where(conditions, then, otherwise):
                return Where(tuple(map(change, conditions)), then, otherwise)
        return node

    return rewrite(expr, rule)


def substitute(expr: Expr, values: Mapping[str, Index]) -> Expr:
    return map_indices(expr, lambda index: index.substitute(values))

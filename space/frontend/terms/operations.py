"""The table of operators, and terms that are built from a template such as "a if c else b"."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from space.frontend.formula.expressions import CONSTANTS
from space.frontend.terms.nodes import Op, Term
from space.frontend.terms.promotion import number
from space.ir.types import PARTS, TYPES, promote


@dataclass(frozen=True)
class Notation:
    form: str  # in a formula
    syntax: type[ast.AST] | None = None
    function: Callable[..., Any] | None = None  # what Python calls for that syntax
    ufunc: np.ufunc | None = None


OPERATORS = {
    "add": Notation("{} + {}", ast.Add, operator.add, np.add),
    "sub": Notation("{} - {}", ast.Sub, operator.sub, np.subtract),
    "mul": Notation("{} * {}", ast.Mult, operator.mul, np.multiply),
    "div": Notation("{} / {}", ast.Div, operator.truediv, np.divide),
    "floordiv": Notation("{} // {}", ast.FloorDiv, operator.floordiv, np.floor_divide),
    "mod": Notation("{} % {}", ast.Mod, operator.mod, np.remainder),
    "pow": Notation("{} ** {}", ast.Pow, operator.pow, np.power),
    "neg": Notation("-{}", ast.USub, operator.neg, np.negative),
    "shl": Notation("{} << {}", ast.LShift, operator.lshift, np.left_shift),
    "shr": Notation("{} >> {}", ast.RShift, operator.rshift, np.right_shift),
    "bitand": Notation("{} & {}", ast.BitAnd, operator.and_, np.bitwise_and),
    "bitor": Notation("{} | {}", ast.BitOr, operator.or_, np.bitwise_or),
    "xor": Notation("{} ^ {}", ast.BitXor, operator.xor, np.bitwise_xor),
    "invert": Notation("~{}", ast.Invert, operator.invert, np.invert),
    "lt": Notation("{} < {}", ast.Lt, operator.lt, np.less),
    "le": Notation("{} <= {}", ast.LtE, operator.le, np.less_equal),
    "gt": Notation("{} > {}", ast.Gt, operator.gt, np.greater),
    "ge": Notation("{} >= {}", ast.GtE, operator.ge, np.greater_equal),
    "eq": Notation("{} == {}", ast.Eq, operator.eq, np.equal),
    "ne": Notation("{} != {}", ast.NotEq, operator.ne, np.not_equal),
    "min": Notation("min({}, {})", ufunc=np.minimum),
    "max": Notation("max({}, {})", ufunc=np.maximum),
    "and": Notation("{} and {}", ast.And),
    "or": Notation("{} or {}", ast.Or),
    "not": Notation("not {}", ast.Not),
    "select": Notation("{1} if {0} else {2}"),
    "le_le": Notation("{} <= {} <= {}"),
    "le_lt": Notation("{} <= {} < {}"),
    **{name: Notation(name) for name in CONSTANTS},
    "boxed": Notation("float64({})"),  # a float32 that a helper of Numba's has returned to Python
}
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
BY_SYNTAX = {each.syntax: name for name, each in OPERATORS.items() if each.syntax}

_SAME_NAME = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh"
_EXACT = "abs sign floor ceil trunc isnan isinf isfinite"
# NumPy's ufuncs that are one operator or one function of a formula.
UFUNCS: dict[Any, str] = {
    **{each.ufunc: name for name, each in OPERATORS.items() if each.ufunc},
    **{getattr(np, name): name for name in f"{_SAME_NAME} {_EXACT}".split()},
    np.arctan2: "atan2",
    np.fabs: "abs",
    np.rint: "round",
}
_TESTS = (*COMPARISONS, "le_le", "le_lt", "and", "or", "not", "isnan", "isinf", "isfinite")


def operation(name: str, *args: Term) -> Op:
    """An `Op` on operands that are already converted, so that its type follows from theirs."""
    values = args[1:] if name == "select" else args
    if name in TYPES or name in PARTS:
        return Op(name, args, name)
    type = "bool" if name in _TESTS else promote(*[(arg.type, arg.weak) for arg in values])
    return Op(name, args, type, all(arg.weak for arg in values))


def build(template: str, **operands: Term | float) -> Term:
    """The template, an expression in a formula's syntax, with the operands for its names."""
    terms = {name: x if isinstance(x, Term) else number(x) for name, x in operands.items()}
    return _term(_parsed(template), terms)


@cache
def _parsed(template: str) -> ast.expr:
    return ast.parse(template, mode="eval").body


def _term(node: ast.expr, operands: Mapping[str, Term]) -> Term:
    def apply(name: str, *nodes: ast.expr) -> Term:
        return operation(name, *[_term(each, operands) for each in nodes])

    match node:
        case ast.Name(name) if name in CONSTANTS:
            return Op(name, (), "float64", weak=True)
        case ast.Name(name):
            return operands[name]
        case ast.Constant(value):
            return number(value)
        case ast.BinOp(left, op, right) | ast.BoolOp(op, [left, right]):
            return apply(BY_SYNTAX[type(op)], left, right)
        case ast.UnaryOp(op, operand):
            return apply(BY_SYNTAX[type(op)], operand)
        case ast.Compare(first, ops, rest):
            return apply("_".join(BY_SYNTAX[type(op)] for op in ops), first, *rest)
        case ast.IfExp(test, then, otherwise):
            return apply("select", test, then, otherwise)
        case ast.Call(ast.Name(name), args):
            return apply(name, *args)
    raise ValueError(f"{ast.unparse(node)} is not a term")

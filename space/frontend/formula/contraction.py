"""Products that must be rounded, and so may not be contracted with an add into one instruction."""

from dataclasses import replace

from space.ir.expr import Expr, IndexValue, Load, Op, Where, rewrite, walk
from space.ir.program import Program
from space.ir.types import is_float


def round_products(program: Program) -> Program:
    """Round both sides of a difference of products, and a product of scalars.

    Contracted, `a * a - b * b` and `a * s - max(a * s)` miss the 0 that Python gets, and their
    square roots are NaN. Arithmetic on scalars alone is done once, so contracting gains nothing.
    """
    products: set[str] = set()  # the tensors that hold one

    def is_product(expr: Expr) -> bool:
        match expr:
            case Op("neg" | "cast" | "round" | "abs" | "min" | "max" | "select", args):
                return any(map(is_product, args))
            case Op("gather", (load, *_)):
                return is_product(load)
            case Where(_, then, otherwise):
                return is_product(then) or is_product(otherwise)
            case Load(tensor):
                return tensor in products
        return _is_op(expr, "mul")

    def rule(expr: Expr) -> Expr:
        if not (isinstance(expr, Op) and expr.name in ("add", "sub") and is_float(expr.type)):
            return expr
        subtracts = expr.name == "sub" or any(map(_is_negated, expr.args))
        cancels = subtracts and all(map(is_product, expr.args))
        args = [
            Op("round", (arg,), arg.type)
            if _is_op(arg, "mul") and (cancels or _is_scalar(arg))
            else arg
            for arg in expr.args
        ]
        return replace(expr, args=tuple(args))

    for stage in program.stages:  # first, since a step of the time loop reads the one before
        if stage.reduction in (None, "min", "max") and is_product(stage.body):
            products.add(stage.tensor)
    stages = [replace(stage, body=rewrite(stage.body, rule)) for stage in program.stages]
    return replace(program, stages=tuple(stages))


def _is_op(expr: Expr, name: str) -> bool:
    return isinstance(expr, Op) and expr.name == name


def _is_negated(expr: Expr) -> bool:
    """`-(a * b)` or `-a * b`."""
    factors = expr.args if isinstance(expr, Op) and expr.name == "mul" else (expr,)
    return any(_is_op(factor, "neg") for factor in factors)


def _is_scalar(expr: Expr) -> bool:
    return not any(
        isinstance(node, IndexValue) or (isinstance(node, Load) and node.indices)
        for node in walk(expr)
    )

"""What `pad` and `edge` mean, in terms of plain reads."""

from collections.abc import Callable, Mapping, Sequence

from space.ir.expr import Const, Expr, Load, Where, map_loads
from space.ir.index import Index, constant, maximum, minimum
from space.ir.program import Tensor


def in_bounds(indices: Sequence[Index], dims: Sequence[Index]) -> tuple[Index, ...]:
    """The conditions under which an element lies inside a shape."""
    return tuple([side for i, n in zip(indices, dims, strict=True) for side in (i, n - 1 - i)])


def bordered(
    load: Load, dims: tuple[Index, ...], element: Callable[[tuple[Index, ...]], Expr]
) -> Expr:
    """The value of `load`, given the `element` at any indices inside the shape."""
    match load.border:
        case Const() as value:
            return Where(in_bounds(load.indices, dims), element(load.indices), value)
        case "edge":
            pairs = zip(load.indices, dims, strict=True)
            nearest = [minimum(maximum(i, constant(0)), size - 1) for i, size in pairs]
            return element(tuple(nearest))
    return element(load.indices)


def expand_borders(body: Expr, tensors: Mapping[str, Tensor]) -> Expr:
    def expanded(load: Load) -> Expr:
        dims = tensors[load.tensor].dims
        return bordered(load, dims, lambda indices: Load(load.tensor, indices, load.type))

    return map_loads(body, lambda load: expanded(load) if load.border else load)

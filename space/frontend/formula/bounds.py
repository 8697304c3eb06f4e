"""Bounds checking: which elements an expression reads, and whether they lie in the tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from space.analysis.ranges import Interval, Ranges
from space.frontend.formula.syntax import SizeError
from space.frontend.formula.unsized import spelling
from space.ir.expr import Expr, Load, Op, Where
from space.ir.index import Index, variable

Box = tuple[Interval, ...]
MAX_CASES = 64  # of the ways in which nested tests can fail; beyond it, less is assumed


def reads(expr: Expr, ranges: Ranges) -> Iterator[tuple[Load, Box]]:
    """Each read that can happen, and a box around the elements that it takes."""
    pending = [(expr, [ranges])]
    while pending:
        node, cases = pending.pop()
        match node:
            case Load(_, indices):
                for case in cases:
                    box = tuple(map(case.bounds, indices))
                    if not is_empty(box):
                        yield node, box
            case Op(_, args):
                pending += [(arg, cases) for arg in reversed(args)]
            case Where(conditions, then, otherwise):
                failing = [found for c in conditions for found in _assume(cases, [-c - 1])]
                pending.append((otherwise, failing if len(failing) <= MAX_CASES else cases))
                pending.append((then, _assume(cases, conditions)))


def prune(expr: Expr, ranges: Ranges) -> Expr:
    """Drop the tests whose outcome is known, and with them the branches that are never taken."""
    match expr:
        case Op(name, args, type):
            return Op(name, tuple([prune(arg, ranges) for arg in args]), type)
        case Where(conditions, then, otherwise):
            if not (inside := _assume([ranges], conditions)):
                return prune(otherwise, ranges)
            open_ = tuple(c for c in dict.fromkeys(conditions) if not ranges.decide(c))
            if not open_:
                return prune(then, ranges)
            outside = ranges.assume([-open_[0] - 1]) if len(open_) == 1 else ranges
            return Where(open_, prune(then, inside[0]), prune(otherwise, outside))
    return expr


def drop_idle_border(load: Load, shape: tuple[int, ...], ranges: Ranges) -> Load:
    inside = _is_inside(tuple(map(ranges.bounds, load.indices)), shape)
    return replace(load, border=None) if inside else load


def check_read(name: str, load: Load, box: Box, shape: tuple[int, ...]) -> None:
    """`name` is what the formula calls the tensor."""
    if load.border == "edge" and 0 in shape:
        raise SizeError(f"{name} is empty, so it has no edge. Use pad({name}, 0), or larger sizes.")
    if load.border or _is_inside(box, shape):
        return
    spelled = {v: variable(spelling(v)) for index in load.indices for v in index.variables()}
    indices = ", ".join(str(index.substitute(spelled)) for index in load.indices)
    needed = ", ".join(f"{low}..{high}" for low, high in box)
    held = ", ".join(f"0..{extent - 1}" if extent else "nothing" for extent in shape)
    negative = " A negative index does not count from the end." if min(box)[0] < 0 else ""
    raise SizeError(
        f"{name}[{indices}] can fall outside {name}: it needs {name}[{needed}], and {name} has "
        f"shape {shape}, which is {name}[{held}].{negative}\n"
        f"Change the shapes, or read pad({name}, 0)[{indices}] or edge({name})[{indices}]."
    )


def is_empty(box: Box) -> bool:
    return any(low > high for low, high in box)


def hull(first: Box | None, second: Box) -> Box:
    if first is None:
        return second
    return tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(first, second, strict=True))


def _is_inside(box: Box, shape: tuple[int, ...]) -> bool:
    return all(low >= 0 and high < extent for (low, high), extent in zip(box, shape, strict=True))


def _assume(cases: list[Ranges], conditions: Sequence[Index]) -> list[Ranges]:
    """The cases in which the conditions can hold, each narrowed by them."""
    for condition in conditions:
        cases = [case.assume([condition]) for case in cases if case.decide(condition) is not False]
    return cases

"""Bounds checking: which elements an expression reads, and whether they lie in the tensor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from space.analysis.domain import Domain, Span, greatest, least
from space.frontend.formula.requirements import Requirements
from space.frontend.formula.syntax import SizeError
from space.frontend.formula.unsized import spelling
from space.ir.borders import in_bounds
from space.ir.expr import Expr, Load, Op, Where
from space.ir.index import Index, variable

Box = tuple[Span, ...]
MAX_CASES = 64  # of the ways in which nested tests can fail; beyond it, less is assumed


def reads(expr: Expr, domain: Domain) -> Iterator[tuple[Load, Box, Domain]]:
    """Each read that can happen, a box around the elements that it takes, and where it happens."""
    pending = [(expr, [domain])]
    while pending:
        node, cases = pending.pop()
        match node:
            case Load(_, indices):
                for case in cases:
                    box = tuple(map(case.span, indices))
                    if not is_empty(box):
                        yield node, box, case
            case Op(_, args):
                pending += [(arg, cases) for arg in reversed(args)]
            case Where(conditions, then, otherwise):
                failing = [found for c in conditions for found in _assume(cases, [-c - 1])]
                pending.append((otherwise, failing if len(failing) <= MAX_CASES else cases))
                pending.append((then, _assume(cases, conditions)))


def prune(expr: Expr, domain: Domain) -> Expr:
    """Drop the tests whose outcome is known, and with them the branches that are never taken."""
    match expr:
        case Op(name, args, type):
            return Op(name, tuple([prune(arg, domain) for arg in args]), type)
        case Where(conditions, then, otherwise):
            if not (inside := _assume([domain], conditions)):
                return prune(otherwise, domain)
            open_ = tuple(c for c in dict.fromkeys(conditions) if not domain.proves(c))
            if not open_:
                return prune(then, domain)
            outside = domain.assume([-open_[0] - 1]) if len(open_) == 1 else domain
            return Where(open_, prune(then, inside[0]), prune(otherwise, outside))
    return expr


def drop_idle_border(load: Load, dims: tuple[Index, ...], domain: Domain) -> Load:
    is_idle = all(map(domain.proves, in_bounds(load.indices, dims)))
    return replace(load, border=None) if is_idle else load


def check_read(
    name: str, load: Load, dims: tuple[Index, ...], where: Domain, required: Requirements
) -> None:
    """`name` is what the formula calls the tensor."""
    if load.border == "edge" and not all(required.hold(dim - 1) for dim in dims):
        raise SizeError(f"{name} is empty, so it has no edge. Use pad({name}, 0), or larger sizes.")
    if load.border or all(required.hold(side, where) for side in in_bounds(load.indices, dims)):
        return
    spans = list(map(where.span, load.indices))
    if any(index.terms for index in (*dims, *[end for span in spans for end in span])):
        raise SizeError(f"A read of {name} cannot be shown to stay inside it at other sizes.")
    box, shape = [(low.const, high.const) for low, high in spans], tuple(dim.const for dim in dims)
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


@lru_cache(1024)
def is_empty(box: Box) -> bool:
    """Whether it is so at every size."""
    return any(Domain().proves(low - high - 1) for low, high in box)


def hull(first: Box | None, second: Box) -> Box:
    if first is None:
        return second
    pairs = zip(first, second, strict=True)
    return tuple((least([a[0], b[0]]), greatest([a[1], b[1]])) for a, b in pairs)


def _assume(cases: list[Domain], conditions: Sequence[Index]) -> list[Domain]:
    """The cases in which the conditions can hold, each narrowed by them."""
    for condition in conditions:
        cases = [case.assume([condition]) for case in cases if not case.proves(-condition - 1)]
    return cases

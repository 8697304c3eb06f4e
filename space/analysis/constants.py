"""Which tensors depend on constants alone, and so have the same value in every call."""

from collections.abc import Collection, Iterable

from space.ir.expr import indices_in
from space.ir.index import Index
from space.ir.program import Program, Stage


def constant_sources(
    program: Program, stages: Iterable[Stage], excluded: Collection[str] = ()
) -> dict[str, frozenset[str]]:
    """For each such tensor, the constant inputs that it is made from. A mask may need none.

    `stages` are the program's, or what a schedule has made of them.
    """
    sources = {name: frozenset([name]) for name in program.constants}
    for stage in stages if sources else ():
        is_own = stage.tensor not in program.whole and stage.tensor not in excluded
        if is_own and stage.reads.keys() <= sources.keys() and _is_fixed(stage):
            sources[stage.tensor] = frozenset().union(*[sources[name] for name in stage.reads])
    return sources


def is_static(index: Index) -> bool:
    """Whether it is the same in every call. An index from data also has to wait for its check."""
    return not (index.sizes() or index.indirect)


def _is_fixed(stage: Stage) -> bool:
    indices = [axis.stop for axis in stage.axes + stage.reduced] + indices_in(stage.body)
    return not (stage.time or stage.version_of) and all(map(is_static, indices))

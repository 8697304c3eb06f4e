"""The variants that a kernel holds, and the choice of one for a call's sizes."""

from collections.abc import Hashable, Mapping
from functools import lru_cache

from autotune.runtime.arguments import Strides
from autotune.runtime.entry.table import Table
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.planner import Planner
from autotune.runtime.settings import Dynamic
from autotune.runtime.variant import Variant, compiling
from autotune.runtime.warn import warn_once
from space.ir.program import Program, Workload

Sizes = Mapping[str, int]

MOST_VARIANTS = 256  # kept loaded for each kernel; the others come back from the code cache


class Variants:
    def __init__(self, source: KernelFile, dynamic: Dynamic, table: Table) -> None:
        self._source, self._dynamic, self._table = source, dynamic, table
        self._made: dict[Hashable, Variant] = {}
        self._program = lru_cache(16)(self._make_program)

    def all(self) -> list[Variant]:
        with compiling:
            return list(self._made.values())

    def clear(self) -> None:
        with compiling:
            self._made.clear()
            self._table.clear()

    def check(self, sizes: Sizes) -> None:
        """Raise the error that the formula has at these sizes, if any."""
        self._program(*sizes.values())

    def workload(self, sizes: Sizes, strides: tuple[Strides, ...], threads: int) -> Workload:
        program = self._program(*sizes.values())
        return Workload(program, sizes, dict(zip(program.arguments, strides, strict=True)), threads)

    def get(
        self, sizes: Sizes, strides: tuple[Strides, ...], planner: Planner, is_call: bool
    ) -> tuple[Variant, bool]:
        """The variant for these arguments, and whether it is new."""
        key = *sizes.values(), strides
        if variant := self._made.get(key):
            return variant, False
        with compiling:
            if variant := self._made.get(key):
                return variant, False
            variant = planner.variant(self.workload(sizes, strides, planner.threads))
            self._keep(key, variant)
            return variant, True

    def _make_program(self, *sizes: int) -> Program:
        definition = self._source.definition
        return definition.program(dict(zip(definition.size_names, sizes, strict=True)))

    def _keep(self, key: Hashable, variant: Variant) -> None:
        self._made[key] = variant
        if len(self._made) > MOST_VARIANTS:
            self._table.remove(self._made.pop(next(iter(self._made))))
            warn_once(
                f"{self._source.name} has needed over {MOST_VARIANTS} variants, for different "
                "shapes or strides, and each new one costs a compile. Its explain() says which "
                "sizes stay exact. Pad the arrays to a few values of those."
            )

"""The variants that a kernel holds, and the choice of one for a call's sizes.

The first call's sizes are compiled exactly. A size that later calls change is read at run time
from then on, by one variant for each size class and pattern of strides.
"""

from collections.abc import Collection, Hashable
from contextlib import suppress
from functools import lru_cache
from math import prod

from autotune.runtime.arguments import Call
from autotune.runtime.entry.structs import CONSTANT_MARK
from autotune.runtime.entry.table import Table
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.outlines import program_of
from autotune.runtime.planner import Planner
from autotune.runtime.settings import Dynamic, is_dynamic
from autotune.runtime.size_classes import (
    TOPS,
    Box,
    Sizes,
    class_of,
    contains,
    joined_classes,
    narrowed,
    point,
    ranges_in,
)
from autotune.runtime.variant import Variant, compiling
from autotune.runtime.warn import warn_once
from autotune.system.collector import collector_paused
from space.errors import InputError
from space.frontend.formula.assumptions import Assumptions
from space.frontend.formula.declarations import names_in
from space.ir.program import Program, Workload
from space.ir.strides import stride_pattern
from space.reference.pairs import as_pairs

MOST_VARIANTS = 256  # kept loaded for each kernel; the others come back from the code cache
FEW_OPERATIONS = 4  # for each element read; a call with no more waits for memory


class Variants:
    def __init__(
        self,
        source: KernelFile,
        assumptions: Assumptions,
        dynamic: Dynamic,
        table: Table,
        given: Collection[str] = (),
    ) -> None:
        """`given` are the inputs that come as constants, whether or not `source` has them so."""
        self.definition, self._given = source.definition, given
        self._source, self._assumptions, self._dynamic = source, assumptions, dynamic
        self._table, names = table, source.definition.size_names
        shown = {size for each in source.definition.inputs for size in each.dimensions}
        inputs, constants = source.definition.inputs, source.definition.constants
        exact = {size for each in inputs if each.name in constants for size in each.size_names}
        self._extents = [name for name in names if name in shown - exact]
        self._counts = [size for _, size in assumptions.counts if size in {*names} - shown]
        # An integer that only a condition mentions is no size of the formula.
        self._facts = [each for each in assumptions.conditions if {*names_in(each)} <= {*names}]
        self._program = lru_cache(16)(self._make_program)
        self._first: Sizes | None = None
        self._varied: set[str] = set()
        self._made: dict[Variant, Hashable] = {}  # with its sizes and strides, or their patterns
        self._exact: dict[Hashable, Variant] = {}
        self._classes: dict[Hashable, Box] = {}  # each usual class, and what stands for it
        self._tuned: list[Box] | None = None  # what the log has records for, once that matters

    def all(self) -> list[Variant]:
        with compiling:
            return list(self._made)

    def clear(self) -> None:
        with compiling:
            self._made, self._exact, self._tuned = {}, {}, None
            self._table.clear()

    def check(self, sizes: Sizes) -> None:
        """Raise the error that the formula has at these sizes, if any."""
        self._program(*sizes.values())

    def workload(self, sizes: Sizes, call: Call, threads: int) -> Workload:
        program = self._program(*sizes.values())
        strides = dict(zip(program.arguments, call.strides, strict=True))
        return Workload(program, sizes, strides, threads)

    def get(
        self, sizes: Sizes, call: Call, planner: Planner, is_call: bool
    ) -> tuple[Variant, bool]:
        """The variant for these arguments, and whether it is new."""
        if is_call and self._first is None:
            self._first = sizes
        if variant := self._exact.get(key := (*sizes.values(), call.strides)):
            return variant, False
        with compiling, collector_paused():
            if variant := self._exact.get(key):
                return variant, False
            tensors = [call.program.tensors[name] for name in call.program.arguments]
            shapes = [as_pairs(array).shape for array in call.arrays.values()]
            patterns = tuple(map(stride_pattern, shapes, call.strides))
            box = self._box(sizes, planner) if all(t.bytes for t in tensors) else None
            for variant in [each for each, own in self._made.items() if own == patterns]:
                if box is None or (self._is_first(sizes) and variant.origin != "tuned"):
                    continue
                if variant.parameters(sizes, call) is not None:
                    return variant, False
                if not contains(variant.box, sizes):
                    box = narrowed(box, variant.box, sizes)
            exact = self.workload(sizes, call, planner.threads)
            variant = planner.variant(exact, box, self._facts)
            self._keep(variant, patterns if variant.workload.dynamic else key)
            return variant, True

    def reserve(self, variant: Variant, planner: Planner) -> None:
        """Keep the calls that get exact code from this variant's cases in the table."""
        if self._tuned is None:
            self._tuned = planner.tuned_sizes()
        boxes = [*[each.box for each in self._exact.values()], *self._tuned]
        if self._first and self._is_first(self._first) and variant.origin != "tuned":
            boxes.append(point(self._first))
        for box in boxes:
            sizes = {name: low for name, (low, _) in box.items()}
            if box == point(sizes) and variant.workload.admits(sizes):
                self._table.reserve(self.key(sizes))

    def key(self, sizes: Sizes) -> list[int]:
        """What the table hashes of a call."""
        key = []
        for each in self.definition.inputs:
            key += [*each.tensor(sizes).shape, *[CONSTANT_MARK] * (each.name in self._given)]
        return key + [sizes[size] for _, size in self._assumptions.counts if size in sizes]

    def declared_class(self, sizes: Sizes) -> Box:
        """The class of these sizes, if only those vary that the `dynamic` option names."""
        extents, counts = (
            [name for name in names if is_dynamic(self._dynamic, name, has_varied=False)]
            for names in (self._extents, self._counts)
        )
        return self._class_of(sizes, extents, counts)

    def _class_of(self, sizes: Sizes, extents: Collection[str], counts: Collection[str]) -> Box:
        """Classes are joined while the work stays within twice this call's.

        So a decoder, whose time goes into its weights, has one variant however its cache grows.
        """
        box = class_of(sizes, extents, counts)
        if (key := tuple(box.values())) not in self._classes:
            wide = {
                n: joined_classes(sizes[n], self._reach(sizes, n), n in extents)
                for n in ranges_in(box)
            }
            self._classes[key] = {name: wide.get(name) or ends for name, ends in box.items()}
        return self._classes[key]

    def _reach(self, sizes: Sizes, name: str) -> int:
        """Where a size would double the work, if that is mostly to read what it leaves alone."""
        users = [each for each in self.definition.inputs if name in each.size_names]
        if any(each.name in self._given for each in users):  # a constant has one shape
            return 0
        fixed = sum([prod(x.tensor(sizes).shape) for x in self.definition.inputs if x not in users])
        with suppress(InputError):
            if (work := self._program(*sizes.values()).operations) <= FEW_OPERATIONS * fixed:
                step = sizes[name] + TOPS[0]
                more = self._program(*{**sizes, name: sizes[name] + step}.values()).operations
                return sizes[name] + step * work // max(1, abs(more - work))
        return 0

    def _is_first(self, sizes: Sizes) -> bool:
        """Whether they are the first call's, and get exact code for that reason."""
        return self._dynamic is None and sizes == (self._first or sizes)

    def _box(self, sizes: Sizes, planner: Planner) -> Box | None:
        """The sizes that should share this call's code, unless a range is tuned for them.

        None if the code has to be exact.
        """
        first = self._first or sizes
        varied = {name for name, size in sizes.items() if size != first[name]}
        if self._dynamic is None and not varied <= self._varied:
            self._varied |= varied
            for variant in list(self._made):
                if variant.workload.dynamic and variant.origin != "tuned":
                    self._drop(variant)  # it would cut the new classes in pieces
        extents, counts = (
            [name for name in names if is_dynamic(self._dynamic, name, name in self._varied)]
            for names in (self._extents, self._counts)
        )
        is_known = any(each.workload.sizes == sizes for each in self._exact.values())
        if self._dynamic in (False, ()) or is_known:  # the table has one choice for each shape
            return None
        if self._is_first(sizes) and not any(each.workload.dynamic for each in self._made):
            return point(sizes)
        if self._tuned is None:
            self._tuned = planner.tuned_sizes()
        box = point(sizes) if self._is_first(sizes) else self._class_of(sizes, extents, counts)
        for tuned in self._tuned:
            if ranges_in(tuned):
                box = narrowed(box, tuned, sizes)
            elif contains(tuned, sizes):
                return None
        return box

    def _make_program(self, *sizes: int) -> Program:
        named = dict(zip(self.definition.size_names, sizes, strict=True))
        return program_of(self.definition, named)

    def _keep(self, variant: Variant, key: Hashable) -> None:
        self._made[variant] = key
        if not variant.workload.dynamic:
            self._exact[key] = variant
        if len(self._made) > MOST_VARIANTS:
            self._drop(next(iter(self._made)))
            warn_once(
                f"{self._source.name} has needed over {MOST_VARIANTS} variants, for different "
                "shapes or strides, and each new one costs a compile. Its explain() says which "
                "sizes stay exact. Pad the arrays to a few values of those."
            )

    def _drop(self, variant: Variant) -> None:
        self._exact.pop(self._made.pop(variant), None)
        self._table.remove(variant)

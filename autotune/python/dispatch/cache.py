"""The translations that a decorated function holds, and the choice of one for a call."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from autotune.python.dispatch.bounded import trim
from autotune.python.dispatch.entry import Entry
from autotune.python.dispatch.generalize import Generalizer
from autotune.python.dispatch.owner import Owner
from autotune.python.guards import (
    Arguments,
    Hidden,
    ItemPlace,
)
from autotune.python.signature import (
    Path,
    constant_signature,
    constants_of,
    is_constant,
    types_of,
    unfit_argument,
)
from autotune.python.translation import HasRun, TranslatedKernel, Translation
from autotune.runtime.entry.table import Table
from autotune.runtime.kernel_file import KernelFile
from autotune.runtime.settings import Dynamic
from autotune.runtime.variant import compiling
from autotune.runtime.variants import MOST_VARIANTS
from autotune.runtime.warn import warn_once
from autotune.system.boundary import boundary
from autotune.system.collector import collector_paused
from space.errors import InputError, suggest


class NoKernel(Exception):
    """The function is not one kernel for these arguments. Its argument is the reason."""


class TranslationGroup:
    """The translations for calls whose constants are the same."""

    def __init__(self, miss: Callable[..., Any]) -> None:
        self.table = Table(miss)
        self.entries: list[Entry] = []


class TranslationCache:
    """Those of one code object. Its tables pass the calls that they cannot take to `miss`."""

    def __init__(self, owner: Owner, miss: Callable[..., Any]) -> None:
        self._owner, self._miss, self._generalizer = owner, miss, Generalizer(owner)
        self._groups: dict[Hashable, TranslationGroup] = {}
        self._kernels: dict[Hashable, TranslatedKernel] = {}
        self._varying_items: list[tuple[Path, ...]] = [()]  # as the groups have them
        # For calls with no keyword and no constant. `NoKernel` owns its cases for refused ones.
        self.direct: Table | None = None

    @property
    def is_empty(self) -> bool:
        return not self._groups

    @property
    def group_count(self) -> int:
        return len(self._groups)

    def refusal_key(self, arguments: Arguments) -> Hashable:
        """Their types, and their shapes and values too if others of those types make a kernel."""
        types, groups = types_of(arguments), list(self._groups.values())
        if all(entry.types != types for group in groups for entry in group.entries):
            return types
        return types, *[getattr(x, "shape", None) or constant_signature(x) for x in arguments]

    def groups_of(self, arguments: Arguments, most: int | None = None) -> list[TranslationGroup]:
        """Those that may serve the call. The first has the fewest numbers that vary."""
        groups = []
        for paths in self._varying_items:
            try:
                group = self._groups.get((paths, constants_of(arguments, paths)))
            except (LookupError, TypeError):  # it has no such item, or cannot be hashed
                continue
            groups += [group] if group else []
            if len(groups) == most:
                break
        return groups

    def entry_for(self, arguments: Arguments) -> tuple[Entry, Arguments]:
        """An entry that serves the call, and the arguments with the hidden ones."""
        with boundary, compiling, collector_paused():
            if error := self.unfit(arguments):
                raise NoKernel(error) if self._owner.refusals else error
            types, groups = types_of(arguments), self.groups_of(arguments)
            alike = [(g, entry) for g in groups for entry in g.entries if entry.types == types]
            stale, varied = None, set[int]()
            for group, entry in alike:
                varied |= {*entry.translation.counts, *entry.differences(arguments)}
                if entry.differences(arguments):
                    continue
                if (values := entry.check(arguments)) is None:
                    self._drop(group, stale := entry)
                elif entry.admits(values):
                    return entry, values
            last = stale or (alike[-1][1] if alike else None)
            changes, pinned = (last.changes, last.pinned) if last else (Counter(), set())
            if stale:
                changes = self._generalizer.count_changes(stale, arguments)
                if not stale.translation.guards.can_hide:
                    pinned |= {at for at in stale.translation.guards.places if changes[at] > 1}
            try:
                translation, hidden = self._generalizer.translate(
                    arguments, changes, pinned, varied
                )
            except self._owner.refusals as error:
                raise error if isinstance(error, HasRun) else NoKernel(error) from None
            values = (*arguments, *hidden.values())
            fixed = [self._owner.parameters.index(name) for name in translation.fixed]
            entry = Entry(
                translation,
                self._kernel(translation),
                translation.guards.compile(),
                types,
                {n: arguments[n] for n in fixed if not is_constant(arguments[n])},
                [value for value in arguments if is_constant(value)],
                changes,
                pinned,
            )
            self._add(entry, arguments, hidden)
            if self.direct:
                self.direct.remove(NoKernel)
            return entry, values

    def _add(self, entry: Entry, arguments: Arguments, hidden: Hidden) -> None:
        paths = tuple(place.path for place in hidden if isinstance(place, ItemPlace))
        self._varying_items = sorted({*self._varying_items, paths}, key=len)
        if (key := (paths, constants_of(arguments, paths))) not in self._groups:
            self._groups[key] = TranslationGroup(self._miss)
        group = self._groups[key]
        for old in list(group.entries):
            is_alike = old.kernel is entry.kernel and old.types == entry.types
            if is_alike and not old.differences(arguments):
                self._drop(group, old)  # its formula cannot be had at this call's sizes
        group.entries.append(entry)
        if is_full := len(group.entries) > MOST_VARIANTS:
            self._drop(group, group.entries[0])
        if trim(self._groups) or is_full:
            warn_once(
                f"{self._owner.name} has needed over {MOST_VARIANTS} translations, for different "
                "types, constants, or sizes whose values it depends on. "
                "Its explain() names those sizes."
            )

    def _drop(self, group: TranslationGroup, entry: Entry) -> None:
        group.entries.remove(entry)
        for table in filter(None, (group.table, self.direct)):
            table.remove(entry)

    def _kernel(self, translation: Translation) -> TranslatedKernel:
        """A translation that gives the same formula again needs no new code."""
        source = translation.source
        key = source.definition.identity, source.python, source.assumptions
        if key not in self._kernels:
            dynamic = self._dynamic_sizes(source)
            kernel = TranslatedKernel(source, self._owner.db, self._owner.threads, dynamic=dynamic)
            if self._owner.schedule is not None:
                kernel = kernel.with_schedule(self._owner.schedule)
            self._kernels[key] = kernel
            trim(self._kernels)
        return self._kernels[key]

    def _dynamic_sizes(self, source: KernelFile) -> Dynamic:
        """A parameter's name stands for its sizes."""
        if not isinstance(self._owner.dynamic, tuple):
            return self._owner.dynamic
        sizes = {name: [name] for name in source.definition.size_names}
        sizes |= {each.name: each.size_names for each in source.definition.inputs if each.rank}
        sizes |= {argument: [size] for argument, size in source.assumptions.counts}
        for name in {*self._owner.dynamic} - {*sizes, *self._owner.parameters}:
            warn_once(f"{self._owner.name} has no size {name} in this call. {suggest(name, sizes)}")
        wanted = {size for name in self._owner.dynamic for size in sizes.get(name, ())}
        return tuple(filter(wanted.__contains__, source.definition.size_names))

    def kernels(self) -> list[TranslatedKernel]:
        used = [entry.kernel for group in list(self._groups.values()) for entry in group.entries]
        return list(dict.fromkeys([*list(self._kernels.values()), *used]))

    def unfit(self, arguments: Arguments) -> InputError | None:
        """Why no translation can take such arguments."""
        if self._owner.is_variadic:
            return InputError(f"{self._owner.name} takes *args or **kwargs. Name each parameter.")
        for name, value in zip(self._owner.parameters, arguments, strict=True):
            if problem := unfit_argument(name, value):
                return InputError(f"{self._owner.name}: {problem}")
        return None

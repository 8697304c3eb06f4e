"""Decides which values a translation takes at run time, from those that earlier calls varied.

A captured value, or a number in a tuple, becomes a hidden argument. An integer becomes a size.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from autotune.python.dispatch.bounded import trim
from autotune.python.dispatch.entry import Entry
from autotune.python.dispatch.owner import Owner
from autotune.python.guards import (
    CHANGES_TO_HIDE,
    NOTHING_HIDDEN,
    Arguments,
    Hidden,
    ItemPlace,
    Place,
    can_be_hidden,
    same,
)
from autotune.python.signature import (
    Path,
    constants_of,
    is_value,
    item_at,
    numbers_in,
)
from autotune.python.translation import Translation
from autotune.runtime.settings import is_dynamic
from autotune.runtime.warn import warn_once

CHANGES_TO_WARN = 8


class Generalizer:
    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._tuples: dict[Hashable, tuple[Any, set[Path]]] = {}  # the first, and what varied

    def count_changes(self, stale: Entry, arguments: Arguments) -> Counter[Place | str]:
        guards = stale.translation.guards
        if guards.unseen:
            warn_once(
                f"{self._owner.name} depends on {guards.unseen}, whose changes cannot be seen, "
                "so it is translated again on every call. "
                "Read that outside, and pass the value in."
            )
            return Counter()
        changes = stale.changes + Counter(set(guards.broken(arguments)))
        for gone in [each for each in changes if isinstance(each, Place)]:
            if gone not in guards.places:
                del changes[gone]
        for subject, count in changes.most_common(1):
            if count == CHANGES_TO_WARN:
                name = subject.name if isinstance(subject, Place) else subject
                warn_once(
                    f"{self._owner.name} is translated again each time that {name} changes, "
                    f"which it has now done {count} times. "
                    "Pass the numbers and arrays that vary as arguments."
                )
        return changes

    def translate(
        self,
        arguments: Arguments,
        changes: Counter[Place | str],
        pinned: set[Place],
        varied: set[int],
    ) -> tuple[Translation, Hidden]:
        """With the values that vary as hidden arguments, where the code allows that."""
        named = dict(zip(self._owner.parameters, arguments, strict=True))
        varying = {place: place.read() for place in self._varied_items(arguments)}
        for place, count in changes.items():
            if isinstance(place, Place) and count >= CHANGES_TO_HIDE and place not in pinned:
                with suppress(Exception):  # the translation will say what is missing
                    # An equal argument may take an immutable owner's place.
                    if can_be_hidden(value := place.read()) and not is_value(place.owner):
                        varying[place] = value
        no_integers = {place: value for place, value in varying.items() if type(value) is not int}
        for hidden in (varying, no_integers):  # an integer may be an axis, or a power
            if hidden and pinned.isdisjoint(hidden):
                with suppress(Exception):
                    translation = self._most_general(named, hidden, varied)
                    if translation.fixed <= named.keys():
                        return translation, hidden
            constant = hidden.keys() - no_integers.keys() or hidden
            pinned.update(place for place in constant if not isinstance(place, ItemPlace))
        return self._most_general(named, NOTHING_HIDDEN, varied), NOTHING_HIDDEN

    def _most_general(
        self, named: Mapping[str, Any], hidden: Hidden, varied: set[int]
    ) -> Translation:
        """The integers that it would depend on become sizes, if they vary and the code allows."""
        translation = self._owner.translate(named, hidden)
        counts = [
            n
            for n, name in enumerate(named)
            if name in translation.fixed and is_dynamic(self._owner.dynamic, name, n in varied)
        ]
        if self._owner.dynamic is not False and not translation.fixed <= named.keys():
            counts += range(len(named), len(named) + len(hidden))
        values = [*named.values(), *hidden.values()]
        if counts := [n for n in counts if type(values[n]) in (int, np.int64)]:
            with suppress(Exception):
                general = self._owner.translate(named, hidden, counts)
                if general.fixed < translation.fixed:
                    return general
        return translation

    def _varied_items(self, arguments: Arguments) -> Iterator[Place]:
        """The numbers in tuples that an earlier call had other values for."""
        for position, value in enumerate(arguments if self._owner.dynamic is not False else ()):
            if paths := list(numbers_in(value, (position,))):
                key = position, constants_of([value], [(0, *path[1:]) for path in paths])
                first, varied = self._tuples.setdefault(key, (value, set()))
                trim(self._tuples)
                for path in paths:
                    if not same(item := item_at(arguments, path), item_at(first, path[1:])):
                        varied.add(path)
                    if path in varied and can_be_hidden(item):
                        yield ItemPlace.of(self._owner.parameters, arguments, path)

"""Sees a change to the containers among a traced function's arguments, even one that is undone.

The function gets a new container at each place in them. The caller may have put one container in
two places, or the function may reach it from outside too, and a change would show only in one.
"""

from collections.abc import Iterable
from typing import Any

from autotune.python.containers import Contents, shape_of


class Watch:
    def __init__(self) -> None:
        self.has_changed = False
        self._watched: list[Contents] = []
        self._forms: set[object] = set()
        self._met: set[int] = set()

    @property
    def is_active(self) -> bool:
        return bool(self._watched)

    def start(self, built: Iterable[Contents]) -> None:
        self._watched += built
        self._forms = {each.form for each in self._watched}

    def meet(self, outside: Iterable[Any]) -> None:
        """A container with the class and the keys of an argument may be that one, in some call."""
        for value in outside if self._forms else ():
            kind: Any = type(value)
            if shape_of(kind) and id(value) not in self._met:
                self._met.add(id(value))
                if (contents := Contents(value)).form in self._forms:
                    self._watched.append(contents)

    def look(self) -> None:
        self.has_changed = self.has_changed or any(each.has_changed() for each in self._watched)

"""A translation as a case of a dispatch table."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.python.guards import Arguments, Place
from autotune.python.signature import is_constant
from autotune.python.translation import TranslatedKernel, Translation, UnfitCall
from autotune.runtime.entry.pattern import Pattern
from autotune.runtime.entry.table import Table
from space.frontend.formula.declarations import names_in
from space.frontend.formula.syntax import SizeError
from space.ir.types import TYPES

Check = Callable[[Arguments], Arguments | None]


@dataclass(eq=False)
class Entry:
    """A translation, with what tells whether it serves a call that has its constants."""

    translation: Translation
    kernel: TranslatedKernel
    check: Check  # the compiled guards
    types: Hashable  # of the arguments
    fixed: dict[int, Any]  # the numbers that it depends on, by their positions
    kept: Arguments  # the objects whose ids are among the constants
    changes: Counter[Place | str] = field(default_factory=Counter)  # that made others stale
    pinned: set[Place] = field(default_factory=set)  # they vary, but have to be constants

    def differences(self, arguments: Arguments) -> set[int]:
        """The positions of the numbers that are not those that it depends on."""
        return {n for n, value in self.fixed.items() if repr(value) != repr(arguments[n])}

    def admits(self, values: Arguments) -> bool:
        """Whether it holds at the sizes of these arguments."""
        try:
            self.kernel.check_sizes(self.translation.operands(values))
        except (SizeError, ArithmeticError, ValueError):  # Python's arithmetic on them failed
            return False
        return True

    def learn(self, table: Table, check: Check, values: Arguments, count: int, out: object) -> None:
        """Give the table a case for calls like this one, whose first `count` values are given."""
        translation, kernel = self.translation, self.kernel.__call__
        operands = translation.operands if translation.counts else translation.inputs
        result = translation.result

        def call(*args: Any, out: object = None) -> Any:
            if (values := check(args)) is not None:
                try:
                    given = values if operands is tuple else operands(values)
                    return result(
                        kernel(*given) if out is None else kernel(*given, out=out), values
                    )
                except (SizeError, UnfitCall):  # neither of which the table can see
                    pass
                except (ArithmeticError, ValueError):  # the function may catch one of Python's
                    if self.admits(values):
                        raise
            table.remove(self)
            return table.fallback(*args) if out is None else table.fallback(*args, out=out)

        table.add(self._pattern(values, count, out), self, call)

    def _pattern(self, values: Arguments, count: int, out: object) -> Pattern:
        translation, pattern = self.translation, Pattern(count, out)
        source = translation.source
        inputs = list(zip(translation.inputs(values), source.definition.inputs, strict=True))
        names = [name for _, name in source.assumptions.counts]
        counts = {n: name for n, name in zip(translation.counts, names, strict=True) if n < count}
        shapes = {}
        for position, value in enumerate(values[:count]):
            if isinstance(value, np.ndarray):
                place = next(n for n, (given, _) in enumerate(inputs) if given is value)
                shapes[position] = inputs.pop(place)[1].dimensions
        seen = {*counts.values(), *[size for shape in shapes.values() for size in shape]}

        def is_seen(size: str) -> bool:
            return seen.issuperset(names_in(size))

        for position, value in enumerate(values[:count]):
            if position in shapes:
                pattern.shaped(value, [n if is_seen(n) else None for n in shapes[position]])
            elif position in counts:
                pattern.size(value, counts[position])
            elif position in self.fixed and not is_constant(value):
                pattern.constant(value)
            else:
                pattern.other(value)
        for condition in filter(is_seen, source.assumptions.conditions):
            pattern.require(condition)
        pattern.finish()
        return pattern


def pattern_of_types(arguments: Arguments) -> Pattern:
    """All calls whose arguments have these types and ranks."""
    pattern = Pattern(len(arguments), None)
    for value in arguments:
        if isinstance(value, np.ndarray) and value.dtype.name in TYPES:
            pattern.shaped(value, [None] * value.ndim)
        else:
            pattern.other(value)
    pattern.finish()
    return pattern

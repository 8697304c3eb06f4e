"""What a formula that was translated from Python assumes of its sizes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from space.frontend.formula.declarations import evaluate


@dataclass(frozen=True)
class Assumptions:
    """Wherever the shapes fit the declarations and these hold, the translation is the same."""

    conditions: tuple[str, ...] = ()  # each is written as a dimension is, and is 0 or more
    counts: tuple[tuple[str, str], ...] = ()  # integer arguments that are sizes, with their names
    exact: tuple[str, ...] = field(default=(), compare=False)  # why some sizes have one value

    def hold(self, sizes: Mapping[str, int]) -> bool:
        try:
            return all(evaluate(condition, sizes) >= 0 for condition in self.conditions)
        except ZeroDivisionError:
            return False

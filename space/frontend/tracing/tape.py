"""What Python still does on each call: arithmetic on scalar arguments, and gathering inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any


class Tape:
    """Numbered slots. The first hold the call's arguments, and the rest constants and results."""

    def __init__(self, parameters: int) -> None:
        self._parameters = parameters
        self.constants: list[Any] = []
        self._steps: dict[tuple[Callable[..., Any], tuple[int, ...]], int] = {}  # to their slots

    def constant(self, value: Any) -> int:
        """An object that is here already keeps its slot."""
        known = [n for n, constant in enumerate(self.constants) if constant is value]
        return self._parameters + known[0] if known else self._add(value)

    def step(self, function: Callable[..., Any], operands: list[int]) -> int:
        key = (function, tuple(operands))
        if key not in self._steps:
            self._steps[key] = self._add(None)
        return self._steps[key]

    def reader(self, wanted: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
        """A function from a call's arguments to the values in these slots."""
        is_identity = not self._steps and list(wanted) == list(range(self._parameters))
        return tuple if is_identity else partial(self._read, wanted)

    def _read(self, wanted: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        slots = [*arguments, *self.constants]
        for (function, operands), slot in self._steps.items():
            slots[slot] = function(*[slots[operand] for operand in operands])
        return [slots[slot] for slot in wanted]

    def _add(self, value: Any) -> int:
        self.constants.append(value)
        return self._parameters + len(self.constants) - 1

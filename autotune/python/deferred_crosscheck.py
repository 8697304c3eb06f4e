"""What a translation keeps for its crosscheck, which only a tuning run imports."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from autotune.python.guards import Hidden
from autotune.python.signature import blank
from autotune.system.boundary import boundary

if TYPE_CHECKING:
    from autotune.python.function import DecoratedFunction


class DeferredCrosscheck:
    """What a tuning run calls first. It raises if they differ, and warns if it cannot tell."""

    def __init__(
        self, function: "DecoratedFunction", arguments: Mapping[str, Any], hidden: Hidden
    ) -> None:
        self._function, self._places = function, list(hidden)
        self._is_due = not function.widen  # under which the function is not the specification
        self._arguments = [blank(value, {}) for value in arguments.values()]

    def __call__(self) -> None:
        with boundary:
            from autotune.python.crosscheck import compare

        if self._is_due:
            compare(self._function, self._arguments, {at: at.read() for at in self._places})
            self._is_due = False  # the runs for its other sizes have the same formula

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a pickled formula leaves the user's objects behind

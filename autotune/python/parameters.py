"""A function's parameters, and the values that a call gives them."""

import inspect
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from autotune.python.guards import Arguments, same_items
from autotune.runtime.dlpack import viewed
from space.errors import InputError


class Parameters:
    """As they are now. A reload can replace the function's code and its defaults in place."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._signature = inspect.signature(function, follow_wrapped=False)
        self.code, self.defaults = function.__code__, function.__defaults__
        self._named_defaults = _items(function.__kwdefaults__)
        self.names = tuple(self._signature.parameters)
        kinds = [each.kind.description for each in self._signature.parameters.values()]
        self.variadic = [n for n, kind in enumerate(kinds) if "variadic" in kind]

    def hold_by_position(self) -> bool:
        """Whether they still hold, but for the defaults of those that are only keywords."""
        return self._function.__code__ is self.code and self._function.__defaults__ is self.defaults

    def hold(self) -> bool:
        now = _items(self._function.__kwdefaults__)
        return self.hold_by_position() and same_items(now, self._named_defaults)

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        named = dict(kwargs)
        takes_out = "out" in self.names or self.code.co_flags & inspect.CO_VARKEYWORDS
        out = None if takes_out else named.pop("out", None)
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as error:
            name = self._function.__name__
            raise InputError(f"{name}({', '.join(self.names)}): {error}.") from None
        bound.apply_defaults()
        return tuple(viewed(*item) for item in bound.arguments.items()), out

    def bound(self, values: Arguments) -> inspect.BoundArguments:
        """The reverse of `bind`: the positions and keywords by which the function takes these."""
        bound = self._signature.bind_partial()
        bound.arguments.update(zip(self.names, values, strict=False))
        return bound


def _items(defaults: Mapping[str, Any] | None) -> list[Any]:
    return [*defaults, *defaults.values()] if defaults else []

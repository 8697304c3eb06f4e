"""What the cache of translations needs of the decorated function that owns it."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from autotune.python.guards import Hidden
from autotune.python.translation import Translation
from autotune.runtime.settings import Dynamic, PathLike


class Owner(Protocol):
    name: str
    parameters: tuple[str, ...]
    refusals: type[Exception]
    db: PathLike | None
    threads: int | None
    schedule: str | None
    dynamic: Dynamic

    @property
    def is_variadic(self) -> bool: ...

    def translate(
        self, arguments: Mapping[str, Any], hidden: Hidden = ..., counts: Collection[int] = ...
    ) -> Translation: ...

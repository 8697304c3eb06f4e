"""What surrounds the library's work whenever a program calls into it."""

from autotune.system.descriptors import name_shortage
from autotune.system.forks import ForkGuard


class _Boundary(ForkGuard):
    """A `with` block or a decorator, for whatever may import, compile or open a file."""

    def __exit__(
        self, kind: object = None, error: BaseException | None = None, _: object = None
    ) -> None:
        super().__exit__()
        if error is not None:
            name_shortage(error)


boundary = _Boundary()

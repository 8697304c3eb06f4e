"""Standard output and error that cannot be written: a full disk, a closed pipe or none at all."""

import errno
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

from space.errors import Error


class _Stream:
    """Typer and Rich write too, so failures are caught here and not at each `print`."""

    def __init__(self, stream: TextIO | None, failed: Callable[[OSError], None]) -> None:
        self._stream, self._failed = stream, failed
        self._error = OSError(0, "it is closed")  # why there is no stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        self._try(lambda stream: stream.write(text))
        self.flush()  # at exit it would be too late to say so
        if text and self._stream is None:
            self._failed(self._error)
        return len(text)

    def flush(self) -> None:
        self._try(lambda stream: stream.flush())

    def _try(self, action: Callable[[TextIO], object]) -> None:
        if (stream := self._stream) is None:
            return
        try:
            action(stream)
        except OSError as error:
            self._stream, self._error = None, error
            with suppress(OSError):  # or Python would flush it again at exit, and complain
                stream.close()
            self._failed(error)


@contextmanager
def checked_streams() -> Iterator[None]:
    """A lost result ends the command. Lost progress and warnings do not."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has a narrow code page
        sys.stdout.reconfigure(errors="backslashreplace")
    results: Any = _Stream(sys.stdout, _give_up)
    notes: Any = _Stream(sys.stderr, lambda error: None)
    with redirect_stdout(results), redirect_stderr(notes):
        yield


def _give_up(error: OSError) -> None:
    # Its reader, such as `head`, has seen enough. Windows calls that an invalid argument.
    if isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL:
        sys.exit(1)
    raise Error(f"Standard output cannot be written: {error.strerror}. Send it somewhere else.")

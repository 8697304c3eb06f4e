"""Names a shortage of file descriptors, which any import, read or pipe may be the one to meet."""

import errno
import os

from space.errors import Error

SHORTAGES = (errno.EMFILE, errno.ENFILE)
ADVICE = (
    "There are too many open files to go on. Close some, or raise the limit with `ulimit -n`. "
    "Tuning needs a few for each worker."
)


def is_shortage(error: BaseException) -> bool:
    if isinstance(error, ImportError):  # the dynamic loader gives only the system's words
        return any(os.strerror(number) in str(error) for number in SHORTAGES)
    return isinstance(error, OSError) and error.errno in SHORTAGES


def none_left() -> bool:
    """For a library that does not say why it could not open a file."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return is_shortage(error)
    return False


def name_shortage(error: BaseException) -> None:
    """Raise ours in its place if it is one, or if a library has made it from one."""
    cause = error if isinstance(error, Exception) and not isinstance(error, Error) else None
    while cause is not None:
        if is_shortage(cause):
            raise Error(ADVICE) from error
        cause = cause.__context__ if isinstance(cause.__context__, Exception) else None

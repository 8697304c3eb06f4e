"""What a running program raises. Each is also the error that Python would raise."""

from space.errors import BoundsError, InputError


class OutOfBounds(BoundsError, InputError):  # type: ignore[misc]
    pass


class BadValue(InputError, ValueError):
    pass


class DivisionByZero(InputError, ZeroDivisionError):
    pass


class Unbound(InputError, UnboundLocalError):
    pass


class WrongType(InputError, TypeError):
    pass


class Overflow(InputError, OverflowError):
    """A Python integer has outgrown 64 bits, or the array in which it is stored."""

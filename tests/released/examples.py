"""Functions with arguments to call them on."""

import copy
from dataclasses import dataclass

import numpy as np

_RNG = np.random.default_rng(0)


@dataclass(frozen=True)
class Example:
    function: object
    decorator: object
    _arguments: tuple

    def decorated(self, **options):
        return self.decorator(self.function, **options)

    def arguments(self):
        return copy.deepcopy(self._arguments)


class Examples(dict):
    """By name. `@examples(*arguments)` adds a function."""

    def __init__(self, decorator):
        self.decorator = decorator

    def __call__(self, *arguments):
        def add(function):
            self[function.__name__] = Example(function, self.decorator, arguments)
            return function

        return add


def floats(*shape, dtype="float32"):
    return _RNG.uniform(-1, 1, shape).astype(dtype)


def integers(*shape, dtype):
    return _RNG.integers(-100, 100, shape).astype(dtype)

"""Guards on the arrays of a traced function, which it may reach by two routes."""

from collections.abc import Mapping
from enum import Enum
from itertools import combinations
from types import FunctionType
from typing import Any

import numpy as np

from autotune.python.guards import Guards
from autotune.python.signature import has_native_state, is_value
from autotune.python.tracing.divergence import divergence
from autotune.python.tracing.runs import Run
from autotune.runtime.arguments import share_memory
from space.errors import InputError

_TWICE = "which arguments are one array"


def guards_of(function: FunctionType, run: Run, arguments: Mapping[str, Any]) -> Guards:
    """The walk's guards, with these added."""
    guards, names, values = run.reach.guards, list(arguments), list(arguments.values())
    guards.require("its code", "{}.__code__ is {}", function, function.__code__)
    inputs = [each for each, _ in run.proxies.made.values() if isinstance(each, np.ndarray)]
    for array in inputs:
        guards.layout("the shape of a captured array", array)
    if reason := divergence(run.trace, run.recording, run.proxies):
        raise InputError(reason)
    for n, value in enumerate(values if run.reach.compared else ()):
        kind: Any = type(value)
        if is_value(value) and not (has_native_state(kind) or issubclass(kind, Enum)):
            guards.require(names[n], f"args[{n}] is {{}}", value)  # an equal one will not do
    for name, array in run.reach.copied:
        for n in run.written:  # the kernel has a copy, which would miss the write
            if share_memory(values[n], array):
                raise InputError(
                    f"{names[n]} is written and overlaps {name}, so the order of "
                    "writes would matter. Pass a copy, or only the numbers that it needs."
                )
            guards.require(name, f"not {{}}(args[{n}], {{}})", share_memory, array)
    if run.reach.compares_arrays:  # each argument has a proxy of its own
        arrays = [n for n, value in enumerate(values) if isinstance(value, np.ndarray)]
        captured = {id(each): each for each in (*inputs, *run.reach.seen.values())}
        captured = {key: each for key, each in captured.items() if isinstance(each, np.ndarray)}
        tests = [f"args[{m}] is not args[{n}]" for m, n in combinations(arrays, 2)]
        tests += [f"id(args[{n}]) not in {{0}}" for n in arrays if captured]
        guards.require(_TWICE, " and ".join(tests) or "True", captured)
        if _TWICE in guards.broken(values):
            raise InputError("It tests with `is`, and reaches one array by two names. Pass a copy.")
    return guards

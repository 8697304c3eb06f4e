"""Holds a function's translation against the function itself."""

import copy
import linecache
import math
from hashlib import sha256

import numpy as np
import pytest

import autotune
from space.reference.evaluate import evaluate


def from_cell(text, name="f"):
    """Defines a function as a notebook does: its source is in `linecache` alone."""
    file = f"<cell {sha256(text.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names = {"np": np, "math": math, "static": autotune.static}
    exec(compile(text, file, "exec"), names)
    return names[name]


def evaluated(function, *args):
    """Calls the function's formula in the NumPy evaluator, which needs no compiler."""
    kernel = autotune.kernel(function)
    arguments, _ = kernel.bind(args, {})
    translation = kernel.translate(dict(zip(kernel.parameters, arguments, strict=True)))
    program = translation.source.definition.program(translation.source.sizes[0])
    inputs = dict(zip(program.inputs, translation.inputs(arguments), strict=True))
    outputs = {name: array.copy() for name, array in evaluate(program, inputs).items()}
    for name in inputs.keys() & outputs.keys():
        inputs[name][...] = outputs[name]
    results = tuple(array[()] for array in outputs.values())
    return translation.result(results if len(results) > 1 else results[0], arguments)


def compiled(function, *args):
    return autotune.kernel(function)(*args)


def assert_same(function, *args, run=evaluated):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = function(*theirs)
    _assert_close(run(function, *ours), expected)
    _assert_close(ours, theirs)


def assert_same_or_same_error(decorator, function, *args):
    """The decorated function gives what the plain one gives, or raises its kind of error."""
    try:
        with np.errstate(all="ignore"):
            function(*copy.deepcopy(args))
    except Exception as error:
        with pytest.raises(next(c for c in type(error).__mro__ if c.__module__ == "builtins")):
            decorator(function)(*copy.deepcopy(args))
    else:
        assert_same(function, *args, run=lambda plain, *given: decorator(plain)(*given))


def _assert_close(ours, theirs):
    if isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            _assert_close(*pair)
    elif isinstance(theirs, np.ndarray | np.generic | int | float | complex):
        if np.asarray(theirs).dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_array_equal(ours, theirs)
    else:
        assert ours == theirs

"""Both decorators' random functions at size after size, so that translations and code are shared.

Where the function raises an error for a shape or an index, so must the decorated one.
"""

import random
from dataclasses import replace
from operator import call

import numpy as np

import autotune
from space.reference.evaluate import evaluate
from tests.random_calls import check, fitted, quietly, run
from tests.random_loops import random_loops
from tests.random_numpy import random_numpy

CALLS = 5


def check_loops_sizes(seed):
    return _check(random_loops(seed), autotune.kernel, random.Random(seed))


def check_numpy_sizes(seed):
    return _check(random_numpy(seed), autotune.fuse, random.Random(seed))


def _check(example, decorator, rng):
    """Most are evaluated, which is quicker and also compares the formulas."""
    with quietly():
        others = [_resized(example, rng) for _ in range(CALLS * example.is_on_grid)]
    fit = [each for each in others if fitted(replace(example, calls=(each,)))]
    wrong = [x for x in others if x not in fit and fitted(replace(example, calls=(x,)), True)]
    invoke = call if rng.random() < 0.3 else _evaluated
    return check(
        replace(example, calls=(example.calls[0], *fit, *wrong[:1])), decorator, invoke=invoke
    )


def _resized(example, rng):
    """The first call with other sizes. Those that were equal nearly always still are."""
    arguments, new = run(example.calls[0], run(example.source))["arguments"], {}

    def size(old):
        other = rng.choice([old, old + 1, old + 2, 2 * old, old + 17, rng.randrange(8)])
        return other if rng.random() < 0.04 else new.setdefault(old, other)

    def text(place, value):
        if isinstance(value, np.ndarray):
            return f"np.resize(arguments[{place}], {list(map(size, value.shape))})"
        return str(size(value)) if type(value) is int else f"arguments[{place}]"

    lines = [f"a{place} = {text(place, value)}" for place, value in enumerate(arguments)]
    names = "".join(f"a{place}, " for place in range(len(arguments)))
    return "\n".join([example.calls[0], *lines, f"arguments = {names}"])


def _evaluated(decorated, *args):
    """What a call returns, with the NumPy evaluator in place of compiled code.

    The formula that serves it has to be the one that would be made for this call alone, or the call
    would miss the records that were tuned for it.
    """
    arguments, _ = decorated.bind(args, {})
    try:
        translation, kernel, values = decorated.specialize(arguments)
        kernel.refuse_unfit(translation.operands(values))
    except decorated.refusals:  # it is no single kernel
        return decorated(*args)
    workload = kernel.workload(*translation.operands(values))
    program, shared = workload.program, translation.source.definition
    if workload.sizes != translation.source.sizes[0]:
        named = dict(zip(decorated.parameters, arguments, strict=True))
        own = decorated.translate(named, counts=translation.counts).source.definition
        # Whether reads need `edge` is the one thing that is found by trying.
        assert own == shared or "edge(" in own.compute + shared.compute, (own, shared)
    inputs = dict(zip(program.inputs, translation.inputs(values), strict=True))
    outputs = {name: array.copy() for name, array in evaluate(program, inputs).items()}
    for name in inputs.keys() & outputs.keys():
        inputs[name][...] = outputs[name]
    results = [inputs.get(name, np.asarray(array)[()]) for name, array in outputs.items()]
    return translation.result(tuple(results) if len(results) > 1 else results[0], values)

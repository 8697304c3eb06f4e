"""Kernels of the forms that rewrites match, rewritten at random and held to the original formula.

They run at exact sizes and over ranges, with random strides, on arrays beside an unmapped page.
"""

import random
import re
from unittest.mock import patch

import numpy as np

from autotune.compiler.compile import compile_object
from autotune.compiler.target import target_cpu
from autotune.runtime.jit import load_object
from space.frontend.formula.definition import Definition
from space.frontend.formula.ranged import MOST, ranged
from space.ir.program import Workload, byte_span
from space.reference.evaluate import evaluate
from space.reference.reference import reference
from space.rules import rewriting, winograd
from space.rules.spaces import generate_spaces
from space.schedule.holes import Space
from space.schedule.rewrites.names import rewrites_in
from tests.fuzz.arrays import Layout
from tests.fuzz.fenced import ROOM, Fenced
from tests.fuzz.test_random_kernels import fuzz
from tests.random_schedules import random_rewrites, random_schedule

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 21]


@fuzz(examples=4)
def test_a_rewritten_kernel_stays_within_its_bounds_and_shows_what_is_not_finite(example):
    check_rewritten(example)


def convolution(rng):
    """In one to three dimensions, with any border, stride, order of axes and epilogue."""
    dims = list(zip("yxz", "rst", "HWD", strict=True))[: rng.choice([1, 2, 2, 2, 2, 3])]
    border = rng.choice(["none", "pad", "pad", "edge", "if"])
    places, shape, tests, loops, taps = [], [], [], ["for c in range(C)"], []
    for y, r, size in dims:
        count = rng.choice([3, 3, 3, 2, 5]) if len(dims) < 3 else 2
        stride, dilation = rng.choice([(1, 1)] * 12 + [(2, 1), (1, 2)])
        tap = f"{dilation} * {rng.choice([r, r, f'({count - 1} - {r})'])}"
        places.append(f"{stride} * {y} + {tap}{'' if border == 'none' else ' - 1'}")
        shape.append(f"{stride} * {size} + {dilation * (count - 1)}" if border == "none" else size)
        tests.append(f"0 <= {places[-1]} < {size}")
        loops.append(f"for {r} in range({count})")
        taps.append((r, str(count)))
    rng.shuffle(loops)
    group = [("g", "G")] * (rng.random() < 0.15)
    batch = [("n", "N")] * (rng.random() < 0.6) + group
    is_last = rng.random() < 0.5

    def laid_out(first, channel, rest):
        axes = [*first, *rest, channel] if is_last else [*first, channel, *rest]
        return (", ".join(each) for each in zip(*axes, strict=True))

    at, x = laid_out(batch, ("c", "C"), list(zip(places, shape, strict=True)))
    own, y = laid_out(batch, ("o", "O"), [(y, size) for y, _, size in dims])
    axes = [*group, *taps, ("c", "C"), ("o", "O")]
    weight, f = (", ".join(each) for each in zip(*axes[:: 1 if is_last else -1], strict=True))
    image = {"pad": f"pad(X, {rng.choice([0, 0, 1.5])})", "edge": "edge(X)"}.get(border, "X")
    guard = f" if {' and '.join(tests)}" if border == "if" else ""
    total = (
        f"sum({rng.choice(['', '', '0.5 * '])}{image}[{at}] * F[{weight}] {' '.join(loops)}{guard})"
    )
    value = rng.choice(
        ["{}", "{}", "{} + B[o]", "abs({}) / B[o]", f"Y[{own}] + {{}}", "{0} - 3 * {0}"]
    )
    inputs = {"X": x, "F": f} | ({"B": "O"} if "B[" in value else {"Y": y} if "Y[" in value else {})
    if not group and rng.random() < 0.1:  # a second one, which reads the first
        inputs["G"] = "3, O, O"
        after = re.sub(r"\bo\b", "c", re.sub(r"\by\b", "min(y + r, H - 1)", own))
        value = value.replace(f"Y[{own}]", "1")
        second = f"sum(T[{after}] * G[r, c, o] for r in range(3) for c in range(O))"
        inputs.pop("Y", None)
        return f"T[{own}] = {value.format(total)}\nY[{own}] = {second}", inputs, {"Y": y}
    return f"Y[{own}] = {value.format(total)}", inputs, {"Y": y}


def product(rng):
    square = {"Y": "N, N"}
    gram = "sum(A[k, i] * A[k, j] for k in range(K))"
    test = rng.choice(["j <= i", "j > i", "i - 3 <= j <= i + 2", "i + j < N", "2 * j >= i"])
    ends = rng.choice(["i + 1", "i, N", "j + 1", "j, N", "j, i + 1"])
    forms = [
        (f"Y[i, j] = {gram}", {"A": "K, N"}, square),
        (f"Y[i, j] = {gram}\nY[i, j] = Y[i, j] if {test} else Y[j, i]", {"A": "K, N"}, square),
        (f"Y[i, j] = {gram} / K + B[i]", {"A": "K, N", "B": "N"}, square),
        (f"Y[i, j] = 2 * Y[i, j] + {gram} if {test} else Y[i, j]", {"A": "K, N"} | square, square),
        (
            f"G[i, j] = {gram}\nY[j] = sum(G[i, j] for i in range(N) if {test})",
            {"A": "K, N"},
            {"Y": "N"},
        ),
        (f"G[i, j] = {gram}\nY[i, j] = G[j, i] if {test} else G[i, j]", {"A": "K, N"}, square),
        ("Y[i, j] = sum((A[i, k] - A[j, k]) ** 2 for k in range(K))", {"A": "N, K"}, square),
        (
            "Y[i, j] = sum(A[i, k] * B[k] * A[j, k] for k in range(K))",
            {"A": "N, K", "B": "K"},
            square,
        ),
        ("Y[i, j] = sum(A[i, k] - A[j, k] for k in range(K))", {"A": "N, K"}, square),
        (
            f"Y[i, j] = sum(A[i, k] * B[k, j] for k in range({ends}))",
            dict.fromkeys("AB", "N, N"),
            square,
        ),
        (
            "Y[b, i, j] = sum(A[b, i, k] * B[k, j] / W[k] for k in range(K))",
            *({"A": "G, M, K", "B": "K, N", "W": "K"}, {"Y": "G, M, N"}),
        ),
        (
            "Y[i, r] = sum(X[i, j, k] * B[j, r] * -A[k, r] for j in range(M) for k in range(K))",
            *({"X": "H, M, K", "B": "M, N", "A": "K, N"}, {"Y": "H, N"}),
        ),
        (
            "F[r, s] = A[r] * B[s]\n"
            "Y[y, x] = sum(F[r, s] * edge(X)[y - r, x + s] for r in range(4) for s in range(K))",
            *({"X": "H, W", "A": "4", "B": "K"}, {"Y": "H, W"}),
        ),
        (
            "Y[y, x] = max(X[2 * y + r, x + 2 * s] for r in range(3) for s in range(2))",
            *({"X": "2 * H + 1, W + 2"}, {"Y": "H, W"}),
        ),
        (
            "for t in range(2):\n    Y[i, j] = sum(Y[i, k] * A[k, j] for k in range(N)) / B[j]",
            *({"A": "N, N", "B": "N", "Y": "M, N"}, {"Y": "M, N"}),
        ),
        (
            "Y[i, j] = A[i, j] / 3 + (A[i, j] / B[i - 1] if i > 0 else 0)",
            {"A": "N, N", "B": "N"},
            square,
        ),
    ]
    return rng.choice(forms)


def check_rewritten(example):
    rng, cpu = random.Random(example), target_cpu()
    compute, *declared = rng.choice([convolution, product])(rng)
    type = rng.choice(["float32", "float32", "float64"])
    inputs, outputs = ({name: f"{type}[{dims}]" for name, dims in d.items()} for d in declared)
    definition = Definition.parse(compute, inputs, outputs, fastmath=True)
    few = "GD" + "N" * ("F" in inputs) + "HW" * ("D" in definition.size_names)
    options = dict.fromkeys(few, SIZES[:5]) | dict.fromkeys("CO", SIZES[4:])
    sizes = {name: rng.choice(options.get(name, SIZES)) for name in definition.size_names}
    program = definition.program(sizes)
    strides = {
        name: Layout(rng, type, program.tensors[name].shape, may_broadcast=False).strides
        for name in program.arguments
    }
    workload = Workload(program, sizes, strides, rng.choice([1, 1, 2]))
    if rng.random() < 0.35:
        chosen = [name for name in sizes if rng.random() < 0.5]
        ranges = {
            n: (rng.choice([0, 1, 1, 1, sizes[n]]), rng.choice([24, 512, MOST])) for n in chosen
        }
        workload = ranged(definition, workload, ranges, cpu, sizes)
    schedule = draw_schedule(rng, workload, cpu)
    print(compute, inputs, sizes, strides, workload.ranges, workload.threads, schedule, sep="\n")
    code = load_object(compile_object(workload, schedule, cpu))
    others = [
        {n: rng.randint(low, max(low, 9)) for n, (low, _) in workload.ranges.items()} for _ in "ab"
    ]
    for each in [sizes, *[sizes | other for other in others if other]]:
        if workload.admits(each):
            check_call(definition, workload, code, each, rng)
    return " ".join(sorted({line.step for line in rewrites_in(schedule)}))


def draw_schedule(rng, workload, cpu):
    """Random rewrites and steps, or a point of the rules' spaces, however small the sizes are."""
    if rng.random() < 0.5:
        return random_schedule(workload, rng, random_rewrites(workload, rng))
    free = {"LEAST_WORK": 1, "LEAST_STRASSEN": 4, "STORE": 0, "MIRROR": 0, "DIAGONAL": 0}
    with (
        patch.multiple(rewriting, **free),
        patch.multiple(winograd, DIRECT=0.01, FEWEST_CHANNELS=1, FEW_TILES=rng.choice([0, 64])),
    ):
        texts = generate_spaces(workload, cpu)
    space = Space.parse(texts.get(rng.choice(["main", "main", "rewritten"]), texts["main"]))
    is_guess = rng.random() < 0.3 or workload.program.updated  # whose other points may be refused
    return space.fill([0 if is_guess else rng.randrange(hole.options) for hole in space.holes])


def check_call(definition, workload, code, sizes, rng):
    print(sizes)
    program, strides, fenced = definition.program(sizes), workload.at(sizes).strides, {}
    for number, name in enumerate(program.arguments):
        tensor = program.tensors[name]
        low, high = byte_span(tensor.shape, strides[name], 1)
        if 8 * (high - low) > ROOM - 512:
            return
        fenced[name] = Fenced(number, tensor.type, tensor.shape, strides[name], rng.random() < 0.7)
    generator, result = np.random.default_rng(rng.getrandbits(32)), fenced["Y"].array
    tensors = [program.tensors[name] for name in program.inputs]
    inputs = {t.name: generator.standard_normal(t.shape, t.type) for t in tensors}

    def call():
        for name, values in inputs.items():
            fenced[name].array[...] = values
        code.run([each.array for each in fenced.values()], workload.values(sizes, strides))

    call()
    assert (mismatch := reference(program, inputs)["Y"].mismatch(result)) is None, mismatch
    assert fenced["Y"].is_clean_outside()
    if (values := rng.choice(list(inputs.values()))).size:
        values.flat[rng.randrange(values.size)] = rng.choice([np.nan, np.inf, -np.inf])
        call()
        assert not np.isfinite(result[~np.isfinite(evaluate(program, inputs)["Y"])]).any()

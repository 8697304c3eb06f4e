"""Mangled formulas, files, schedules and spaces: each is read, or refused with an InputError.

Each check returns how many of its texts were read.
"""

import random
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.lower.apply import place_schedule
from space.lower.lower import lower
from space.rules.spaces import default_schedule, generate_spaces
from space.schedule.holes import Space
from space.schedule.step import STEPS
from space.schedule.text import canonical
from tests.fuzz.kernels import random_kernel
from tests.fuzz.mangle import mangle
from tests.kernels import AVX2, ROOT, SMALL, config

MANGLINGS = 12  # of each text


def check_formula(example):
    rng = random.Random(example)
    kernel, read = random_kernel(rng), 0
    for _ in range(MANGLINGS):
        compute, outputs = kernel.compute, kernel.outputs
        if rng.random() < 0.85:
            compute = mangle(compute, rng)
        else:
            outputs = {name: mangle(text, rng) for name, text in outputs.items()}
        print(ascii((compute, outputs)))
        try:
            definition = Definition.parse(compute, kernel.inputs, outputs, kernel.intermediates)
            sizes = {name: kernel.sizes.get(name, 3) for name in definition.size_names}
            workload = row_major_workload(definition, sizes, threads=2)
        except InputError:
            continue
        assert Definition.from_json(definition.to_json()).identity == definition.identity
        lowered(workload, default_schedule(workload, AVX2))
        read += 1
    return read


def check_file(example):
    rng = random.Random(example)
    text = (ROOT / "configs" / f"{rng.choice(list(SMALL))}.toml").read_text()
    read = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.toml")
        for _ in range(MANGLINGS):
            path.write_text(mangle(text, rng), "utf-8", "surrogatepass")
            print(path.read_bytes())
            with suppress(InputError):
                file = read_kernel_file(path)
                for sizes in file.sizes:
                    file.definition.program(sizes)
                read += 1
    return read


def check_schedule(example):
    rng = random.Random(example)
    name = rng.choice(list(SMALL))
    workload = config(name, threads=2, **SMALL[name])
    text = rng.choice(list(generate_spaces(workload, AVX2).values()))
    schedule, read = random_point(Space.parse(text), rng), 0
    for _ in range(MANGLINGS):
        mangled = mangle(rng.choice([text, schedule]), rng)
        print(name, ascii(mangled))
        with suppress(InputError):
            space = Space.parse(mangled)
            space.refuse_unknown(STEPS)
            lowered(workload, random_point(space, rng))
            read += 1
        try:
            tidied = canonical(mangled)
        except InputError:
            continue
        assert canonical(tidied) == tidied
        with suppress(InputError):
            lowered(workload, mangled)
    return read


def random_point(space, rng):
    return space.fill([rng.randrange(hole.options) for hole in space.holes])


def lowered(workload, schedule):
    return lower(*place_schedule(workload, schedule, AVX2.vector_bytes))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("check", [check_formula, check_file, check_schedule])
def test_mangled_text_is_read_or_refused(check):
    read = sum(check(example) for example in range(12))
    assert 5 <= read < 12 * MANGLINGS


@pytest.mark.parametrize("call", ["open({!r}, 'w')", "__import__('os').mkdir({!r})"])
@pytest.mark.parametrize(
    ("reader", "text"),
    [
        ("formula", "{}"),
        ("formula", "Y[i] = X[i] + {}"),
        ("formula", "Y[i] = X[{}]"),
        ("formula", "Y[i] = sum(X[k] for k in range({}))"),
        ("formula", "for t in range({}):\n    Y[i] = X[i]"),
        ("declaration", "{}"),
        ("declaration", "float32[N + {}]"),
        ("schedule", "{}"),
        ("schedule", "a, b = split(m, {})"),
        ("schedule", "cache_read(B, at={})"),
        ("space", "size = {}"),
        ("space", "a, b = split(m, choice({}, 2))"),
        ("space", "maybe(unroll(k), likely={})"),
    ],
)
def test_python_in_a_text_is_refused_and_never_run(reader, text, call, tmp_path):
    trace, vector = tmp_path / "ran", "float32[N]"
    workload = config("gemm", **SMALL["gemm"])
    readers = {
        "formula": lambda text: Definition.parse(text, {"X": vector}, {"Y": vector}).program(
            {"N": 3}
        ),
        "declaration": lambda text: Definition.parse("Y[i] = X[i]", {"X": vector}, {"Y": text}),
        "schedule": lambda text: lowered(workload, text),
        "space": lambda text: lowered(workload, Space.parse(text).guess),
    }
    code = call.format(str(trace))
    with pytest.raises(InputError):
        readers[reader](text.format(code))
    assert not trace.exists()

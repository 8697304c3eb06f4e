"""What the tuning log depends on: each kernel's identity, and the names of its loops.

translations/ holds them as they were released. `python -m tests.released.pinned` writes the files
of new examples, and leaves the others alone.
"""

from functools import partial
from pathlib import Path

import autotune
from benchmarks import classic_loops
from space.ir.program import Workload
from space.lower.apply import apply_schedule
from tests.released import arrays, loops

ROOT = Path(__file__).parents[2]
FOLDER = Path(__file__).with_name("translations")


def translated(function, arguments):
    """The kernel that a decorated function is for these arguments. It is not compiled."""
    bound, _ = function.bind(arguments, {})
    return function.with_schedule(None).specialize(bound)[1]  # a copy, which has seen no sizes


def describe(kernel):
    definition, sizes = kernel.source.definition, kernel.source.sizes[0]
    lines = [f"identity {definition.identity}", "", definition.compute.strip(), ""]
    for role in ("inputs", "outputs", "intermediates"):
        lines += [f"{role[:-1]} {each.name}: {each}" for each in getattr(definition, role)]
    lines += ["sizes " + " ".join(f"{name}={sizes[name]}" for name in sorted(sizes)), ""]
    for plan in apply_schedule(Workload(definition.program(sizes), sizes, {}, 1), "").plans:
        lines.append(" ".join([f"stage {plan.stage.name}:", *plan.order]))
    return "\n".join(lines) + "\n"


def _of_example(example):
    return translated(example.decorated(), example.arguments())


def _of_benchmark(function):
    return translated(autotune.kernel(function.function), function.example())


def _file_name(name):
    return name.translate(str.maketrans("(,.-", "__e_", ">)"))


# By the name of its file, a function that makes the kernel.
KERNELS = {
    **{f"kernel.{name}": partial(_of_example, each) for name, each in loops.EXAMPLES.items()},
    **{
        f"fuse.{_file_name(name)}": partial(_of_example, each)
        for name, each in arrays.EXAMPLES.items()
    },
    **{f"classic.{each.name}": partial(_of_benchmark, each) for each in classic_loops.KERNELS},
    **{
        f"{path.parent.name}.{path.stem}": partial(autotune.load, path)
        for folder in ("configs", "tests/released/kernels")
        for path in sorted((ROOT / folder).glob("*.toml"))
    },
}

if __name__ == "__main__":
    for name, make in KERNELS.items():
        if not (path := FOLDER / f"{name}.txt").exists():
            path.write_text(describe(make()), encoding="utf-8")

"""A workload and a schedule, taken to an object file or to any listing on the way."""

from collections.abc import Iterator
from inspect import getdoc

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import assembly, object_code, optimize
from autotune.compiler.llvm.module import emit_module
from autotune.compiler.passes.pipeline import PASSES
from space.cpu import Cpu
from space.errors import InputError, suggest
from space.ir.loops import Function, has_loop
from space.ir.printer import format_function, format_program
from space.ir.program import Workload
from space.rules.spaces import generate_spaces
from space.schedule.apply import place_schedule
from space.schedule.lower import lower
from space.schedule.text import canonical

COMPILER_VERSION = 1  # raise it when a schedule's time changes, so that old times are not compared
PASS_NAMES = ("lower", *[each.__name__ for each in PASSES])
STAGES = ("stages", "space", "schedule", *PASS_NAMES, "loops", "llvm", "asm", "all")


def compile_object(workload: Workload, schedule: str, cpu: Cpu) -> bytes:
    return object_code(_optimized(loop_nests(workload, schedule, cpu)[-1], cpu), cpu)


def loop_nests(workload: Workload, schedule: str, cpu: Cpu) -> list[Function]:
    """The loop nest as lowered, and after each pass."""
    functions = [lower(*place_schedule(workload, schedule, cpu.vector_bytes))]
    for run in PASSES:
        functions.append(run(functions[-1], cpu))
    return functions


def listing(workload: Workload, schedule: str, cpu: Cpu, stage: str) -> str:
    match stage:
        case "stages":
            return format_program(workload.program)
        case "space":
            spaces = generate_spaces(workload, cpu).items()
            return "\n".join(["[spaces]", *[f'{name} = """\n{text}\n"""' for name, text in spaces]])
        case "schedule":
            return canonical(schedule)
        case "all":
            return "\n\n".join(_sections(workload, schedule, cpu))
    if stage not in STAGES:
        raise InputError(f"There is no listing called {stage!r}. {suggest(stage, STAGES)}")
    functions = dict(zip(PASS_NAMES, loop_nests(workload, schedule, cpu), strict=True))
    match stage:
        case "llvm":
            return emit_module(functions[PASS_NAMES[-1]], cpu)
        case "asm":
            return assembly(_optimized(functions[PASS_NAMES[-1]], cpu), cpu)
    if stage == "loops":  # easier to read before tiles are written out
        stage = PASS_NAMES[PASS_NAMES.index("unroll") - 1]
    return format_function(functions[stage])


def _sections(workload: Workload, schedule: str, cpu: Cpu) -> Iterator[str]:
    notes = {each.__name__: f": {getdoc(each)}" for each in PASSES}
    for stage in STAGES:
        if stage not in ("loops", "all"):
            yield f"# ==== {stage}{notes.get(stage, '')}\n{listing(workload, schedule, cpu, stage)}"


def _optimized(function: Function, cpu: Cpu) -> llvm.ModuleRef:
    return optimize(emit_module(function, cpu), cpu, not has_loop(function.body, "vector"))

"""Tests the inputs of a `min` or `max` reduction for NaN once, instead of each term.

x86's instructions drop a NaN, and passing it on takes two more. Where terms far outnumber the
inputs that they are made of, as in a min-plus product, a sum of those inputs shows whether any
term can be NaN. The innermost loops then have a quick version, and keep the exact one.
"""

from dataclasses import replace
from math import prod

from autotune.compiler.passes.hoist_guards import hoist_guards
from autotune.compiler.passes.simplify import simplify, unroll
from space.analysis.domain import axis_to
from space.cpu import Cpu
from space.ir.expr import Const, Expr, Load, Op, cast, loads, rewrite
from space.ir.index import Size, constant, variable
from space.ir.loops import (
    Alloc,
    Body,
    Buffer,
    For,
    Function,
    If,
    Let,
    Stmt,
    Store,
    has_loop,
    rewrite_statements,
    statements,
)
from space.ir.program import Program, Stage, Tensor, Workload
from space.ir.types import is_float
from space.lower.lower import lower_schedule
from space.rules.spaces import default_schedule

FLAG = "inputs.ordered"
LEAST_REUSE = 16  # terms for each input element; the sum is a pass over memory


def hoist_nan_tests(function: Function, cpu: Cpu) -> Function:
    """Give min and max reductions a version for inputs from which no NaN can arise."""
    if not cpu.x86:
        return function
    sources, arguments = _sources(function), {each.name: each for each in function.arguments}
    tiles = {name for name, buffer in function.buffers.items() if buffer.accumulates}
    weights: dict[str, float] = {}  # 1 where infinities of one sign are harmless, and else 0

    def quick(stmt: Stmt) -> Stmt:
        match stmt:
            case Store(value=Op("min" | "max", (Load(tensor), term)) as value) if (
                tensor == stmt.tensor and tensor in tiles and is_float(value.type)
            ):
                weight, read = _weight(term), {sources.get(load.tensor) for load in loads(term)}
                if weight is None or None in read:
                    return stmt
                inputs = [arguments[name] for name in read if name]
                if LEAST_REUSE * sum([prod(each.shape) for each in inputs]) <= function.terms:
                    weights.update({e.name: weight * weights.get(e.name, 1) for e in inputs})
                    return replace(stmt, value=rewrite(value, _unchecked))
        return stmt

    def versioned(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.kind == "serial" and not has_loop(stmt.body, "serial"):
            fast = rewrite_statements((stmt,), quick)
            if fast != (stmt,):
                return If((variable(FLAG) - 1,), fast, (stmt,))
        return stmt

    body = rewrite_statements(function.body, versioned)
    if not weights:
        return function
    total = Buffer("inputs.sum", "float64", (), ())
    value = Load(total.name, (), total.type)
    tested = Let(FLAG, cast(Op("eq", (value, value), "bool"), "int64"), body)
    summed = _sum(
        {arguments[name]: weights[name] for name in sorted(weights)},
        total,
        function.parameters,
        cpu,
    )
    return replace(function, body=(Alloc(total, (*summed, tested)),))


def _sources(function: Function) -> dict[str, str]:
    """The input of which each buffer holds nothing but elements, where there is one."""
    stores: dict[str, list[Expr]] = {}
    for stmt in statements(function.body):
        if isinstance(stmt, Store):
            stores.setdefault(stmt.tensor, []).append(stmt.value)
    sources = {each.name: each.name for each in function.arguments if each.name not in stores}
    for name, values in stores.items():
        origins = {sources.get(v.tensor) if isinstance(v, Load) else None for v in values}
        local = all(each.name != name for each in function.arguments)
        if local and len(origins) == 1 and (origin := origins.pop()):
            sources[name] = origin
    return sources


def _weight(term: Expr) -> float | None:
    """What to multiply inputs by, so that their sum is NaN if the term can be. None if unknown."""
    match term:
        case Load() if is_float(term.type):
            return 1
        case Op("add" | "sub" | "mul" as name, (Load(), Load())):
            return 1 if name == "add" else 0
        case Op("abs" | "neg" | "min" | "max", args):
            known = [weight for arg in args if (weight := _weight(arg)) is not None]
            return min(known) if len(known) == len(args) else None
    return None


def _unchecked(expr: Expr) -> Expr:
    match expr:
        case Op("min" | "max" as name, args, type):
            return Op(f"ordered_{name}", args, type)
    return expr


def _sum(
    weights: dict[Buffer, float], total: Buffer, parameters: tuple[Size, ...], cpu: Cpu
) -> Body:
    """Loops that add up the weighted inputs, scheduled by the rules like any kernel."""
    tensors, stages = {}, []
    result: Expr = Const(0.0, total.type)
    for number, (source, weight) in enumerate(weights.items()):
        name = f"inputs.sum{number}"
        dims = source.actual.dims if source.actual else tuple(map(constant, source.shape))
        axes = tuple([axis_to(f"i{dim}", size) for dim, size in enumerate(dims or [constant(1)])])
        tensors[source.name] = Tensor(source.name, source.type, ()).over(axes[: len(dims)])
        indices = tuple([variable(axis.name) for axis in axes[: len(source.shape)]])
        element = Load(source.name, indices, source.type)
        term = Op("mul", (element, Const(float(weight), source.type)), source.type)
        stages.append(Stage(name, name, (), term, "add", axes))
        tensors[name] = Tensor(name, source.type, ())
        result = Op("add", (result, cast(Load(name, (), source.type), total.type)), total.type)
    stages.append(Stage(total.name, total.name, (), result))
    tensors[total.name] = Tensor(total.name, total.type, ())
    program = Program(tensors, tuple([e.name for e in weights]), (total.name,), tuple(stages))
    program = replace(program, sizes=parameters)
    workload = Workload(
        program,
        {size.name: size.typical for size in parameters},
        {each.name: each.strides for each in weights},
        threads=1,
        run_time_strides={
            e.name: e.actual.strides if e.actual else tuple(map(constant, e.strides))
            for e in weights
        },
    )
    function = lower_schedule(workload, default_schedule(workload, cpu), cpu)
    return unroll(hoist_guards(simplify(function, cpu), cpu), cpu).body

"""Stages and loop nests as Python-like text."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from space.ir.expr import Const, Expr, IndexValue, Load, Op, Where, gathered
from space.ir.index import Index
from space.ir.loops import (
    Alloc,
    Barrier,
    Body,
    Buffer,
    Check,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Store,
)
from space.ir.program import Program, Stage

# Each infix operator with its precedence.
INFIX = {
    **{"lt": ("<", 1), "le": ("<=", 1), "eq": ("==", 1), "ne": ("!=", 1)},
    **{"or": ("|", 2), "xor": ("^", 3), "and": ("&", 4), "shl": ("<<", 5), "shr": (">>", 5)},
    **{"add": ("+", 6), "sub": ("-", 6), "mul": ("*", 7), "div": ("/", 7)},
    **{"floordiv": ("//", 7), "mod": ("%", 7)},
}
REDUCTION_NAMES = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


def format_program(program: Program) -> str:
    lines = []
    for tensor in program.tensors.values():
        roles = [
            role
            for role, names in (("input", program.inputs), ("output", program.outputs))
            if tensor.name in names
        ]
        role = " and ".join(roles) or "intermediate"
        lines.append(f"{tensor.name}: {format_element(tensor.type, tensor.dims)}  # {role}")
    for time, stages in groupby(program.stages, lambda stage: stage.time):
        block = "\n\n".join(f"{_heading(stage)}\n{format_stage(stage)}" for stage in stages)
        if time:
            block = f"for {time.name} in range({time.stop}):\n{textwrap.indent(block, '    ')}"
        lines += ["", block]
    return "\n".join(lines)


def _heading(stage: Stage) -> str:
    loops = ", ".join(f"{axis.name} < {axis.stop}" for axis in stage.axes)
    return f"# stage {stage.name}" + (loops and f", for {loops}")


def format_stage(stage: Stage) -> str:
    value = format_expr(stage.body)
    if stage.reduction:
        loops = "".join(f" for {axis.name} in range({axis.stop})" for axis in stage.reduced)
        value = f"{REDUCTION_NAMES[stage.reduction]}({value}{loops})"
    return f"{format_element(stage.tensor, stage.element)} = {value}"


def format_function(function: Function, name: str = "kernel") -> str:
    sizes = [f"{size}: int64" for size in function.parameters]
    arguments = ", ".join([*map(_declaration, function.arguments), *sizes])
    first = [format_function(each.function, "prepare") + "\n" for each in function.preparations]
    return "\n".join([*first, f"def {name}({arguments}):", *_lines(function.body, "    ")])


def _declaration(buffer: Buffer) -> str:
    shape = buffer.actual.dims if buffer.actual else buffer.shape
    return f"{buffer.name}: {format_element(buffer.type, shape)}"


def format_expr(expr: Expr, outer: int = 0) -> str:
    """`outer` is the least precedence that needs no parentheses here."""
    match expr:
        case Const(value, type):
            return str(np.dtype(type).type(value))
        case IndexValue(index, type):
            return f"{type}({index})"
        case Load(tensor, indices, _, None):
            return format_element(tensor, indices)
        case Load(tensor, indices, _, Const() as border):
            return format_element(f"pad({tensor}, {format_expr(border)})", indices)
        case Load(tensor, indices):
            return format_element(f"edge({tensor})", indices)
        case Where(conditions, then, otherwise):
            level = 0
            text = f"{format_expr(then, 1)} if {_test(conditions)} else {format_expr(otherwise)}"
        case Op("gather"):
            load, data = gathered(expr)
            given = [format_expr(data[n]) if n in data else i for n, i in enumerate(load.indices)]
            return format_element(load.tensor, given)
        case Op(name, (left, right)) if name in INFIX:
            symbol, level = INFIX[name]
            text = f"{format_expr(left, max(level, 2))} {symbol} {format_expr(right, level + 1)}"
        case Op(name, args, type):
            return f"{type if name == 'cast' else name}({', '.join(map(format_expr, args))})"
    return f"({text})" if level < outer else text


def _lines(body: Body, indent: str) -> Iterator[str]:
    if not body:
        yield indent + "pass"
    for stmt in body:
        match stmt:
            case For(name, start, stop, kind, inside):
                bounds = str(stop) if start == Index() else f"{start}, {stop}"
                yield f"{indent}for {name} in {'range' if kind == 'serial' else kind}({bounds}):"
                yield from _lines(inside, indent + "    ")
            case If(conditions, then, otherwise):
                yield f"{indent}if {_test(conditions)}:"
                yield from _lines(then, indent + "    ")
                if otherwise:
                    yield f"{indent}else:"
                    yield from _lines(otherwise, indent + "    ")
            case Alloc(buffer, inside):
                note = "  # shared" if buffer.shared else ""
                yield f"{indent}{_declaration(buffer)}{note}"
                yield from _lines(inside, indent)
            case Let(name, value, inside):
                yield f"{indent}{name} = {format_expr(value)}"
                yield from _lines(inside, indent)
            case Store(tensor, indices, value, stream):
                note = "  # streamed" if stream else ""
                yield f"{indent}{format_element(tensor, indices)} = {format_expr(value)}{note}"
            case Prefetch(tensor, indices):
                yield f"{indent}prefetch({format_element(tensor, indices)})"
            case Check(failures, line):
                yield f"{indent}if {format_expr(failures)}: raise IndexError  # line {line}"
            case Barrier():
                yield f"{indent}barrier()"


def format_element(name: str, indices: Sequence[object]) -> str:
    return f"{name}[{', '.join(map(str, indices))}]" if indices else name


def _test(conditions: tuple[Index, ...]) -> str:
    return " and ".join(
        f"{-Index(condition.terms)} < {condition.const + 1}"
        if all(c < 0 for _, c in condition.terms)
        else f"{Index(condition.terms)} >= {-condition.const}"
        for condition in conditions
    )

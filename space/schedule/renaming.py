"""Carries a schedule over to a program that has the same stages under other names."""

import ast
import re
from collections.abc import Mapping

from space.ir.names import underscored
from space.ir.program import Workload
from space.schedule.step import STEPS
from space.schedule.text import parse, read_name


def renamed_schedule(schedule: str, old: Workload, new: Workload) -> str:
    """The schedule has no `part` line. What it names is matched by its place in the program."""
    pairs = list(zip(old.program.stages, new.program.stages, strict=True))
    stages = {theirs.name: ours.name for theirs, ours in pairs}
    tensors = {theirs.tensor: ours.tensor for theirs, ours in pairs}
    for theirs, ours in pairs:
        tensors = dict(zip(theirs.reads, ours.reads, strict=False)) | tensors
    lines = parse(schedule)
    taken = {*new.program.tensors, *new.sizes}.union(*[ours.domain for _, ours in pairs])
    made: dict[str, str] = {}
    for name in [name for line in lines for name in line.names]:
        stem, bar, rest = name.partition("_")
        made[name] = underscored(stages.get(stem, stem).replace(".", "_") + bar + rest, taken)
        taken.add(made[name])
    return "\n".join(
        (", ".join([made[name] for name in line.names]) + " = ") * bool(line.names)
        + _call(line.call, stages, tensors, made)
        for line in lines
    )


def _call(
    call: ast.Call, stages: Mapping[str, str], tensors: Mapping[str, str], made: Mapping[str, str]
) -> str:
    def argument(node: ast.expr, kind: str) -> str:
        if not isinstance(node, ast.Name | ast.Attribute) or kind.startswith(("int", "TypeName")):
            return ast.unparse(node)
        words = [made.get(word, word) for word in read_name(node).split(".")]
        is_copy = any(re.fullmatch(r"copy\d*", word) for word in words[1:2])
        names = tensors if kind.startswith("TensorName") or is_copy else stages
        for count in range(len(words), 0, -1):  # a stage's own name may have dots
            if (start := ".".join(read_name(node).split(".")[:count])) in names:
                return ".".join([names[start], *words[count:]])
        return ".".join(words)

    name = ast.unparse(call.func)
    parameters = STEPS[name].signature.parameters if name in STEPS else {}
    kinds = [str(each.annotation) for each in parameters.values()] or [""]
    given = [argument(node, kinds[min(n, len(kinds) - 1)]) for n, node in enumerate(call.args)]
    for keyword in call.keywords:
        kind = parameters[str(keyword.arg)].annotation if keyword.arg in parameters else ""
        given.append(f"{keyword.arg}={argument(keyword.value, kind)}")
    return f"{name}({', '.join(given)})"

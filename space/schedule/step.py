"""The registry of steps. A step's annotations say how each of its arguments is read."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from space.errors import ScheduleError, suggest
from space.ir.types import TYPES
from space.schedule.limits import check_growth
from space.schedule.nest import Nest
from space.schedule.text import Directive, read_flag, read_integer, read_name

LoopName = str
StageName = str
TensorName = str
TypeName = str
Names = tuple[str, ...]  # what the line binds, for a step that makes loops or a stage
StepFunction = TypeVar("StepFunction", bound=Callable[..., Nest])


@dataclass(frozen=True)
class Step:
    function: Callable[..., Nest]
    signature: inspect.Signature  # of the arguments that a schedule gives
    binds: int
    must_bind: bool

    def apply(self, nest: Nest, line: Directive) -> Nest:
        self._check_names(nest, line)
        try:
            keywords = {keyword.arg or "**": keyword.value for keyword in line.call.keywords}
            bound = self.signature.bind(*line.call.args, **keywords)
        except TypeError as error:
            raise ScheduleError(
                f"{str(error).capitalize()}. {line.step} takes "
                f"{', '.join(self.signature.parameters)}."
            ) from None
        for name, given in bound.arguments.items():
            kind = self.signature.parameters[name].annotation
            if isinstance(given, tuple):
                bound.arguments[name] = tuple([_read(nest, kind, node) for node in given])
            else:
                bound.arguments[name] = _read(nest, kind, given)
        names = [line.names] if self.binds else []
        result = self.function(nest, *names, *bound.args, **bound.kwargs)
        check_growth(nest, result)
        return result

    def _check_names(self, nest: Nest, line: Directive) -> None:
        if len(line.names) != self.binds and (line.names or self.must_bind):
            form = ("", "name = ", "outer, inner = ")[self.binds]
            raise ScheduleError(f"Write this step as `{form}{line.step}(...)`.")
        for name in line.names:
            if nest.uses(name) or line.names.count(name) > 1:
                raise ScheduleError(f"The name {name} is taken. Choose another.")


STEPS: dict[str, Step] = {}


def step(binds: int = 0, must_bind: bool = True) -> Callable[[StepFunction], StepFunction]:
    def register(function: StepFunction) -> StepFunction:
        given = list(inspect.signature(function).parameters.values())[2 if binds else 1 :]
        STEPS[function.__name__] = Step(function, inspect.Signature(given), binds, must_bind)
        return function

    return register


def _read(nest: Nest, annotation: str, node: ast.expr) -> object:
    kind, optional, _ = annotation.partition(" | None")
    if optional and isinstance(node, ast.Constant) and node.value is None:
        return None
    match kind:
        case "int":
            return read_integer(node, {**nest.workload.sizes, "threads": nest.workload.threads})
        case "bool":
            return read_flag(node)
        case "LoopName":
            return nest.loop(read_name(node))
        case "StageName":
            return nest.plan(read_name(node)).stage.name
    name = read_name(node)
    word, known = ("type", TYPES) if kind == "TypeName" else ("tensor", nest.tensors)
    if name not in known:
        raise ScheduleError(f"There is no {word} {name}. {suggest(name, known)}")
    return name

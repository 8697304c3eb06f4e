"""Lifts each reduction that is nested in a line into a stage of its own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from space.analysis.ranges import Ranges
from space.errors import InputError
from space.frontend.formula.generators import Range
from space.frontend.formula.syntax import Line
from space.frontend.formula.unsized import UnsizedStage
from space.frontend.formula.values import FALSE, TRUE, Value, choose, convert
from space.ir.expr import (
    Const,
    Expr,
    IndexValue,
    Load,
    Op,
    Where,
    cast,
    identity,
    map_loads,
    redirect,
    variables,
)
from space.ir.index import variable
from space.ir.types import accumulator_type, is_float, is_integer

REDUCTIONS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
SEARCHES = {"argmin": "min", "argmax": "max"}


class Lifter:
    """Collects one line's reductions. They are numbered until `finish` gives them their names."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.functions: dict[str, str] = {}  # in source order
        self.stages: dict[str, UnsizedStage] = {}  # in running order

    def reserve(self, function: str) -> str:
        name = str(len(self.functions))
        self.functions[name] = function
        return name

    def lift(
        self,
        name: str,
        body: Expr,
        ranges: Sequence[Range],
        keep: Expr,
        enclosing: Sequence[str],
        guards: Sequence[Expr],
    ) -> Expr:
        """Add the stages of a reduction, and return the read of its result."""
        function, loops = self.functions[name], tuple(each.loop for each in ranges)
        used = variables(body) | variables(keep)
        used.update(*[end.variables() for loop in loops for end in loop.starts + loop.stops])
        position = _flat_position(function, ranges, keep) if function in SEARCHES else None
        if position:
            used |= variables(position)
        guard: Expr = TRUE
        for test in reversed(guards):
            if variables(test) & used:
                guard = choose(test, guard, FALSE)
        axes = tuple(axis for axis in enclosing if axis in used | variables(guard))

        def add(name: str, reduction: str, body: Expr, type: str, search: bool = False) -> Load:
            stage = UnsizedStage(
                name, name, type, axes, body, self.line, None, reduction, loops, keep
            )
            self.stages[name] = replace(stage, guard=guard, role="lifted", is_search=search)
            return Load(name, tuple(map(variable, axes)), type)

        if not position:
            return add(name, REDUCTIONS[function], body, accumulator_type(function, body.type))
        best = add(f"{name}.{SEARCHES[function]}", SEARCHES[function], body, body.type)
        wins: Expr = Op("eq", (body, best), "bool")
        if is_float(body.type):
            wins = Op("or", (wins, Op("ne", (body, body), "bool")), "bool")
        # Positions that fit 32 bits leave room for twice the lanes.
        fits = (
            all(not each.count.variables() for each in ranges)
            and prod(Ranges().bounds(r.count)[1] for r in ranges) < 2**31
        )
        type = "int32" if fits else "int64"
        candidate = choose(wins, replace(position, type=type), identity("min", type))
        return cast(add(name, "min", candidate, type, search=True), "int64")

    def cast(self, value: Value, type: str) -> Expr:
        """Convert a value. An integer sum or product accumulates only the bits that are kept."""
        load = value.expr
        if isinstance(load, Load) and load.tensor in self.stages:
            stage = self.stages[load.tensor]
            is_wide = stage.type in ("int64", "uint64")
            if stage.reduction in ("add", "mul") and is_wide and is_integer(type):
                self.stages[load.tensor] = replace(stage, type=type)
                return replace(load, type=type)
        return convert(value, type)

    def without_zero_sums(self, body: Expr) -> Expr:
        """An `assert` that counts bytes above 255 needs no pass over them."""
        zero = Const(0, "int64")
        idle = [n for n, s in self.stages.items() if s.reduction == "add" and s.body == zero]
        return map_loads(body, lambda load: cast(zero, load.type) if load.tensor in idle else load)

    def finish(self, own: UnsizedStage) -> list[UnsizedStage]:
        """The line's stages under their lasting names, with the line's own stage last."""
        if isinstance(own.body, Load) and own.body.tensor in self.stages:
            whole = self.stages.pop(own.body.tensor)
            own = replace(own, body=whole.body, reduction=whole.reduction, loops=whole.loops)
            own = replace(own, keep=whole.keep, is_search=whole.is_search)
            if self.functions[whole.name] in REDUCTIONS:
                del self.functions[whole.name]
        names, seen = {}, Counter[str]()
        for number, function in self.functions.items():
            seen[function] += 1
            names[number] = f"{own.name}.{function}{seen[function] if seen[function] > 1 else ''}"
            if function in SEARCHES:
                names[f"{number}.{SEARCHES[function]}"] = f"{names[number]}.{SEARCHES[function]}"

        lifted = [
            replace(d, name=names[n], tensor=names[n], time=own.time)
            for n, d in self.stages.items()
        ]
        return [
            replace(stage, body=redirect(stage.body, names), keep=redirect(stage.keep, names))
            for stage in (*lifted, own)
        ]


def index_tests(condition: Expr, outcome: bool) -> Expr:
    """A test of indices alone that holds wherever `condition` can have this outcome."""
    match condition:
        case Where(conditions, then, otherwise):
            return Where(conditions, index_tests(then, outcome), index_tests(otherwise, outcome))
    return FALSE if condition == (FALSE if outcome else TRUE) else TRUE


def _flat_position(function: str, ranges: Sequence[Range], keep: Expr) -> IndexValue:
    if keep != TRUE or any(each.count.variables() for each in ranges[1:]):
        raise InputError(
            f"{function} counts positions in a box, so it takes no `if`, and only its first range "
            "may vary in length. Give the other elements a value that loses: `x if c else inf`."
        )
    position = ranges[0].position
    for each in ranges[1:]:
        position = position * each.count + each.position
    return IndexValue(position)

"""Walks a function's statements once, and records the stores that they make."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from space.errors import InputError
from space.frontend.loops.calls import scalar
from space.frontend.loops.captures import Captures
from space.frontend.loops.expressions import (
    FUNCTIONS,
    Carried,
    Expressions,
    Stale,
    Unusable,
    undecorated,
)
from space.frontend.loops.idioms import (
    Search,
    as_choice,
    as_guarded,
    assigned,
    exits,
    is_only_updated,
    one_by_one,
    search_in,
    winner,
)
from space.frontend.loops.logic import negate
from space.frontend.loops.numba_helpers import declared_locals, under_its_rules
from space.frontend.loops.recorder import Restart
from space.frontend.loops.scalars import choose, common
from space.frontend.loops.sequences import consumed, items_of, like
from space.frontend.loops.stores import ForLoop
from space.frontend.loops.views import ArrayRef, fill
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import Number, Position, Term, position
from space.frontend.terms.promotion import number
from space.ir.index import constant, variable

RESULT = "return"  # the variable that holds what is returned, which no source can name
DEEPEST_CALL = 24

_ENDS_EARLY = "A kernel's loops cannot end early. Put the rest of the body under an `if`."
_REFUSALS: dict[type[ast.AST], str] = {
    ast.While: "A kernel's loops have a known length. Write `for _ in range(n)`.",
    ast.Break: _ENDS_EARLY,
    ast.Return: _ENDS_EARLY,
    ast.FunctionDef: "Define a helper outside the kernel.",
}


@dataclass(frozen=True)
class Source:
    file: str
    lines: Sequence[str]  # of the whole file
    node: ast.FunctionDef | ast.Lambda

    def place(self, line: int, kernel_line: int | None = None) -> SourceLine:
        return SourceLine(self.file, line, self.lines[line - 1].strip(), kernel_line or line)


FindSource = Callable[[FunctionType], Source]


class Statements(Expressions):
    def __init__(
        self, function: FunctionType, captures: Captures, find: FindSource, depth: int = 0
    ) -> None:
        super().__init__(function, captures)
        self.find, self.depth, self.source = find, depth, find(function)
        self.called_from = self.recorder.place.kernel_line if depth else None
        self.loops = 0  # that are open in this function, unrolled ones included

    def run(self, arguments: Mapping[str, Any]) -> Any:
        self.variables = {name: self._kept(name, value) for name, value in arguments.items()}
        self.variables[RESULT] = None
        body = self.source.node.body
        self._block(body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)])
        return self.resolve("The result", self.variables[RESULT])

    def inline(self, decorated: Any, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        helper = undecorated(decorated)
        if self.depth >= DEEPEST_CALL:
            raise InputError(
                f"{helper.__name__} calls itself, or calls nest too deeply. Use a loop."
            )
        if declared_locals(decorated):
            raise InputError(f"{helper.__name__} declares its locals' types to Numba.")
        signature = inspect.signature(helper, follow_wrapped=False)
        try:
            given = signature.bind(*args, **named).arguments
        except TypeError as error:
            raise InputError(f"{helper.__name__}: {error}.") from None
        for name, parameter in signature.parameters.items():
            if "variadic" in parameter.kind.description:
                raise InputError(f"{helper.__name__} takes *args or **kwargs. Name each parameter.")
            given.setdefault(name, self.captures.lift(name, parameter.default))
        place = self.recorder.place
        run = Statements(helper, self.captures, self.find, self.depth + 1).run
        result = under_its_rules(decorated, run, given)
        self.recorder.place = place
        return result

    def _block(self, nodes: Sequence[ast.stmt]) -> None:
        """What follows an `if` that may leave the block becomes part of its branches."""
        for n, node in enumerate(nodes):
            self.recorder.step(self.source.place(node.lineno, self.called_from))
            if isinstance(node, ast.If) and exits(node):
                return self._if(node, nodes[n + 1 :])
            self._statement(node)
            if isinstance(node, ast.Return | ast.Continue):
                return None
        return None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Continue() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Assign() if simpler := one_by_one(node):
                self._block(simpler)
            case ast.Assign() if guarded := as_guarded(node):
                self._if(guarded, [])
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._whole(value, getattr(target, "id", "array")))
            case ast.Assign(targets, value):
                kept = self._kept("value", self.value(value))
                for target in targets:
                    self._assign(target, kept)
            case ast.AugAssign():
                self._update(node)
            case ast.If() if choice := as_choice(node):
                self._statement(choice)
            case ast.If():
                self._if(node, [])
            case ast.For(orelse=[]):
                self.loops += 1
                self._for(node)
                self.loops -= 1
            case ast.Expr(ast.Call() as value):
                self._whole(value, "array")
            case ast.Return(value) if not self.loops:
                self.variables[RESULT] = value and self._kept(
                    "result", self._whole(value, "result")
                )
            case ast.Assert(test):
                self._check(self.test(test))
            case ast.Raise():
                self._check(number(False))
            case _:
                raise InputError(_REFUSALS.get(type(node), "This cannot be part of a kernel."))

    def _whole(self, node: ast.expr, label: str) -> Any:
        """The value of a statement's whole expression, which alone may write arrays."""
        return self.call(node, label) if isinstance(node, ast.Call) else self.value(node)

    def _check(self, holds: Term) -> None:
        """An `assert` or a `raise` is settled now, from shapes and integer arguments."""
        if isinstance(holds, Number) and holds.value:
            return
        context = self.recorder.context
        for test in (holds, *context.tests):
            self.recorder.make_sizes(test)
        if isinstance(holds, Number) and not context.tests:
            raise InputError("The function raises an error here, for these arguments.")
        raise InputError("A kernel cannot raise an error that depends on data. Check it outside.")

    def _kept(self, name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return like(value, [self._kept(name, item) for item in value])
        return self.recorder.keep(name, value) if isinstance(value, Term) else value

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name) if isinstance(carried := self.variables.get(name), Carried):
                self._assign_carried(carried, scalar(value))
            case ast.Name(name):
                self.variables[name] = self._kept(name, value)
                if isinstance(value, Position):
                    self.recorder.sizes.spell(value.index, name)
            case ast.Tuple(parts) | ast.List(parts):
                value = consumed(self.recorder, value)
                if isinstance(value, ArrayRef) and value.axes:
                    row, length = items_of(self.recorder, value), value.shape[0]
                    if self.recorder.constant(length) == len(parts):
                        value = tuple(row.at(constant(n)) for n in range(len(parts)))
                if not isinstance(value, tuple) or len(value) != len(parts):
                    raise InputError(f"This needs {len(parts)} values on the right.")
                names = [getattr(part, "id", "value") for part in parts]
                for part, item in zip(parts, list(map(self._kept, names, value)), strict=True):
                    self._assign(part, item)
            case _:
                content = value if isinstance(value, ArrayRef) else scalar(value)
                fill(self.recorder, self._written(target), content)

    def _assign_carried(self, carried: Carried, value: Term) -> None:
        known = self.recorder.learnt.carried[carried.key]
        needed = common(carried.first, *known, value)
        if (needed.type, needed.weak) != (carried.cell.type, carried.cell.weak):
            known.append(value)
            raise Restart
        self.recorder.store(carried.cell, value)

    def _written(self, target: ast.expr) -> ArrayRef:
        if isinstance(target, ast.Subscript) and isinstance(
            array := self.value(target.value), ArrayRef
        ):
            return self.view(array, target)
        raise InputError("A kernel assigns only to its variables and to the elements of arrays.")

    def _update(self, node: ast.AugAssign) -> None:
        target = node.target
        old = self.variable(target.id) if isinstance(target, ast.Name) else self._written(target)
        value = self.value(node.value)
        if isinstance(old, ArrayRef) and type(node.op) in FUNCTIONS:
            content = value if isinstance(value, ArrayRef) else scalar(value)
            fill(self.recorder, old, content, FUNCTIONS[type(node.op)])
        else:
            self._assign(target, self.operate(node.op, old, value))

    def _if(self, node: ast.If, rest: Sequence[ast.stmt]) -> None:
        test, place = self.test(node.test), self.recorder.place
        if isinstance(test, Number):
            return self._block([*(node.body if test.value else node.orelse), *rest])
        before, outcomes = self.variables, []
        for passed, body in ((test, node.body), (negate(test), node.orelse)):
            self.variables = dict(before)
            with self.recorder.inside(tests=(passed,)):
                self._block([*body, *rest])
            outcomes.append(self.variables)
        self.recorder.place, (then, otherwise) = place, outcomes
        self.variables = then | otherwise
        for name in [name for name in then if name in otherwise]:
            self.variables[name] = self._merged(name, test, then[name], otherwise[name])
        return None

    def _merged(self, name: str, test: Term, then: Any, otherwise: Any) -> Any:
        if then is otherwise:
            return then
        for value in (then, otherwise):
            if isinstance(value, Stale | Unusable):
                return value
        if isinstance(then, Term) and isinstance(otherwise, Term):
            return self.recorder.keep(
                "result" if name == RESULT else name, choose(test, then, otherwise)
            )
        if isinstance(then, ArrayRef) and then == otherwise:
            return then
        if (
            isinstance(then, tuple)
            and type(then) is type(otherwise)
            and len(then) == len(otherwise)
        ):
            items = [self._merged(name, test, *pair) for pair in zip(then, otherwise, strict=True)]
            return next((item for item in items if isinstance(item, Unusable)), like(then, items))
        return Unusable(f"only a number can depend on the test in line {self.recorder.place.line}")

    def _for(self, node: ast.For) -> None:
        over = consumed(self.recorder, self.value(node.iter))
        if isinstance(over, tuple):
            for item in self._kept("item", over):
                self._assign(node.target, item)
                self._block(node.body)
            return
        items = items_of(self.recorder, over)
        name = node.target.id if isinstance(node.target, ast.Name) and items.at is position else "i"
        loop = self.recorder.new_loop(name, items.start, items.stop)
        search = search_in(node) if items.at is position and not loop.serial else None
        names = [name for name in assigned(node) if not (search and name == search.position)]
        outside = {name: self._enter(loop, name) for name in names if self._changes(name, node)}
        with self.recorder.inside(loop):
            self.variables |= outside
            self._assign(node.target, items.at(variable(loop.name)))
            self._block(node.body[:-1] if search else node.body)
            term = self._search_step(search) if search else None
        self.variables |= {
            name: value.cell if isinstance(value, Carried) else value
            for name, value in outside.items()
        }
        if search and term:
            self._search_end(search, loop, term, outside.get(search.best))

    def _search_step(self, search: Search) -> Term:
        """The term gets a name, so that it has one value in both passes over it."""
        self.recorder.place = self.source.place(search.term.lineno, self.called_from)
        term = self.recorder.name("term", scalar(self.value(search.term)))
        best = self.variable(search.best)
        self._assign(
            ast.Name(search.best), choose(self.operate(search.beats, term, best), term, best)
        )
        return term

    def _search_end(self, search: Search, loop: ForLoop, term: Term, best: Any) -> None:
        if not isinstance(best, Carried):
            raise InputError("A search for a position runs along one loop. Search each row first.")
        won = self.operate(search.beats, term, best.first)
        tests = (self.operate(ast.Eq(), term, best.cell), won)
        found, where = winner(self.recorder, loop, tests, first=search.is_strict)
        before = scalar(self.variable(search.position))
        self._assign(ast.Name(search.position), choose(found, where, before))

    def _changes(self, name: str, node: ast.For) -> bool:
        before = self.variables.get(name)
        if isinstance(before, ArrayRef):
            return not is_only_updated(name, node)
        return not isinstance(before, Carried)  # by an outer loop

    def _enter(self, loop: ForLoop, name: str) -> Any:
        """What a variable that the loop assigns holds when an iteration begins."""
        key, before = (loop.name, name), self.variables.get(name)
        if isinstance(before, ArrayRef):
            return Unusable("a loop binds it anew. In place of swapping arrays, copy one")
        if not isinstance(before, Term | Stale):
            return Unusable("a loop assigns it. Give it a number before that loop")
        if key not in self.recorder.learnt.carried:
            return Stale(key)
        first = self.variable(name)
        kind = common(first, *self.recorder.learnt.carried[key])
        cell = replace(self.recorder.local(name, kind.type), weak=kind.weak)
        self.recorder.store(cell, first)
        return Carried(key, cell, first)

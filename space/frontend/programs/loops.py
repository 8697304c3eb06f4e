"""`for` and `while`. A loop is read again until its variables can hold all that it gives them."""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

from space.errors import InputError
from space.frontend.loops.logic import negate
from space.frontend.loops.sequences import List
from space.frontend.programs import numbers
from space.frontend.programs.builtin import MOST_UNROLLED
from space.frontend.programs.code import Block, Body, For, If, Jump, Repeat, View
from space.frontend.programs.complexes import Scalar
from space.frontend.programs.joins import (
    REFUSED,
    UNBOUND,
    Join,
    Misfit,
    holder,
    is_same,
    memories,
    move,
    snapshot,
)
from space.frontend.programs.lists import Growing
from space.frontend.programs.liveness import stored
from space.frontend.programs.statements import Statements
from space.frontend.programs.values import Items, items_of, settled
from space.frontend.programs.writer import Ended, facts_of
from space.frontend.terms.nodes import Number, Position, Read, Term, index_of
from space.frontend.terms.promotion import INTEGERS_FIT, WIDEN
from space.ir.index import variable
from space.ir.types import is_integer, limits

MOST_READINGS = 10

Loop = ast.For | ast.While
Iteration = Callable[[], None]


class Loops(Statements):
    returns: Join

    def loop(self, node: Loop) -> None:
        w, breaks, iterated = self.w, Join(self.w), list(self.w.iterated)
        over = (
            settled(w, self.operand(node.iter), "items", self.is_library)
            if isinstance(node, ast.For)
            else None
        )
        is_long = isinstance(over, tuple) and len(over) > MOST_UNROLLED
        if isinstance(node, ast.For) and (
            not isinstance(over, tuple) or (is_long and _are_numbers(over))
        ):
            over = items_of(w, over)
        with suppress(Ended), w.inside(body := Body()):
            if not isinstance(over, tuple):
                self._settle(node, over, breaks)
            elif isinstance(node, ast.For):
                self._unroll(node, over, breaks)
            w.iterated = iterated
            self.block(node.orelse)
            breaks.arrive(self.variables)
        w.iterated, w.place = iterated, self.place(node)
        self.variables = breaks.close(body, self.live.after[node])

    def _unroll(self, node: ast.For, items: Sequence[Any], breaks: Join) -> None:
        for item in items:
            with self.w.inside(body := Body()):
                again = self._iteration(node, breaks, lambda: self.assign(node.target, item))  # noqa: B023
            self.variables = again.close(body, self.live.head[node])

    def _iteration(self, node: Loop, breaks: Join, begin: Iteration) -> Join:
        """The paths on which it goes on to the next one."""
        again = Join(self.w)
        self.jumps.append({ast.Break: breaks, ast.Continue: again})
        try:
            with suppress(Ended):
                self.w.place = self.place(node)
                begin()
                self.block(node.body)
                again.arrive(self.variables)
        finally:
            self.jumps.pop()
        return again

    def _settle(self, node: Loop, items: Items | None, breaks: Join) -> None:
        w, before, number = self.w, self.variables, self.w.number()
        arrays = {name for name, x in before.items() if isinstance(x, View | List | Growing)}
        changed = {*stored(node)} - arrays | {*stored(node, updates=False)}
        seen = {
            name: [before.get(name, UNBOUND)] for name in sorted(changed & self.live.head[node])
        }
        unchanged = {name: value for name, value in before.items() if name not in changed}
        marks, types = (len(w.causes), len(self.returns.paths), len(w.body)), dict[str, str]()
        is_guess, may_guess = False, not (WIDEN.get() or INTEGERS_FIT.get())
        for _ in range(MOST_READINGS):
            del w.causes[marks[0] :], self.returns.paths[marks[1] :], w.body[marks[2] :]
            breaks.paths.clear()
            w.place = self.place(node)
            for name, type in types.items():
                seen[name][0] = settled(w, numbers.adopted(w, before[name], type))
            head = {name: holder(w, name, values, number) for name, values in seen.items()}
            for name, value in head.items():
                move(w, value, seen[name][0])
            self.variables = unchanged | head
            with _guessing(is_guess):
                again, can_end = self._repeat(node, items, breaks, head)
                cells = {k: x for k, x in head.items() if isinstance(x, Read) and k not in types}
                met = {k: w.adopted[x] for k, x in cells.items() if x in w.adopted}
                if new := {
                    k: type for k, type in met.items() if self._may_fit(before.get(k), type)
                }:
                    types |= new
                    continue
                has_misfits = self._go_round(again, head, seen, number)
            if not (has_misfits or is_guess):
                lost = {
                    name for _, path in again.paths for name in head if path.get(name) is REFUSED
                }
                self.variables = unchanged | head | dict.fromkeys(lost, REFUSED)
                if not can_end:
                    raise Ended
                return
            for values in seen.values():
                values[0] = self._narrowed(*values)
            if is_guess := may_guess and any(map(self._may_be_too_wide, seen.values())):
                seen, may_guess = {name: values[:1] for name, values in seen.items()}, False
        raise InputError("The types of this loop's variables do not settle.")

    def _may_fit(self, value: Any, type: str) -> bool:
        """One that is known not to fit stays wide, since the loop may never compute with it."""
        if not isinstance(value, Term) or (index := index_of(value)) is None:
            return isinstance(value, Term)
        low, high = map(int, limits(type))
        return self.w.bounds.holds(index - low, -index + high)

    def _is_given(self, value: Any) -> bool:
        """Whether it is a Python integer that is a literal or an argument."""
        is_argument = isinstance(value, Position) and value.index.name in self.w.bounds.values
        return (is_argument or isinstance(value, Number)) and value.weak and value.type == "int64"

    def _may_be_too_wide(self, values: Sequence[Any]) -> bool:
        """After `total = 0`, adding an int8 gives an int8, and the variable wraps from then on.

        But where that sum meets the Python integer of a path that has added nothing yet, both
        become an int64. One reading that takes Python's integers to fit finds the narrow type.
        """
        wide = [x for x in values if isinstance(x, Term) and x.type == "int64" and not x.weak]
        return self._is_given(values[0]) and bool(wide)

    def _narrowed(self, first: Any, *later: Any) -> Any:
        """An argument that fits takes the narrow type that the loop gives it, as a literal does."""
        are_typed = later and all(isinstance(x, Term) and not x.weak for x in later)
        if not (isinstance(first, Position) and self._is_given(first) and are_typed):
            return first
        type, _ = numbers.common(*later)
        if WIDEN.get() or not is_integer(type) or type.endswith("64"):
            return first
        low, high = map(int, limits(type))
        fits = self.w.bounds.holds(first.index - low, -first.index + high)
        return numbers.convert(first, type) if fits else first

    def _repeat(
        self, node: Loop, items: Items | None, breaks: Join, head: dict[str, Any]
    ) -> tuple[Join, bool]:
        """Write the loop, but for its way round. Also whether it can end by itself."""
        w, body, ended = self.w, Body(), self.w.fresh("ended")
        names = [w.fresh(next(stored(node), "i")) for _ in items.ends] if items else []
        tests = []

        def begin() -> None:
            if isinstance(node, ast.For) and items:
                self.assign(node.target, items.at(*map(variable, names)))
            elif isinstance(node, ast.While):
                tests.append(test := self.test(node.test))
                w.emit(If(negate(test), [Jump(ended)], []))
                w.bounds.learn(*facts_of(test))
                if isinstance(test, Number) and not test.value:
                    raise Ended

        for name, (start, stop) in zip(names, items.ends if items else (), strict=True):
            w.bounds.declare(name, start, stop - 1)
        outer = w.carried, w.in_counted_loop
        w.carried += tuple(memories(tuple(head.values())))
        w.in_counted_loop |= bool(items)
        try:
            with w.inside(body):
                again = self._iteration(node, breaks, begin)
        finally:
            w.carried, w.in_counted_loop = outer
        loop: Body = [Block(again.label, body)]
        for name, ends in reversed(list(zip(names, items.ends if items else (), strict=True))):
            loop = [For(name, *ends, loop, self.place(node), source=_source(node))]
        w.emit(*loop if items else [Block(ended, [Repeat(loop)])])
        return again, not any(isinstance(test, Number) and test.value for test in tests)

    def _go_round(
        self, again: Join, head: dict[str, Any], seen: dict[str, list[Any]], number: int
    ) -> bool:
        """Assign the head's variables on each path. True if one of them needs another type."""
        w, misfits = self.w, False
        for body, values in again.paths:
            new = {name: values.get(name, UNBOUND) for name in head}
            new = {k: x for k, x in new.items() if x is not REFUSED and not is_same(x, head[k])}
            with w.inside(body):
                copies = {
                    name: snapshot(w, x) if len(new) > 1 or isinstance(x, tuple | View) else x
                    for name, x in new.items()
                }
                for name, value in copies.items():
                    try:
                        move(w, head[name], value, number)
                    except Misfit:
                        seen[name].append(new[name])
                        misfits = True
                w.emit(Jump(again.label))
        return misfits


@contextmanager
def _guessing(is_guess: bool) -> Iterator[None]:
    token = INTEGERS_FIT.set(is_guess or INTEGERS_FIT.get())
    try:
        yield
    finally:
        INTEGERS_FIT.reset(token)


def _source(node: Loop) -> Literal["for", "prange"]:
    match getattr(node, "iter", None):
        case ast.Call(ast.Name("prange") | ast.Attribute(_, "prange")):
            return "prange"
    return "for"


def _are_numbers(items: tuple[Any, ...]) -> bool:
    return all(isinstance(item, Scalar) for item in items)

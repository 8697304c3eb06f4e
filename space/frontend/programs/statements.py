"""Walks a function's statements, and writes their serial code."""

import ast
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from space.errors import InputError
from space.frontend.loops.logic import negate
from space.frontend.loops.numba_helpers import converted
from space.frontend.loops.sequences import List
from space.frontend.programs import calls, exits, ufuncs
from space.frontend.programs.arrays import Lazy, Selected
from space.frontend.programs.builtin import Spent, unrolled
from space.frontend.programs.code import Body, If, View
from space.frontend.programs.expressions import OPERATORS, Expressions, Poisoned
from space.frontend.programs.failures import BadValue
from space.frontend.programs.joins import REFUSED, UNBOUND, Join, move
from space.frontend.programs.lists import Growing
from space.frontend.programs.liveness import SCOPES, Liveness, loaded, stored
from space.frontend.programs.values import items_of, settled
from space.frontend.programs.writer import Cause, Ended, facts_of
from space.frontend.terms.equations import SourceLine
from space.frontend.terms.nodes import FALSE, TRUE, Number, Op, Read, Term, Test, position, walk
from space.frontend.terms.promotion import WIDEN
from space.ir.index import constant
from space.ir.types import is_integer


class Statements(Expressions):
    live: Liveness
    is_library: bool
    declared: Mapping[str, Any]  # Numba's types of some variables
    jumps: list[dict[type[ast.stmt], Join]]  # for `break` and `continue` in each open loop

    @abstractmethod
    def place(self, node: ast.stmt) -> SourceLine: ...

    @abstractmethod
    def loop(self, node: ast.For | ast.While) -> None: ...

    @abstractmethod
    def leave(self, value: Any) -> NoReturn:
        """Return from the function."""

    def block(self, nodes: Sequence[ast.stmt]) -> None:
        """It raises `Ended` if no path reaches its end."""
        for n, node in enumerate(nodes):
            self.w.place = self.place(node)
            self.w.lines.add(self.w.place.kernel_line)
            try:
                self._statement(node, nodes[n + 1 :])
            except (InputError, Poisoned) as error:
                if self.is_library:
                    raise
                self._refuse(node, error)

    def _refuse(self, node: ast.stmt, error: Exception) -> None:
        """Note why, and go on to look for the other causes."""
        w, place = self.w, self.place(node)
        reasons = [str(error)] if isinstance(error, InputError) else []
        inner = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.stmt)]
        for part in () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node):
            for each in ast.walk(part) if part not in inner else ():
                if isinstance(each, ast.Call) and not isinstance(node, ast.Raise):
                    try:
                        self.require_known(self.captured_function(each.func) or len)
                    except InputError as unknown:
                        reasons.append(str(unknown))
        w.causes += [Cause(place, reason) for reason in dict.fromkeys(reasons)]
        updated = {name for name, value in self.variables.items() if isinstance(value, View)}
        lost = dict.fromkeys({*stored(node)} - updated | {*stored(node, updates=False)}, REFUSED)
        self.jumps.append({ast.Break: Join(w), ast.Continue: Join(w)})
        before = self.variables
        for body in () if isinstance(node, ast.FunctionDef) else _bodies(node):
            self.variables = before | lost
            with suppress(Ended), w.inside([]):
                self.block(body)
        self.jumps.pop()
        self.variables = before | lost
        if isinstance(node, ast.Return):
            self.leave(REFUSED)

    def _statement(self, node: ast.stmt, following: Sequence[ast.stmt]) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Assign([ast.Name(name)], value) if self._is_fused(name, following):
                self._bind(name, self.value(value), is_lazy=True)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if self._is_apart(node):
                for target, value in zip(targets, values, strict=True):
                    self.assign(target, self.value(value))
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value(value))
            case ast.Assign(targets, value):
                kept = settled(self.w, self.value(value))
                for target in targets:
                    self.assign(target, kept)
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                settled(self.w, self.value(value))
            case ast.If(test, body, otherwise):
                is_guard = len(body) == 1 and isinstance(body[0], ast.Raise)
                self._if(node, self._decided(self.test(test), is_guard), body, otherwise)
            case ast.Assert(test, message):
                failing = self._decided(negate(self.test(test)), is_guard=True)
                error = ast.Call(ast.Constant(AssertionError), [message] if message else [], [])  # type: ignore[arg-type]
                self._if(node, failing, [ast.copy_location(ast.Raise(error), node)], [])
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                self.jumps[-1][type(node)].arrive(self.variables)
                raise Ended
            case ast.Return(value):
                self.leave(self.value(value) if value else None)
            case ast.Raise(ast.expr() as error, None):
                self._raise(error)
            case ast.FunctionDef(name, decorator_list=[]):
                self.variables[name] = self.closure(node)
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                self.variables |= dict.fromkeys(stored(node), UNBOUND)
            case _:
                raise InputError("This kind of statement cannot be compiled.")

    def _is_apart(self, node: Any) -> bool:
        """Whether `a, b = x, y` is `a = x; b = y`, in which sums stay recognizable."""
        targets, values = node.targets[0].elts, node.value.elts
        is_plain = len(targets) == len(values) and not self.may_write(node)
        return is_plain and all(
            isinstance(target, ast.Name)
            and target.id not in loaded(*values[n + 1 :])
            and not isinstance(values[n], ast.Starred)
            for n, target in enumerate(targets)
        )

    def _is_fused(self, name: str, following: Sequence[ast.stmt]) -> bool:
        """Whether an array is read once, before anything is written, and so need not be stored."""
        for node in following:
            if not isinstance(node, ast.Assign | ast.AugAssign | ast.Return) or self.may_write(
                node
            ):
                return False
            if uses := loaded(node).count(name):
                is_dead = name not in self.live.after[node] or isinstance(node, ast.Return)
                is_plain = not any(isinstance(each, SCOPES) for each in ast.walk(node))
                return uses == 1 and is_dead and is_plain and name not in stored(node)
            if not isinstance(node, ast.Assign) or name in stored(node):
                return False
            if not all(isinstance(target, ast.Name) for target in node.targets):
                return False
        return False

    def assign(self, target: ast.expr, value: Any) -> None:
        w = self.w
        match target:
            case ast.Name(name):
                self._bind(name, value, self.is_library)
            case ast.Tuple(parts) | ast.List(parts):
                items = self._unpacked(calls.present(w, value), len(parts))
                names = [getattr(part, "id", "value") for part in parts]
                kept = [settled(w, *x, self.is_library) for x in zip(items, names, strict=True)]
                for part, item in zip(parts, kept, strict=True):
                    self.assign(part, item)
            case ast.Subscript(owner, key):
                if getattr(owner, "attr", "") == "flat" and not isinstance(value, Term):
                    raise InputError(".flat repeats or cuts what it is given. Use .reshape(-1).")
                value = settled(w, value) if self.may_write(target) else value
                array, at = self.operands([owner, key])
                calls.set_item(w, array, at, calls.present(w, value))
            case ast.Attribute(owner, "real" | "imag"):
                calls.set_item(w, self.value(target), Ellipsis, calls.present(w, value))
            case _:
                raise InputError("Compiled code assigns to variables, and to elements.")

    def _bind(self, name: str, value: Any, is_lazy: bool) -> None:
        if (
            isinstance(value, Spent) or getattr(value, "is_iterator", False)
        ) and not self.is_library:
            raise InputError("An iterator cannot be given a name. Loop over it where it is made.")
        value = converted(value, self.declared[name]) if name in self.declared else value
        old = self.variables.get(name)
        kind = (value.type, value.weak) if isinstance(value, Term) else None
        if isinstance(old, Read) and not old.tensor.is_final and kind == (old.type, old.weak):
            return move(self.w, old, value)  # in place, so that a sum stays recognizable
        if isinstance(old, Read) and not old.tensor.is_final and _adopts(old, value):
            self.w.adopted[old] = value.type
        self.variables[name] = settled(self.w, value, name, is_lazy)
        return None

    def _unpacked(self, value: Any, count: int) -> Sequence[Any]:
        if (found := unrolled(value)) is None:
            items = items_of(self.w, value)
            self.w.iterated = [each for each in self.w.iterated if each is not value]
            problem = f"This unpacks {{}} values into {count}."
            self.w.check(Test(items.count - count, True), BadValue, problem, position(items.count))
            found = tuple(items.nth(constant(n)) for n in range(count))
        if len(found) != count:
            self.w.fail(BadValue, f"This unpacks {len(found)} values into {count}.")
        return found

    def _update(self, node: ast.AugAssign) -> None:
        w, target = self.w, node.target
        if isinstance(target, ast.Subscript):
            owner, key = self.operands([target.value, target.slice])
            key = settled(w, key, "key")
            old = self.item(owner, key)
        else:
            old = self.operand(target)
        old = settled(w, old) if self.may_write(node.value) else old
        value = self.operand(node.value)
        if isinstance(old, List | Growing) and isinstance(node.op, ast.Add):
            calls.attribute(w, old, "extend")(value)
            return
        new = calls.operate(w, OPERATORS[type(node.op)], old, value)
        if isinstance(old, View):
            ufuncs.write_out(w, old, new)
        if isinstance(old, Lazy | Selected):
            ufuncs.require_castable(w, new, old)
        if isinstance(target, ast.Subscript):
            if not (isinstance(old, View) and old.memory.roots & _roots(owner)):
                calls.set_item(w, owner, key, old if isinstance(old, View) else new)
        elif not isinstance(old, View):
            self.assign(target, new)

    def _decided(self, test: Term, is_guard: bool) -> Term:
        """A test of sizes that only raises is assumed not to, as those of the library are."""
        if (is_guard or self.is_library) and self.w.is_sure(negate(test)):
            return FALSE
        if self.is_library and self.w.is_sure(test):
            return TRUE
        return test

    def _if(self, node: ast.stmt, test: Term, *branches: Sequence[ast.stmt]) -> None:
        if isinstance(test, Number):
            return self.block(branches[not test.value])
        w, before, join, place = self.w, self.variables, Join(self.w), self.w.place
        bodies: tuple[Body, Body] = [], []
        w.emit(If(test, *bodies))
        for body, branch, outcome in zip(bodies, branches, (True, False), strict=True):
            self.variables = dict(before)
            with suppress(Ended), w.inside(body, *facts_of(test, outcome)):
                self.block(branch)
                join.arrive(self.variables)
        if len(join.paths) == 1:
            w.bounds.learn(*facts_of(test, join.paths[0][0] is bodies[0]))
        w.place, self.variables = place, join.finish(self.live.after[node])
        return None

    def _raise(self, node: ast.expr) -> NoReturn:
        is_call = isinstance(node, ast.Call) and not node.keywords
        kind = self.value(node.func if isinstance(node, ast.Call) and is_call else node)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise InputError("Compiled code raises a class of exception, or a call of one.")
        args = self.values(node.args) if isinstance(node, ast.Call) else []
        if self.is_library:
            self.w.fail(BadValue, *args)
        exits.leave(self.w, tuple(args), kind)


def _adopts(old: Read, value: Any) -> bool:
    """Whether a Python integer takes a NumPy type here, and from then on wraps as that does."""
    if not (isinstance(value, Op) and old.weak and old.type == "int64" and not WIDEN.get()):
        return False
    is_narrowed = value.name != "select" and Op(value.type, (old,), value.type) in walk(value)
    return is_narrowed and is_integer(value.type) and value.type != "int64"


def _roots(owner: Any) -> frozenset[int]:
    return owner.memory.roots if isinstance(owner, View) else frozenset()


def _bodies(node: ast.stmt) -> list[Sequence[ast.stmt]]:
    return [getattr(node, field, ()) for field in ("body", "orelse", "finalbody")]

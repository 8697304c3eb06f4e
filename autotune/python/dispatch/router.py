"""Takes a decorated function's call to a kernel, to a function of leaves, or to the fallback."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import chain, repeat
from operator import is_
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self

from autotune.python.containers import Structure
from autotune.python.dispatch.bounded import trim
from autotune.python.dispatch.cache import NoKernel, TranslationCache
from autotune.python.dispatch.entry import Entry, pattern_of_types
from autotune.python.dispatch.leaves import LeafFunctions
from autotune.python.guards import NOTHING_HIDDEN, Arguments, Hidden
from autotune.python.parameters import Parameters
from autotune.python.signature import is_constant
from autotune.python.translation import Translation, UnfitCall
from autotune.runtime.dlpack import has_tensor, viewed, with_tensors
from autotune.runtime.entry.table import Table
from autotune.runtime.settings import Dynamic, PathLike
from autotune.runtime.variant import compiling
from space.errors import InputError

if TYPE_CHECKING:
    from autotune.python.whole.fallback import Fallback

# Each record that is known by its identity costs a trace. A model's layers are worth that, and a
# state that every call makes anew is not.
MOST_RECORDS = 16


class _NotFlat(Exception):
    """The leaves make no kernel, so the call runs on their containers. Its argument is why."""


class Router(ABC):
    """The calls of a decorated function. It teaches the tables each kind that it has served."""

    __slots__ = ("__call__", "__dict__", "__weakref__")  # as in a kernel
    __call__: Callable[..., Any]
    opens_records = False  # whether dataclasses are flattened, as tuples, lists and dicts are
    may_roll = False  # whether a loop that tracing could unroll may make it a whole program
    refusals: type[Exception] = InputError  # of `translate`, after which it runs as a program

    name: str
    db: PathLike | None
    threads: int | None
    schedule: str | None
    dynamic: Dynamic

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.structure: Structure | None = None  # if it takes the leaves of such arguments
        self._declared = Parameters(function)
        self._start(self._declared.names, function.__code__.co_argcount)

    @abstractmethod
    def translate(
        self,
        arguments: Mapping[str, Any],
        hidden: Hidden = NOTHING_HIDDEN,
        counts: Collection[int] = (),
    ) -> Translation:
        """It may use arrays' shapes and types, but not their contents or strides.

        `counts` are the positions, among the arguments and then the hidden values, of integers
        that should be sizes and not constants.
        """

    @abstractmethod
    def with_options(self, **changed: Any) -> Self:
        """A copy that has seen no call."""

    @abstractmethod
    def _new_fallback(self) -> "Fallback": ...

    def _start(self, parameters: tuple[str, ...], positional: int) -> None:
        self.parameters, self._positional = parameters, positional
        self._cache = TranslationCache(self, self._miss)
        self._fallback: Fallback | None = None
        self._refused: dict[Hashable, Arguments] = {}  # the calls that it has taken
        self._leaves = LeafFunctions[Any](self._for_leaves, self._cache.unfit, self.opens_records)
        self._twin: Self | None = None
        self.__call__ = self._route

    def _has_reloaded(self) -> bool:
        if self.structure or self._declared.hold():  # one of leaves relies on its maker's test
            return False
        old, self._declared = self._declared, Parameters(self.function)
        if old.code is not self._declared.code:
            self._start(self._declared.names, self._declared.code.co_argcount)
        return True

    @property
    def is_variadic(self) -> bool:
        return bool(self._declared.variadic) and not self.structure

    @property
    def rolls(self) -> bool:
        return self.may_roll and self.schedule is None

    @property
    def fallback(self) -> "Fallback":
        if self._fallback is None:
            self._fallback = self._new_fallback()
        return self._fallback

    def bind(self, args: Arguments, kwargs: Mapping[str, Any]) -> tuple[Arguments, object]:
        """A value for each parameter, and `out=` unless that is one of them."""
        if self.structure:
            return tuple(map(viewed, self.parameters, args)), kwargs.get("out")
        self._has_reloaded()
        return self._declared.bind(args, kwargs)

    def bound(self, arguments: Arguments) -> inspect.BoundArguments:
        """The reverse of `bind`, with the containers built again around their leaves."""
        return self._declared.bound(
            self.structure.build(arguments) if self.structure else arguments
        )

    def flattened(self, arguments: Arguments) -> tuple[Self, Arguments]:
        """The function that takes these arguments' leaves, and those; or else itself and these."""
        found = not self.structure and self._leaves.find(arguments, self._declared.variadic)
        return found or (self, arguments)

    def _for_leaves(self, structure: Structure) -> Self:
        names, dynamic = structure.names(self.parameters), self.dynamic
        if isinstance(dynamic, tuple):  # a parameter's name stands for all of its leaves
            dynamic = tuple([leaf for name in dynamic for leaf in names.get(name, [name])])
        flat = self.with_options(dynamic=dynamic)
        flat.may_roll = self.may_roll
        flat.structure, leaves = structure, [leaf for each in names.values() for leaf in each]
        flat._start(tuple(leaves), len(leaves))
        return flat

    def _turns_to_leaves(self, arguments: Arguments) -> bool:
        return not self.structure and self._leaves.take_over(arguments)

    def _unrolling(self) -> Self:
        """A twin that is one kernel wherever it can be, for what only a kernel offers."""
        if self._twin is None:
            twin = self.with_options()
            twin.may_roll, twin.structure = False, self.structure
            if self.structure:
                twin._start(self.parameters, self._positional)
            self._twin = twin
        return self._twin

    def _entry_for(self, arguments: Arguments) -> tuple[Entry, Arguments]:
        flat, leaves = self.flattened(arguments)
        try:
            return flat._cache.entry_for(tuple(map(viewed, flat.parameters, leaves)))
        except NoKernel:
            if flat is not self or not self._turns_to_leaves(arguments):
                raise
        return self._entry_for(arguments)

    def _route(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that has keywords or constants, or is the first of its kind."""
        if has_tensor(args) or (kwargs and has_tensor(kwargs.values())):
            return self._call_on_arrays(args, kwargs)
        if not kwargs and self._positional == len(self.parameters):
            given, missing = args, self._positional - len(args)
            if 0 < missing <= len(defaults := self.function.__defaults__ or ()):
                given += defaults[-missing:]
                if not any(map(is_constant, args)):
                    return self._miss(*given, omitted=missing)
            if self._leaves.made and self._cache.is_empty and len(args) == self._positional:
                return self._miss(*args)
            if len(given) == self._positional and (groups := self._cache.groups_of(given, most=1)):
                return groups[0].table.function(*given)
        arguments, out = self.bind(args, kwargs)
        groups = self._cache.groups_of(arguments, most=1)
        return (groups[0].table.function if groups else self._miss)(*arguments, out=out)

    def _call_on_arrays(self, args: Arguments, kwargs: Mapping[str, Any]) -> Any:
        arrays = list(map(viewed, chain(self.parameters, repeat("an argument")), args))
        named = {name: viewed(name, value) for name, value in kwargs.items()}
        results = self(*arrays, **named)
        return with_tensors(results, (*args, *kwargs.values()), (*arrays, *named.values()))

    def _miss(self, /, *given: Any, out: object = None, omitted: int = 0) -> Any:
        """A call that no case of a table has taken, with defaults for the `omitted` arguments."""
        if self._has_reloaded() and len(given) != len(self.parameters):
            return self._route(*given[: len(given) - omitted])
        arguments = tuple(map(viewed, self.parameters, given))
        flat, leaves = self.flattened(arguments)
        if flat is not self:
            try:
                return flat(*leaves) if out is None else flat(*leaves, out=out)
            except _NotFlat as refusal:
                cause = refusal.args[0]
            return self.fallback.run_refused(arguments, cause)
        if self._refused and out is None and self._cache.refusal_key(arguments) in self._refused:
            if self.structure:
                raise _NotFlat(self._refused[self._cache.refusal_key(arguments)][0])
            return self.fallback.run(*arguments)
        try:
            entry, values = self._cache.entry_for(arguments)
            entry.kernel.refuse_unfit(operands := entry.translation.operands(values))
        except (NoKernel, UnfitCall) as refusal:
            if self._turns_to_leaves(arguments):
                return self._miss(*given, out=out, omitted=omitted)
            if out is not None and self.may_roll and isinstance(refusal, NoKernel):
                return self._unrolling()._miss(*given, out=out, omitted=omitted)
            if out is not None or self.schedule is not None:
                raise refusal.args[0] if isinstance(refusal, NoKernel) else refusal from None
            is_lasting = isinstance(refusal, NoKernel)
            reason = refusal.args[0] if is_lasting else refusal
        else:
            if self._cache.group_count > MOST_RECORDS:
                self._turns_to_leaves(arguments)
            return self._run(entry, values, operands, out, omitted)
        if self.structure:
            if is_lasting:
                key, kept = self._cache.refusal_key(arguments), filter(is_constant, arguments)
                self._refused[key] = [InputError(str(reason)), *kept]
                trim(self._refused)
            raise _NotFlat(reason)
        result = self.fallback.run_refused(arguments, reason)
        if is_lasting:  # and no error, which may be all that a kernel was refused for
            self._learn_refusal(arguments, all(map(is_, given, arguments)), omitted)
        return result

    def _run(
        self, entry: Entry, values: Arguments, operands: Arguments, out: object, omitted: int
    ) -> Any:
        if not entry.translation.guards.unseen:
            self._learn(entry, values, out, omitted)
        return entry.translation.result(entry.kernel(*operands, out=out), values)

    def _learn_refusal(self, arguments: Arguments, is_direct: bool, omitted: int) -> None:
        with compiling:
            self._refused[self._cache.refusal_key(arguments)] = list(filter(is_constant, arguments))
            trim(self._refused)
            if is_direct and self._cache.is_empty and self._positional == len(arguments):
                given = arguments[: len(arguments) - omitted]
                self._direct().add(pattern_of_types(given), NoKernel, self._run_whole)

    def _run_whole(self, *arguments: Any, out: object = None) -> Any:
        if self._declared.hold_by_position():
            missing, defaults = self._positional - len(arguments), self._declared.defaults
            return self.fallback.run(*arguments, *(defaults or ())[-missing:] if missing else ())
        self._has_reloaded()
        return self._route(*arguments)

    def _learn(self, entry: Entry, values: Arguments, out: object, omitted: int) -> None:
        arguments, check = values[: len(self.parameters)], entry.check
        for group in self._cache.groups_of(arguments, most=1):
            entry.learn(group.table, check, values, len(arguments), out)
        count, function, defaults = len(arguments) - omitted, self.function, self._declared.defaults
        if self._positional < len(arguments) or any(map(is_constant, arguments[:count])):
            return
        rest = tuple(arguments[count:])

        def with_defaults(args: Arguments) -> Arguments | None:
            return check((*args, *rest)) if function.__defaults__ is defaults else None

        entry.learn(self._direct(), with_defaults if omitted else check, values, count, out)

    def _direct(self) -> Table:
        """The table that every call goes to first, from now on."""
        with compiling:
            table = self._cache.direct = self._cache.direct or Table(self._route)
            self.__call__ = table.function
            return table

"""`@autotune.fuse`: NumPy array code, traced into one kernel."""

import linecache
import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from enum import Enum
from functools import partial
from itertools import combinations
from typing import Any, NoReturn, Unpack, overload

import numpy as np

from autotune.compiler.target import host_cpu, target_cpu
from autotune.python.containers import flatten
from autotune.python.deferred_crosscheck import DeferredCrosscheck
from autotune.python.function import DecoratedFunction
from autotune.python.guards import NOTHING_HIDDEN, Guards, Hidden, ItemPlace, Place
from autotune.python.options import Options
from autotune.python.origin import Origin, origin
from autotune.python.signature import has_native_state, is_value, with_item
from autotune.python.source import text_of
from autotune.python.tracing.divergence import divergence
from autotune.python.tracing.journal import CannotUndo, Journal
from autotune.python.tracing.output import HeldOutput
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.reach import Reach
from autotune.python.tracing.recording import Recording, tracing
from autotune.python.tracing.weights import Weights
from autotune.python.translation import HasRun, Translation
from autotune.runtime.arguments import share_memory
from autotune.runtime.constants import snapshot_of
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.outlines import program_of, spelling_of
from autotune.runtime.planner import Planner
from autotune.runtime.settings import log_path
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.node_count import MAX_STAGES
from space.frontend.tracing.creation import OVERRIDES
from space.frontend.tracing.graph import ACTIVE
from space.frontend.tracing.operands import is_traced
from space.frontend.tracing.trace import Trace, captured_array, trace
from space.frontend.tracing.weight import weight

# Bytes of captured arrays. Comparing the first costs a call a microsecond, and the second ten.
LEAST_WEIGHT, LARGE_WEIGHT = 1 << 10, 1 << 15


@dataclass(frozen=True)
class _Run:
    trace: Trace
    recording: Recording
    reach: Reach
    proxies: Proxies
    written: list[int]  # the positions of the arguments that it updates
    printed: str


@dataclass(frozen=True)
class _Call:
    """What the runs for one translation have in common."""

    arguments: Mapping[str, Any]
    hidden: Hidden
    counts: Collection[int]
    journal: Journal


class Fused(DecoratedFunction):
    """A NumPy function that is traced once for each combination of ranks and types."""

    is_traced = opens_records = may_roll = True
    refusals: type[Exception] = Exception  # code may fail in any way on a traced value

    def _route(self, /, *args: Any, **kwargs: Any) -> Any:
        """Another function's trace goes on through this one, as through a layer of a model."""
        if ACTIVE.get(None) and is_traced([*args, *kwargs.values()]):
            return self.function(*args, **kwargs)
        return super()._route(*args, **kwargs)

    def translate(
        self,
        arguments: Mapping[str, Any],
        hidden: Hidden = NOTHING_HIDDEN,
        counts: Collection[int] = (),
    ) -> Translation:
        call = _Call(
            arguments, hidden, counts, Journal(self.function, self._roots(arguments).values())
        )
        try:
            run = self._trace_with_weights(call)
            traced, guards = run.trace, self._guards(run, arguments)
            formula, build = traced.formula, traced.build
            if len(formula.lines) > MAX_STAGES // 2:  # refuse too many now, and not in a call
                program_of(formula.definition, formula.sizes)
            if self._is_better_rolled(run, [*arguments.values()]):
                raise InputError("It updates large arrays in a time loop, which stays a loop.")
        except BaseException as error:
            call.journal.undo()
            raise self._located(error) from None
        if run.printed:
            print(run.printed, end="")
        python = self._python_source(formula.lines)
        is_tuple = len(formula.definition.outputs) > 1
        check = DeferredCrosscheck(self, arguments, hidden) if run.reach.is_repeatable else None
        return Translation(
            KernelFile(
                self.name,
                formula.definition.with_fastmath(self.fastmath),
                [formula.sizes],
                python=python,
                crosscheck=check,
                assumptions=formula.assumptions,
            ),
            traced.tape.reader(traced.slots),
            lambda outputs, _: build(outputs if is_tuple else (outputs,)),
            traced.fixed,
            guards,
            traced.counts,
        )

    def _roots(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, and the classes of the containers that are built around them."""
        kinds = self.structure.classes if self.structure else ()
        return {f"{kind.__name__} {n}": kind for n, kind in enumerate(kinds)} | dict(arguments)

    def _trace_with_weights(self, call: _Call) -> _Run:
        """Logged formulas have a captured array as a copy, which each call has to compare with it.

        Proxies spare that, and are used unless they would give another formula to small arrays or
        in place of a tuned one, or make each call repeat much that NumPy has computed.
        """
        weights = Weights(self.function, call.arguments.values())
        if weights.has_constants and (run := self._through(call, weights)):
            return run
        try:
            plain = self._trace_twice(call)
        except Exception as error:
            may_retry = weights.ids and not weights.has_constants and not isinstance(error, HasRun)
            if may_retry and (run := self._through(call, weights)):
                return run
            raise
        copied = [array for _, array in plain.reach.copied if id(array) in weights.ids]
        size = sum(array.nbytes for array in copied)
        if size < LEAST_WEIGHT or weights.has_constants or plain.reach.guards.unseen:
            return plain
        if run := self._through(call, weights):
            old, new = (each.trace.formula for each in (plain, run))
            if old.definition.identity == new.definition.identity:
                return run
            before, after = (program_of(x.definition, x.sizes).operations for x in (old, new))
            if (
                size >= LARGE_WEIGHT
                and after <= before + size
                and not self._is_tuned(old.definition)
            ):
                return run
        call.journal.undo()
        return self._trace_twice(call)

    def _is_tuned(self, definition: Definition) -> bool:
        log, own = log_path(self.db), definition.with_fastmath(self.fastmath)
        return bool(Planner(own, target_cpu(), log, 1, None, False).tuned_sizes())

    def _through(self, call: _Call, weights: Weights) -> _Run | None:
        """With proxies for the arrays behind objects, if the function can run on those."""
        call.journal.undo()
        make = partial(Proxies, {**OVERRIDES, type: _type}, weight, weights=weights.ids)
        try:
            return self._trace_twice(call, make)
        except HasRun:
            raise
        except Exception:  # it may need their elements
            call.journal.undo()
            return None

    @property
    def _rolls(self) -> bool:
        return self.may_roll and self.schedule is None

    def _is_better_rolled(self, run: _Run, values: list[Any]) -> bool:
        """Unrolled steps that end in an update would store whole copies, and time tiles do not."""
        size = sum([getattr(values[slot], "nbytes", 0) for slot in run.written])
        is_large = run.recording.has_looped and size > host_cpu().l2
        if not (is_large and self._rolls) or any(map(snapshot_of, values)):
            return False
        return self.fallback.has_time_loop([*self.bound(values).arguments.values()])

    def _trace_twice(self, call: _Call, make: Callable[..., Proxies] | None = None) -> _Run:
        """The first run may fill a cache. A kernel can stand in only if the second repeats it."""
        first, make = (self._trace(call, make()), make) if make else self._trace_first(call)
        if real := _told_apart(first):
            make = partial(make, real=real)
            call.journal.undo()
            first = self._trace(call, make())
        guards = first.reach.guards
        if guards.unseen:  # it is traced on every call, and not always once
            if call.journal.has_changes():
                raise InputError(_CHANGES.format("something"))
            return first
        second = self._trace(call, make())
        for subject in guards.broken(list(call.arguments.values())):
            name = subject.name if isinstance(subject, Place) else subject
            if name not in first.reach.private:
                raise (InputError if call.journal.undo() else HasRun)(_CHANGES.format(name))
            second.reach.guards.unseen = name
        drawn = [name for name, read, state in first.reach.generators if read() != state]
        if drawn or not first.trace.agrees_with(second.trace):
            cause = f"changes something outside itself, {drawn[0]}, and so " if drawn else ""
            raise (InputError if call.journal.undo() else HasRun)(
                f"It {cause}computes different things in two runs on the same arguments. Draw "
                "random numbers and read counters outside it, and pass them in."
            )
        # A function that fills a cache would put a hidden argument's proxy into it.
        second.reach.guards.can_hide = first.recording.lines() == second.recording.lines()
        return second

    def _trace_first(self, call: _Call) -> tuple[_Run, Callable[..., Proxies]]:
        """Logged formulas have a captured array as a constant, so it is a proxy only if need be."""
        functions: dict[Any, Any] = {**OVERRIDES, type: _type}
        fewest, most = partial(Proxies, {type: _type}), partial(Proxies, functions, captured_array)
        stopping = partial(Proxies, functions, _stop)
        attempts = [most, fewest] if call.hidden else [stopping, fewest, most]
        errors: list[Exception] = []
        for make in attempts:
            if make is most and errors and not isinstance(errors[0], _CapturesArray):
                break
            try:
                return self._trace(call, make()), make
            except Exception as error:  # it may do what only real values allow, or only proxies
                errors.append(error)
                call.journal.undo()
        raise errors[-1 if isinstance(errors[0], _CapturesArray) else 0]

    def _trace(self, call: _Call, proxies: Proxies) -> _Run:
        arguments, hidden, counts = call.arguments, call.hidden, call.counts
        recording = Recording(self.function, call.journal, proxies)
        names, written, output = list(arguments), list[int](), HeldOutput()
        for place in hidden:
            name = str(place.key) if place.get is not getattr else place.name.rpartition(".")[2]
            name = name if name.isidentifier() else "captured"
            names.append(name if name not in names else f"{name}_{len(names)}")

        def run(traced: dict[str, Any]) -> Any:
            values, captured = tuple(traced.values()), {}
            for place, value in zip(hidden, values[len(arguments) :], strict=True):
                if isinstance(place, ItemPlace):
                    values = with_item(values, place.path, value)
                else:
                    captured[place] = value
            proxies.hide(captured)
            bound = self.bound(list(map(proxies.argument, arguments, values)))
            function = proxies.function(self.function)
            built = self.structure.contents(bound.arguments.values()) if self.structure else []
            recording.watch.start(built)
            with redirect_stdout(output), tracing(recording.on_call):
                result = function(*bound.args, **bound.kwargs)
            recording.watch.look()
            if recording.watch.has_changed:
                raise InputError("It changes a container among its arguments. Return a new one.")
            if any(each.is_in(result) for each in built):
                raise InputError("It returns a container among its arguments. Return a new one.")
            return result

        def may_grow() -> bool:
            """A loop that would unroll into much code stays a loop, if it can be compiled so."""
            if any(snapshot_of(each) and each.ndim > 2 for each in arguments.values()):
                return True  # it goes over layers, whose matrices are stacked
            values = self.bound([*arguments.values()]).arguments.values()
            is_loop = self._rolls and recording.has_looped
            return not (is_loop and self.fallback.compiles_whole([*values]))

        given = dict(zip(names, [*arguments.values(), *hidden.values()], strict=True))
        varying, parse = [names[n] for n in counts], partial(Definition.parse, check=spelling_of)
        traced = trace(run, self.function.__code__, given, self.widen, varying, may_grow, parse)
        proxies.refuse_changed_clones()
        definition = traced.formula.definition
        for parameter, slot in zip(definition.inputs, traced.slots, strict=True):
            if parameter in definition.outputs:
                written.append(slot)
        if any(slot >= len(arguments) for slot in written):
            raise InputError("It writes a captured array. Pass that as an argument.")
        reach = Reach(self.function, self._roots(arguments), hidden, recording, proxies)
        seen = reach.seen.values() if self.structure and reach.compared else None
        if seen is not None and (None in reach.compared or any(flatten([each]) for each in seen)):
            raise InputError("It tests with `is`, and its containers are not the caller's own.")
        return _Run(traced, recording, reach, proxies, written, output.text)

    def _guards(self, run: _Run, arguments: Mapping[str, Any]) -> Guards:
        """Add those on arrays, which the function may reach by two routes."""
        guards, names, values = run.reach.guards, list(arguments), list(arguments.values())
        guards.require("its code", "{}.__code__ is {}", self.function, self.function.__code__)
        inputs = [each for each, _ in run.proxies.made.values() if isinstance(each, np.ndarray)]
        for array in inputs:
            guards.layout("the shape of a captured array", array)
        if reason := divergence(run.trace, run.recording, run.proxies):
            raise InputError(reason)
        for n, value in enumerate(values if run.reach.compared else ()):
            kind: Any = type(value)
            if is_value(value) and not (has_native_state(kind) or issubclass(kind, Enum)):
                guards.require(names[n], f"args[{n}] is {{}}", value)  # an equal one will not do
        for name, array in run.reach.copied:
            for n in run.written:  # the kernel has a copy, which would miss the write
                if share_memory(values[n], array):
                    raise InputError(
                        f"{names[n]} is written and overlaps {name}, so the order of "
                        "writes would matter. Pass a copy, or only the numbers that it needs."
                    )
                guards.require(name, f"not {{}}(args[{n}], {{}})", share_memory, array)
        if run.reach.compares_arrays:  # each argument has a proxy of its own
            arrays = [n for n, value in enumerate(values) if isinstance(value, np.ndarray)]
            captured = {id(each): each for each in (*inputs, *run.reach.seen.values())}
            captured = {key: each for key, each in captured.items() if isinstance(each, np.ndarray)}
            tests = [f"args[{m}] is not args[{n}]" for m, n in combinations(arrays, 2)]
            tests += [f"id(args[{n}]) not in {{0}}" for n in arrays if captured]
            guards.require(_TWICE, " and ".join(tests) or "True", captured)
            if _TWICE in guards.broken(values):
                raise InputError(
                    "It tests with `is`, and reaches one array by two names. Pass a copy."
                )
        return guards

    def _python_source(self, lines: tuple[int, ...]) -> PythonSource | None:
        code = self.function.__code__
        text = text_of(self.function)
        return PythonSource(code.co_filename, code.co_firstlineno, text, lines) if text else None

    def _located(self, error: BaseException) -> BaseException:
        """A refusal, with the user's line that caused it. The function's own errors stay."""
        refusal = error if isinstance(error, InputError | CannotUndo) else error.__cause__
        if not isinstance(refusal, InputError | CannotUndo):
            return error
        place = f"{self.name}: "
        for frame, number in traceback.walk_tb(error.__traceback__):
            if origin(frame.f_globals) in (Origin.USER, Origin.INSTALLED):
                file = frame.f_code.co_filename
                line = linecache.getline(file, number).strip()
                place = f"{self.name}, {file}, line {number}: {line}\n"
        return (HasRun if isinstance(refusal, HasRun) else InputError)(f"{place}{refusal}")


_CHANGES = (
    "It changes {} outside itself each time that it runs, and a kernel would not. "
    "Make that change outside it."
)
_TWICE = "which arguments are one array"


class _CapturesArray(Exception):
    pass


def _stop(name: str, array: object) -> NoReturn:
    raise _CapturesArray


def _type(*args: Any, **options: Any) -> Any:
    """A proxy passes for its target with `isinstance`, by its `__class__`, and so with this."""
    kind = type(*args, **options)
    return args[0].__class__ if len(args) == 1 and origin(kind) is Origin.TRUSTED else kind


def _told_apart(run: _Run) -> set[int]:
    """The ids of the objects that the function got both as proxies and as themselves, if it
    could have noticed."""
    twice = [each for key, (each, _) in run.proxies.made.items() if (key, False) in run.reach.seen]
    return {id(each) for each in twice if run.reach.compared or run.proxies.clones(each)}


@overload
def fuse(function: Callable[..., Any], /, **options: Unpack[Options]) -> Fused: ...
@overload
def fuse(**options: Unpack[Options]) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Turn a function of NumPy arrays into a kernel that computes the same.

    It takes `threads`, `db`, `dynamic`, `example`, `widen`, `fastmath` and `strict`, and Numba's
    `parallel`, `cache` and `nogil`.
    """
    return Fused.decorate(function, options)

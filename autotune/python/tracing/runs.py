"""Runs a function on traced arguments, until two runs agree and neither has left a mark."""

from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from autotune.python.containers import flatten
from autotune.python.function import DecoratedFunction
from autotune.python.guards import Hidden, ItemPlace, Place
from autotune.python.origin import Origin, origin
from autotune.python.signature import with_item
from autotune.python.tracing.journal import Journal
from autotune.python.tracing.output import HeldOutput
from autotune.python.tracing.proxies import Proxies
from autotune.python.tracing.reach import Reach
from autotune.python.tracing.recording import Recording, tracing
from autotune.python.tracing.weights import Weights
from autotune.python.translation import HasRun
from autotune.runtime.constants import snapshot_of
from autotune.runtime.outlines import spelling_of
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.tracing.creation import OVERRIDES
from space.frontend.tracing.trace import Trace, captured_array, trace
from space.frontend.tracing.weight import weight


@dataclass(frozen=True)
class Run:
    trace: Trace
    recording: Recording
    reach: Reach
    proxies: Proxies
    written: list[int]  # the positions of the arguments that it updates
    printed: str


class Runs:
    """Those for one translation. Its journal can undo what they have changed."""

    def __init__(
        self,
        owner: DecoratedFunction,
        arguments: Mapping[str, Any],
        hidden: Hidden,
        counts: Collection[int],
    ) -> None:
        self._owner, self._function = owner, owner.function
        self.arguments, self._hidden, self._counts = arguments, hidden, counts
        kinds = owner.structure.classes if owner.structure else ()  # built around the arguments
        self._roots = {f"{kind.__name__} {n}": kind for n, kind in enumerate(kinds)} | {**arguments}
        self.journal = Journal(self._function, self._roots.values())

    def through(self, weights: Weights) -> Run | None:
        """With proxies for the arrays behind objects, if the function can run on those."""
        self.journal.undo()
        make = partial(Proxies, {**OVERRIDES, type: _type}, weight, weights=weights.ids)
        try:
            return self.twice(make)
        except HasRun:
            raise
        except Exception:  # it may need their elements
            self.journal.undo()
            return None

    def twice(self, make: Callable[..., Proxies] | None = None) -> Run:
        """The first run may fill a cache. A kernel can stand in only if the second repeats it."""
        first, make = (self._once(make()), make) if make else self._first()
        if real := _told_apart(first):
            make = partial(make, real=real)
            self.journal.undo()
            first = self._once(make())
        guards = first.reach.guards
        if guards.unseen:  # it is traced on every call, and not always once
            if self.journal.has_changes():
                raise InputError(_CHANGES.format("something"))
            return first
        second = self._once(make())
        for subject in guards.broken(list(self.arguments.values())):
            name = subject.name if isinstance(subject, Place) else subject
            if name not in first.reach.private:
                raise (InputError if self.journal.undo() else HasRun)(_CHANGES.format(name))
            second.reach.guards.unseen = name
        drawn = [name for name, read, state in first.reach.generators if read() != state]
        if drawn or not first.trace.agrees_with(second.trace):
            cause = f"changes something outside itself, {drawn[0]}, and so " if drawn else ""
            raise (InputError if self.journal.undo() else HasRun)(
                f"It {cause}computes different things in two runs on the same arguments. Draw "
                "random numbers and read counters outside it, and pass them in."
            )
        # A function that fills a cache would put a hidden argument's proxy into it.
        second.reach.guards.can_hide = first.recording.lines() == second.recording.lines()
        return second

    def _first(self) -> tuple[Run, Callable[..., Proxies]]:
        """Logged formulas have a captured array as a constant, so it is a proxy only if need be."""
        functions: dict[Any, Any] = {**OVERRIDES, type: _type}
        fewest, most = partial(Proxies, {type: _type}), partial(Proxies, functions, captured_array)
        stopping = partial(Proxies, functions, _stop)
        attempts = [most, fewest] if self._hidden else [stopping, fewest, most]
        errors: list[Exception] = []
        for make in attempts:
            if make is most and errors and not isinstance(errors[0], _CapturesArray):
                break
            try:
                return self._once(make()), make
            except Exception as error:  # it may do what only real values allow, or only proxies
                errors.append(error)
                self.journal.undo()
        raise errors[-1 if isinstance(errors[0], _CapturesArray) else 0]

    def _once(self, proxies: Proxies) -> Run:
        owner, arguments, hidden, counts = self._owner, self.arguments, self._hidden, self._counts
        recording = Recording(self._function, self.journal, proxies)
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
            bound = owner.bound(list(map(proxies.argument, arguments, values)))
            function = proxies.function(self._function)
            built = owner.structure.contents(bound.arguments.values()) if owner.structure else []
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
            values = owner.bound([*arguments.values()]).arguments.values()
            is_loop = owner.rolls and recording.has_looped
            return not (is_loop and owner.fallback.compiles_whole([*values]))

        given = dict(zip(names, [*arguments.values(), *hidden.values()], strict=True))
        varying, parse = [names[n] for n in counts], partial(Definition.parse, check=spelling_of)
        traced = trace(run, self._function.__code__, given, owner.widen, varying, may_grow, parse)
        proxies.refuse_changed_clones()
        definition = traced.formula.definition
        for parameter, slot in zip(definition.inputs, traced.slots, strict=True):
            if parameter in definition.outputs:
                written.append(slot)
        if any(slot >= len(arguments) for slot in written):
            raise InputError("It writes a captured array. Pass that as an argument.")
        reach = Reach(self._function, self._roots, hidden, recording, proxies)
        seen = reach.seen.values() if owner.structure and reach.compared else None
        if seen is not None and (None in reach.compared or any(flatten([each]) for each in seen)):
            raise InputError("It tests with `is`, and its containers are not the caller's own.")
        return Run(traced, recording, reach, proxies, written, output.text)


_CHANGES = (
    "It changes {} outside itself each time that it runs, and a kernel would not. "
    "Make that change outside it."
)


class _CapturesArray(Exception):
    pass


def _stop(name: str, array: object) -> NoReturn:
    raise _CapturesArray


def _type(*args: Any, **options: Any) -> Any:
    """A proxy passes for its target with `isinstance`, by its `__class__`, and so with this."""
    kind = type(*args, **options)
    return args[0].__class__ if len(args) == 1 and origin(kind) is Origin.TRUSTED else kind


def _told_apart(run: Run) -> set[int]:
    """The ids of the objects that the function got both as proxies and as themselves, if it
    could have noticed."""
    twice = [each for key, (each, _) in run.proxies.made.items() if (key, False) in run.reach.seen]
    return {id(each) for each in twice if run.reach.compared or run.proxies.clones(each)}

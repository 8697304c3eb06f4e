"""`@autotune.fuse`: NumPy array code, traced into one kernel."""

import linecache
import traceback
from collections.abc import Callable, Collection, Mapping
from typing import Any, Unpack, overload

from autotune.compiler.target import host_cpu, target_cpu
from autotune.python.deferred_crosscheck import DeferredCrosscheck
from autotune.python.function import DecoratedFunction
from autotune.python.guards import NOTHING_HIDDEN, Hidden
from autotune.python.options import Options
from autotune.python.origin import Origin, origin
from autotune.python.source import text_of
from autotune.python.tracing.aliases import guards_of
from autotune.python.tracing.journal import CannotUndo
from autotune.python.tracing.runs import Run, Runs
from autotune.python.tracing.weights import Weights
from autotune.python.translation import HasRun, Translation
from autotune.runtime.constants import snapshot_of
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.outlines import program_of
from autotune.runtime.planner import Planner
from autotune.runtime.settings import log_path
from space.errors import InputError
from space.frontend.formula.definition import Definition
from space.frontend.formula.node_count import MAX_STAGES
from space.frontend.tracing.graph import ACTIVE
from space.frontend.tracing.operands import is_traced

# Bytes of captured arrays. Comparing the first costs a call a microsecond, and the second ten.
LEAST_WEIGHT, LARGE_WEIGHT = 1 << 10, 1 << 15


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
        runs = Runs(self, arguments, hidden, counts)
        try:
            run = self._trace_with_weights(runs)
            traced, guards = run.trace, guards_of(self.function, run, arguments)
            formula, build = traced.formula, traced.build
            if len(formula.lines) > MAX_STAGES // 2:  # refuse too many now, and not in a call
                program_of(formula.definition, formula.sizes)
            if self._is_better_rolled(run, [*arguments.values()]):
                raise InputError("It updates large arrays in a time loop, which stays a loop.")
        except BaseException as error:
            runs.journal.undo()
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

    def _trace_with_weights(self, runs: Runs) -> Run:
        """Logged formulas have a captured array as a copy, which each call has to compare with it.

        Proxies spare that, and are used unless they would give another formula to small arrays or
        in place of a tuned one, or make each call repeat much that NumPy has computed.
        """
        weights = Weights(self.function, runs.arguments.values())
        if weights.has_constants and (run := runs.through(weights)):
            return run
        try:
            plain = runs.twice()
        except Exception as error:
            may_retry = weights.ids and not weights.has_constants and not isinstance(error, HasRun)
            if may_retry and (run := runs.through(weights)):
                return run
            raise
        copied = [array for _, array in plain.reach.copied if id(array) in weights.ids]
        size = sum(array.nbytes for array in copied)
        if size < LEAST_WEIGHT or weights.has_constants or plain.reach.guards.unseen:
            return plain
        if run := runs.through(weights):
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
        runs.journal.undo()
        return runs.twice()

    def _is_tuned(self, definition: Definition) -> bool:
        log, own = log_path(self.db), definition.with_fastmath(self.fastmath)
        return bool(Planner(own, target_cpu(), log, 1, None, False).tuned_sizes())

    def _is_better_rolled(self, run: Run, values: list[Any]) -> bool:
        """Unrolled steps that end in an update would store whole copies, and time tiles do not."""
        size = sum([getattr(values[slot], "nbytes", 0) for slot in run.written])
        is_large = run.recording.has_looped and size > host_cpu().l2
        if not (is_large and self.rolls) or any(map(snapshot_of, values)):
            return False
        return self.fallback.has_time_loop([*self.bound(values).arguments.values()])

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

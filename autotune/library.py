"""`Kernel`, which joins calling to tuning. The tuner is imported only when asked for."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from autotune.log.rows import box_of
from autotune.runtime.kernel import CallableKernel
from autotune.runtime.kernel_file import checked_sizes
from autotune.runtime.settings import thread_limit
from autotune.runtime.size_classes import contains, ranges_in
from autotune.runtime.size_ranges import over_ranges
from autotune.runtime.variant import Plan, compiling
from autotune.system.boundary import boundary
from space.errors import InputError
from space.frontend.formula.ranged import ranged
from space.ir.program import Program, Workload
from space.reference.pairs import as_pairs

if TYPE_CHECKING:
    from autotune.explain.explanation import Explanation
    from autotune.explain.subject import Subject
    from autotune.search.job import Job, Result

__all__ = ["Kernel", "Plan"]


class Kernel(CallableKernel):
    """Called with its inputs in order, and optionally `out=`, it returns its outputs."""

    def tune(
        self,
        *inputs: object,
        out: object = None,
        trials: int | None = None,
        seconds: float | None = None,
        threads: int | None = None,
        workers: int | None = None,
        seed: int | None = None,
        strategy: str = "bayes",
        cluster: str | None = None,
        sizes: Mapping[str, int | str | range] | None = None,
    ) -> "Result":
        """Search for these arrays' shapes and strides. Later calls run the best that was found.

        `sizes` widens some of their sizes to ranges, as in `{"M": "1..512"}`. It defaults to a
        range of the kernel's file that holds them, or else to their class in the `dynamic` sizes.
        The search runs on data of its own, and on copies of the arrays that indices come from.
        With the address of a Dask `cluster`, each kind of machine in it is tuned, and the result
        is for this machine's kind if it is among them.
        """
        workload, given = self.to_tune(inputs, out, threads, sizes)
        budget = {"trials": trials, "seconds": seconds, "workers": workers}
        return self.tune_workload(
            workload, cluster, seed=seed, strategy=strategy, **budget, **given
        )

    def to_tune(
        self,
        inputs: tuple[object, ...],
        out: object = None,
        threads: int | None = None,
        sizes: Mapping[str, int | str | range] | None = None,
    ) -> tuple[Workload, dict[str, Any]]:
        """The workload that `tune` searches for, and what its job takes from the arguments."""
        exact = self.workload(*inputs, out=out)
        if threads is not None:
            exact = replace(exact, threads=thread_limit(threads))
        with self._naming_errors():
            workload = self._widened(exact, sizes)
        indices = self._index_inputs(exact.program, inputs, out)
        timed = [exact.sizes] if indices else []  # no other size has the caller's indices
        return workload, {"indices": indices, "timed": timed}

    def _widened(self, exact: Workload, sizes: Mapping[str, object] | None) -> Workload:
        definition = self.source.definition.with_constants(exact.program.constants)
        facts = self.source.assumptions.conditions
        if sizes is not None:
            boxes = [box_of(checked_sizes(definition, sizes))]
            for name, (low, high) in boxes[0].items():
                if not low <= exact.sizes[name] <= high:
                    raise InputError(
                        f"sizes has {name}={sizes.get(name)}, and these arguments have "
                        f"{name}={exact.sizes[name]}. Pass arguments of a size that is to be tuned."
                    )
        else:
            boxes = [box_of(s) for s in self.source.sizes if str in map(type, s.values())]
        for box in boxes:
            if contains(box, exact.sizes):
                return over_ranges(definition, exact, box, self.cpu, facts)
        ranges = ranges_in(self._family_of((), ()).declared_class(exact.sizes))
        return ranged(definition, exact, ranges, self.cpu, facts=facts)

    @boundary
    def _index_inputs(
        self, program: Program, inputs: tuple[object, ...], out: object
    ) -> dict[str, Any]:
        from autotune.measure.cases import OPENING_STEPS
        from autotune.measure.index_inputs import failed_line, index_inputs

        if not (names := index_inputs(program)):
            return {}
        arrays = self._bind(inputs, out)[1].arrays
        if line := failed_line(program.first_steps(OPENING_STEPS), arrays):
            raise self.source.out_of_bounds(line)
        return {name: as_pairs(arrays[name]).copy() for name in names}

    @boundary
    def tune_workload(
        self, workload: Workload, cluster: str | None = None, **options: Any
    ) -> "Result":
        """The same for one of this kernel's workloads. `options` are those of a search's job."""
        from autotune.measure.children import start_ahead

        started = time.monotonic()
        if cluster is None:
            start_ahead()
        from autotune.search.tune import tune

        job, results = self.job(workload, **options), []
        try:
            for each in [job] if cluster is None else job.on_cluster(cluster):
                results.append(tune(replace(each, started=started)))
                started = time.monotonic()
        finally:
            self.refresh()
        if results[0].ending == "no time":
            warnings.warn(f"{self.name}: {results[0].note}", stacklevel=2)
        return results[0]

    def job(self, workload: Workload, **options: Any) -> "Job":
        """What a search for one of this kernel's workloads is given."""
        from autotune.search.job import Job

        return Job(
            label=self.name,
            definition=self.source.definition.with_constants(workload.program.constants),
            workload=workload,
            cpu=self.cpu,
            db=self.db,
            schedules=self.source.schedules,
            spaces=self.source.spaces,
            crosscheck=self.source.crosscheck,
            **options,
        )

    @boundary
    def show(self, *inputs: object, out: object = None, stage: str = "loops") -> str:
        """The listing, at one stage of compilation, of what a call would run."""
        from autotune.explain.subject import Subject

        subject = Subject.of(self.source, self.variant(*inputs, out=out))
        with compiling:
            return subject.listings.text(str(stage))

    @boundary
    def explain(self, *inputs: object, out: object = None, measure: bool = True) -> "Explanation":
        """What became of each loop and stage for these arguments, or with none for every variant.

        With `measure`, each is timed on data of its own and held against the machine's limits.
        """
        from autotune.explain.explanation import explain
        from autotune.explain.subject import Subject

        if inputs or out is not None or not self.source.definition.inputs:
            return explain([Subject.of(self.source, self.variant(*inputs, out=out))], measure)
        return explain(self.subjects(), measure)

    @boundary
    def subjects(self) -> list["Subject"]:
        """The variants compiled so far, as `explain` takes them."""
        from autotune.explain.subject import Subject

        return [Subject.of(self.source, variant) for variant in self.variants()]

"""A kernel's methods for a whole program. Each runs it once, on copies, to find its regions."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autotune.explain.explanation import Explanation, explain
from autotune.library import Plan
from autotune.python.guards import Arguments
from autotune.python.regions import RegionKernel, copies
from autotune.python.signature import types_of
from autotune.python.whole.program import VISITOR, WholeProgram
from autotune.python.whole.splitting import statements
from autotune.runtime.settings import thread_limit
from autotune.search.job import Job, Result
from space.errors import InputError
from space.frontend.programs.liveness import body_of

_RANK = {"python": 0, "serial": 1, "region": 2}


@dataclass
class Report:
    root: WholeProgram
    regions: list[RegionKernel] = field(default_factory=list)
    arguments: Arguments | None = None

    @staticmethod
    def of(root: WholeProgram, arguments: Arguments | None) -> "Report":
        """With no arguments, of the calls so far."""
        found: list[RegionKernel] = []
        seen: set[object] = set()

        def visit(program: WholeProgram, values: Arguments) -> None:
            shapes = tuple(x.shape for x in values if isinstance(x, np.ndarray))
            if (key := (program, types_of(values), shapes)) not in seen:
                seen.add(key)
                found.extend(program.compiled.regions(values))

        if arguments is None:
            found = [region for each in root.with_helpers() for region in each.compiled.regions()]
        else:
            token = VISITOR.set(visit)
            try:
                root(*[_copy(each) for each in copies(arguments)])
            finally:
                VISITOR.reset(token)
        distinct: dict[object, RegionKernel] = {}
        for region in found:
            if (first := distinct.get(key := _key(region))) and first is not region:
                region = replace(
                    first, calls=first.calls + region.calls, seconds=first.seconds + region.seconds
                )
            distinct[key] = region
        return Report(root, list(distinct.values()), arguments)

    def tune(
        self,
        trials: int | None = None,
        seconds: float | None = None,
        threads: int | None = None,
        cluster: str | None = None,
        **options: Any,
    ) -> Result:
        """The budget is for all regions together. Times are those of all their calls."""
        from autotune.search.tune import WeightedJob, tune_together

        if options.pop("sizes", None):
            raise InputError(
                f"{self.root.function.__name__} is a whole program, whose regions each have sizes "
                "of their own. Run it under autotune.profile(), and call the profile's tune()."
            )
        start, regions = time.monotonic(), sorted(self.regions, key=_seconds, reverse=True)
        jobs = [_job(region, threads, options) for region in regions]
        kinds = zip(*[job.on_cluster(cluster) if cluster else [job] for job in jobs], strict=False)
        results: dict[RegionKernel, Result] = {}
        try:
            for kind in kinds:  # of machine, each with the whole budget
                weighted = [
                    WeightedJob(job, _calls(x), x.seconds)
                    for x, job in zip(regions, kind, strict=True)
                ]
                found = zip(regions, tune_together(weighted, trials, seconds), strict=True)
                results = results or {region: result for region, result in found if result}
        finally:
            for program in self.root.with_helpers():
                program.compiled.refresh()
        result = Result(
            schedule=self._joined([(x, result.schedule or "") for x, result in results.items()])
            or None,
            time_s=sum(_calls(x) * (each.time_s or 0) for x, each in results.items()) or None,
            default_time_s=sum(_calls(x) * (r.default_time_s or 0) for x, r in results.items())
            or None,
            operations=sum(_calls(x) * each.operations for x, each in results.items()),
            threads=thread_limit(threads or self.root.settings.threads),
        ).counting(list(results.values()))
        if result.ending == "no time":
            warnings.warn(f"{self.root.function.__name__}: {result.note}", stacklevel=2)
        return replace(result, wall_s=time.monotonic() - start)

    def plan(self) -> Plan:
        """With every region's schedule, and the origin of the one that has the most work."""
        regions = sorted(self.regions, key=_work, reverse=True)
        plans = [region.kernel.plan(*region.inputs) for region in regions]
        schedule = self._joined(
            [(x, plan.schedule) for x, plan in zip(regions, plans, strict=True)]
        )
        origin, sizes = (plans[0].origin, plans[0].sizes) if plans else ("default", {})
        return Plan(schedule, origin, max([1, *[plan.threads for plan in plans]]), sizes)

    def show(self, stage: str = "loops") -> str:
        """The serial code of each compiled part, and then each region, at that stage."""
        serial = stage if stage in ("llvm", "llvm_optimized", "asm") else "serial"
        texts = [
            f"# from line {program.source.node.lineno}\n"
            + program.compiled.versions[0].listing(serial)
            for program in self.root.with_helpers()
            if program.compiled.versions
        ]
        regions = [] if stage == "serial" else self.regions
        texts.append(self._joined([(x, x.kernel.show(*x.inputs, stage=stage)) for x in regions]))
        return "\n\n".join(filter(None, texts)) or "# It all runs in Python."

    def explain(self, measure: bool = True) -> Explanation:
        from autotune.explain.subject import Subject

        rows, lines = [], []
        for (file, function), places in self._places().items():
            lines += ["", f"{function}, {file}"]
            last = None
            for line, (place, reason, text) in sorted(places.items()):
                rows.append(
                    {
                        "function": function,
                        "file": file,
                        "line": line,
                        "place": place,
                        "reason": reason,
                    }
                )
                lines.append(f"{line:>5}  {place:<6}  {text}")
                if last != (last := (place, reason)):
                    lines.append(f"{'':>15}{' ' * (len(text) - len(text.lstrip()))}# {reason}")
        subjects = [Subject.of(x.kernel.source, x.kernel.variant(*x.inputs)) for x in self.regions]
        regions = explain(subjects, measure)
        explanation = Explanation("\n".join(lines[1:]) + (f"\n\n\n{regions}" if subjects else ""))
        explanation.rows = rows + regions.rows
        return explanation

    def _places(self) -> dict[tuple[str, str], dict[int, tuple[str, str, str]]]:
        """For each function and line: its place, the reason and its text."""
        found: dict[tuple[str, str], dict[int, tuple[str, str, str]]] = {}
        for program in self.root.with_helpers():
            source = program.source
            places = [(x.line, x.place, x.reason) for x in program.compiled.places()]
            placed = list[tuple[int, str, str]](places)
            for driver in program.drivers.values():
                placed += [(x.lineno, "python", why) for x, why in driver.split.python.items()]
                unused = [x for x in driver.parts if not (x.compiled.versions or x.drivers)]
                placed += [
                    (x.lineno, "python", _UNUSED)
                    for part in unused
                    for x in statements(body_of(part.source.node))
                ]
            for line, place, reason in placed:
                own = found.setdefault((source.file, program.function.__name__), {})
                if line not in own or _RANK[place] > _RANK[own[line][0]]:
                    own[line] = place, reason, source.lines[line - 1].rstrip()
        return found

    @staticmethod
    def _joined(texts: Sequence[tuple[RegionKernel, str]]) -> str:
        return "\n\n".join(f"# {region.kernel.name}\n{text}" for region, text in texts)


_UNUSED = "It has not run, or its arrays are too small to gain."


def _copy(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        with suppress(TypeError):  # a file or a lock has no copy
            return deepcopy(value)
    return value


def _key(region: RegionKernel) -> object:
    workload = region.kernel.workload(*region.inputs)
    return region.kernel.source.definition.identity, repr(
        (workload.signature, workload.program.constants)
    )


def _job(region: RegionKernel, threads: int | None, options: dict[str, Any]) -> Job:
    workload, given = region.kernel.to_tune(tuple(region.inputs), threads=threads)
    cold = region.distances.beyond(region.kernel.cpu.l2 * workload.threads)
    return region.kernel.job(workload, cold=cold, **given, **options)


def _calls(region: RegionKernel) -> int:
    return max(1, region.calls)


def _seconds(region: RegionKernel) -> tuple[float, int]:
    return region.seconds, _work(region)


def _work(region: RegionKernel) -> int:
    return max(1, region.kernel.workload(*region.inputs).program.operations)

"""Optimization remarks for loops: vectorized, unrolled, parallel, or why not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from autotune.compiler.pipeline import left_to_llvm
from autotune.explain.evidence import Evidence, instructions_of, remarks_of
from autotune.explain.subject import Subject
from autotune.explain.vectors import (
    Vectors,
    by_dot_product,
    by_llvm,
    by_schedule,
    declined_by_llvm,
    packed_by_llvm,
)
from autotune.phrases import counted
from space.ir.loops import For, Function, If, has_loop, statements
from space.ir.program import Axis
from space.ir.types import is_float
from space.lower.placed import Loop, Placed
from space.lower.placement import lanes_of
from space.schedule.extents import unfold
from space.schedule.nest import Nest

EMPTY, ONE_ITERATION = "the stage is empty", "it has one iteration"
NOT_ASKED = {"default": "the rules find too little work to share", "tuned": "the search chose so"}


@dataclass(frozen=True)
class LoopRemark:
    name: str
    extent: int
    vectors: Vectors
    unrolled: str  # how; empty if it is not
    parallel: bool
    parallel_reason: str
    spills: int = 0  # instructions
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class StageLoops:
    subject: Subject
    evidence: Evidence
    nest: Nest
    stage: Placed

    def remarks(self) -> list[LoopRemark]:
        """The two parts of a vectorized loop are reported as the one that the schedule names."""
        return [self._remark(loop) for loop in self.stage.loops if not loop.over_vectors]

    def _remark(self, loop: Loop) -> LoopRemark:
        name = loop.cut_from or loop.name
        outer = next((each for each in self.stage.loops if each.cut_from == name), loop)
        vectors, parallel = self._vectors(loop), self._is_parallel(loop)
        threads = counted(min(loop.extent, self.nest.workload.threads), "thread")
        return LoopRemark(
            self.nest.spell(name),
            self._extent(name),
            vectors,
            self._unrolled(loop, outer, vectors),
            parallel,
            threads if parallel else self._why_serial(loop),
            len(self.evidence.spills.get(outer.name, [])),
            (*vectors.details, *self._warnings(loop, outer)),
        )

    def _extent(self, name: str) -> int:
        stage = self.stage.plan.stage
        box = {axis.name: n for axis, n in zip(stage.axes, self.stage.region.shape, strict=True)}
        axes = stage.extents | box
        return (
            axes[name]
            if name in axes
            else unfold(self.stage.plan, [Axis(*each) for each in axes.items()]).extents[name]
        )

    def _vectors(self, loop: Loop) -> Vectors:
        if 0 in self.stage.plan.stage.extents.values():
            return Vectors(EMPTY)
        if loop.extent == 1:
            return Vectors(ONE_ITERATION)
        along = next((each for each in self.stage.loops if each.kind == "vector"), None)
        if along and (sites := self.evidence.in_lanes_of(along.name)):
            if loop.kind not in ("vector", "dot"):
                name = self.nest.spell(along.cut_from or along.name)
                return Vectors(f"the lanes run along {name}")
            vectors = by_schedule(sites, lanes_of(self.stage.body, self.subject.cpu.vector_bytes))
            if loop == along:
                return vectors
            return by_dot_product(sites, vectors.lanes) or Vectors(self._why_no_dot(loop))
        if left_to_llvm(self.evidence.function):
            return self._left_to_llvm(loop)
        return Vectors("the schedule does not ask, and LLVM's vectorizer is off in vector code")

    def _why_no_dot(self, loop: Loop) -> str:
        if _keeps_test(self.subject.listings.before_unrolling, loop.name):
            return "a bounds test in it rules out a dot product"
        return f"{self.subject.cpu.name} has no dot-product instruction for these terms"

    def _left_to_llvm(self, loop: Loop) -> Vectors:
        evidence, written_out = self.evidence, self._written_out(loop)
        sites = evidence.directly_in(loop.name)
        if vectors := by_llvm(sites):
            return vectors
        if written_out and loop == [each for each in self.stage.loops if each.extent > 1][-1]:
            serial = [each.name for each in self.stage.path if evidence.is_emitted(each.name)]
            if vectors := packed_by_llvm(evidence.directly_in(serial[-1] if serial else None)):
                return vectors
        reason = declined_by_llvm(sites, loop.reduced and is_float(self.stage.body.type))
        return Vectors(reason or ("it is unrolled" if written_out else "it holds another loop"))

    def _unrolled(self, loop: Loop, outer: Loop, vectors: Vectors) -> str:
        count = vectors.interleaved * (outer.extent if outer.kind == "unrolled" else 1)
        if loop.kind == "vector" or vectors.interleaved > 1:
            return counted(count, "vector") if count > 1 else ""
        remarks = remarks_of(self.evidence.directly_in(loop.name))
        if factor := re.search(r"unrolled loop by a factor of (\d+)", remarks):
            return f"{factor[1]} times, by LLVM"
        return self._written_out(loop)

    def _written_out(self, loop: Loop) -> str:
        if loop.extent == 1:
            return ""
        if not self.evidence.is_emitted(loop.name):
            return "fully"
        sites = self.evidence.directly_in(loop.name)
        return "fully, by LLVM" if "completely unrolled" in remarks_of(sites[:1]) else ""

    def _is_parallel(self, loop: Loop) -> bool:
        shared = loop.kind == "parallel" and self.nest.workload.threads > 1
        return shared and self.evidence.is_emitted(loop.name)

    def _why_serial(self, loop: Loop) -> str:
        path = self.stage.path
        if 0 in self.stage.plan.stage.extents.values():
            return EMPTY
        if loop.extent == 1:
            return ONE_ITERATION
        if loop.reduced:
            return "it is reduced over"
        if self.nest.workload.threads == 1:
            return "one thread"
        tiles = self.nest.time_tiles
        if tiles and tiles.parts > 1 and self.stage.plan.stage.time:
            return "the threads share the time tiles"
        if other := next(filter(self._is_parallel, path), None):
            side = "inside" if path.index(other) < path.index(loop) else "around"
            return f"it is {side} {self.nest.spell(other.name)}"
        return NOT_ASKED.get(self.subject.origin, "the schedule does not ask")

    def _warnings(self, loop: Loop, outer: Loop) -> Iterator[str]:
        evidence = self.evidence
        scalar = [site for site in evidence.directly_in(loop.name) if not site.note.lane]
        accesses = [s for s in evidence.in_lanes_of(loop.name) or scalar if s.note.event != "loop"]
        callees = {each.callee or "" for each in instructions_of(accesses)}
        if names := sorted(name for name in callees if name and not name.startswith("autotune")):
            yield f"calls: {', '.join(names)}"
        if outer.kind != "vector" and _keeps_test(evidence.function, outer.name):
            yield "guard: a bounds test runs in each iteration"
        if spills := evidence.spills.get(outer.name):
            kinds = sorted({"vector" if each.vector_bits else "integer" for each in spills})
            count = counted(len(spills), "instruction")
            yield f"SPILLS: {count} to save or reload {' and '.join(kinds)} registers"


def _keeps_test(function: Function, name: str) -> bool:
    """Whether this loop is somewhere innermost, and holds a test that depends on it."""
    loops = [s for s in statements(function.body) if isinstance(s, For) and s.name == name]
    return any(
        isinstance(stmt, If) and any(name in test.variables() for test in stmt.conditions)
        for loop in loops
        if not has_loop(loop.body, "serial")
        for stmt in statements(loop.body)
    )

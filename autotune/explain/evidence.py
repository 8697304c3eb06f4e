"""Compiles a loop nest once more, and follows each of the emitter's notes to the assembly."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from autotune.compiler.llvm.backend import assembly, optimize
from autotune.compiler.llvm.module import emit_module
from autotune.compiler.llvm.notes import Note, taking_notes
from autotune.compiler.pipeline import left_to_llvm
from autotune.explain.assembly import Instruction, read_assembly
from autotune.explain.debug_lines import instructions_by_line, with_lines
from autotune.explain.llvm_remarks import remarks_by_line
from space.cpu import Cpu
from space.ir.loops import Function


@dataclass(frozen=True)
class CodeSite:
    """A loop, a load or a store, and what became of the code from there to the next."""

    note: Note
    remarks: list[str]
    optimized: list[str]  # LLVM IR
    instructions: list[Instruction]


@dataclass(frozen=True)
class Evidence:
    function: Function  # after the last pass
    sites: list[CodeSite]
    spills: dict[str, list[Instruction]]  # by loop; under "" those of a loop that is not known

    def in_lanes_of(self, loop: str) -> list[CodeSite]:
        return [site for site in self.sites if site.note.lane == loop]

    def directly_in(self, loop: str | None) -> list[CodeSite]:
        """A serial loop's own sites, and those in it with no other loop between.

        A loop is emitted again for edges, and to clear or store results. Only the copies that
        are nested deepest count, since they do the work.
        """
        sites = [site for site in self.sites if site.note.loops[-1:] == ((loop,) if loop else ())]
        depth = max([len(site.note.loops) for site in sites], default=0)
        return [site for site in sites if len(site.note.loops) == depth]

    def is_emitted(self, loop: str) -> bool:
        return any(loop in site.note.loops for site in self.sites)


def gather_evidence(function: Function, cpu: Cpu) -> Evidence:
    with taking_notes() as notes:
        text = with_lines(emit_module(function, cpu), notes)
    remarks = remarks_by_line(text, cpu) if left_to_llvm(function) else {}
    module = optimize(text, cpu, left_to_llvm(function))
    optimized = instructions_by_line(str(module))
    instructions = read_assembly(assembly(module, cpu))
    by_line = defaultdict(list)
    for instruction in instructions:
        by_line[instruction.line].append(instruction)
    sites = [
        CodeSite(note, remarks.get(line, []), optimized.get(line, []), by_line[line])
        for line, note in enumerate(notes, 1)
    ]
    return Evidence(function, sites, _spills(instructions, notes))


def remarks_of(sites: Iterable[CodeSite]) -> str:
    return "\n".join(remark for site in sites for remark in site.remarks)


def optimized_of(sites: Iterable[CodeSite]) -> str:
    return "\n".join(instruction for site in sites for instruction in site.optimized)


def instructions_of(sites: Iterable[CodeSite]) -> list[Instruction]:
    return [instruction for site in sites for instruction in site.instructions]


def _spills(instructions: list[Instruction], notes: list[Note]) -> dict[str, list[Instruction]]:
    """Those that cost time: of a vector register in any loop, and of any in an innermost one."""
    # A machine loop is known by the jump that closes it. Those of inner loops may stray into it.
    paths = defaultdict(list)
    for each in instructions:
        if each.jumps and each.line and notes[each.line - 1].event == "loop":
            paths[each.loop].append(notes[each.line - 1].loops)
    found = defaultdict(list)
    for each in instructions:
        if each.spills and each.loop and (each.vector_bits or each.innermost):
            found[min(paths[each.loop], key=len, default=[""])[-1]].append(each)
    return dict(found)

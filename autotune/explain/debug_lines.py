"""Gives each IR instruction its note's number for a source line.

LLVM carries lines through its passes, into its remarks and into the assembly, which is how a
finding there is traced back to a loop. Line 0 stands for no note.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from autotune.compiler.llvm.builder import NO_VECTORS
from autotune.compiler.llvm.module import SCALAR_LOOP
from autotune.compiler.llvm.notes import COMMENT, Note

_UNIT = [
    '!DIFile(filename: "notes", directory: "")',
    "distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: LineTablesOnly)",
    '!{i32 2, !"Debug Info Version", i32 3}',
]
_FUNCTION = (
    'distinct !DISubprogram(name: "kernel", file: !0, unit: !1, spFlags: DISPFlagDefinition, '
    "type: !DISubroutineType(types: !{}))"
)


def with_lines(module: str, notes: Sequence[Note]) -> str:
    nodes, lines = list(_UNIT), []
    scope, number, block = 0, 0, ""
    heads: dict[str, int] = {}  # of the loops that are open, each with its note's number
    for line in module.split("\n"):
        if line.startswith("define "):
            scope, number = len(nodes), 0
            nodes.append(_FUNCTION)
            line = f"{line.removesuffix('{')}!dbg !{scope} {{"
        elif line.endswith(":"):
            block = line[:-1]
        elif line.lstrip().startswith(COMMENT):
            number = int(line.split()[-1])
            if notes[number - 1].event == "loop":
                heads[block] = number
        elif line.startswith("  "):
            branch = re.match(r"  br i1 \S+ label %(\w+),", line)
            if branch and branch[1] in heads:  # a remark is placed by the loop's own metadata
                number = heads.pop(branch[1])
                line, is_scalar, _ = line.partition(f", !llvm.loop {SCALAR_LOOP}")
                line += f", !llvm.loop !{len(nodes)}"
                hints = [_location(number, scope), *[NO_VECTORS] * bool(is_scalar)]
                nodes.append(f"distinct !{{!{len(nodes)}, {', '.join(hints)}}}")
            line += f", !dbg {_location(number, scope)}"
        lines.append(line)
    lines += ["!llvm.dbg.cu = !{!1}", "!llvm.module.flags = !{!2}"]
    return "\n".join(lines + [f"!{n} = {node}" for n, node in enumerate(nodes)])


def instructions_by_line(module: str) -> dict[int, list[str]]:
    """Of a module as LLVM prints it."""
    lines = dict(re.findall(r"^(!\d+) = (?:distinct )?!DILocation\(line: (\d+)", module, re.M))
    found = defaultdict(list)
    for instruction, node in re.findall(r"^  (.*), !dbg (!\d+)", module, re.M):
        found[int(lines[node])].append(instruction)
    return found


def _location(line: int, scope: int) -> str:
    return f"!DILocation(line: {line}, scope: !{scope})"

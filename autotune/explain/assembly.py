"""Reads LLVM's commented assembly, for x86 and for Arm."""

import re
from dataclasses import dataclass

_BLOCK = re.compile(r"\.?L(BB\d+_\d+):|\S+ %bb\.\d+:")
_REGISTERS = {
    512: re.compile(r"%zmm\d"),
    256: re.compile(r"%ymm\d"),
    128: re.compile(r"%xmm\d|\b[qvz]\d+\b"),
    64: re.compile(r"\b[sd]\d+\b"),
}


@dataclass(frozen=True)
class Instruction:
    text: str
    line: int  # from the debug information
    loop: str  # the first block of the innermost loop that it is in, if any
    innermost: bool  # that loop holds no other

    @property
    def vector_bits(self) -> int:
        """The width of its widest vector register; 0 if it has none."""
        return next((bits for bits, name in _REGISTERS.items() if name.search(self.text)), 0)

    @property
    def spills(self) -> bool:
        """Whether it saves a register on the stack, or reads one that was saved."""
        return bool(re.search(r"-byte (Folded )?(Spill|Reload)", self.text))

    @property
    def jumps(self) -> bool:
        return bool(re.search(r"\bLBB\d+_\d+", self.text))

    @property
    def callee(self) -> str | None:
        found = re.match(r"(?:callq?|bl)\s+_?(\w+)", self.text)  # Mach-O adds the underscore
        return found[1] if found else None


def read_assembly(text: str) -> list[Instruction]:
    found, innermost = [], set()
    line, block, loop = 0, "", ""
    loaded: dict[str, str] = {}  # functions, by the register that a large code model calls through
    for row in text.splitlines():
        if start := _BLOCK.match(row):
            block, loop = start[1], ""
        if "Loop Header: Depth" in row:
            loop = block
            if "Inner Loop" in row:
                innermost.add(loop)
        elif member := re.search(r"in Loop: Header=(\w+)", row):
            loop = member[1]
        elif place := re.match(r"\t\.loc\s+\d+ (\d+)", row):
            line = int(place[1])
        elif re.match(r"\t[a-z{]", row):
            if address := re.match(r"\tmovabsq\t\$([a-z]\w*), (%\w+)", row):
                loaded[address[2]] = address[1]
            elif (call := re.match(r"\tcallq\t\*(%\w+)", row)) and call[1] in loaded:
                row = f"callq\t{loaded[call[1]]}"
            found.append((row.strip(), line, loop))
    return [Instruction(*each, innermost=each[2] in innermost) for each in found]

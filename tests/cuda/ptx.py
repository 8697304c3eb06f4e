"""Runs the PTX that the back end makes, with NumPy, so that the emitter and LLVM are tested too.

Like a GPU, it refuses an address that is misaligned or that was never allocated.
"""

import re
from dataclasses import dataclass

import numpy as np

from space.gpu import WARP
from tests.cuda.ptx_arithmetic import compute, dtype_of
from tests.cuda.simulator import Fault

LOCAL, SHARED, GLOBAL = 1 << 24, 1 << 28, 1 << 45  # where each space's addresses start
ENTRY = re.compile(r"\.entry (\w+)\((.*?)\)(.*?)^\{(.*?)^\}", re.DOTALL | re.MULTILINE)
VARIABLE = re.compile(r"\.(shared|local) \.align \d+ \.\w+\s+([\w$]+)(?:\[(\d+)\])?;")
INSTRUCTION = re.compile(r"(?:@(!?)(%\w+)\s+)?([a-z][\w.]*)\s*(.*)")
OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")
WAITS = {"shfl": WARP, "bar": None}  # for how many threads; a barrier's are the block's


class Space:
    """Bytes, and which of them may be used."""

    def __init__(self, start, size, valid):
        self.start, self.bytes, self.valid = start, np.zeros(size, np.uint8), valid

    def offsets(self, addresses, size, writing):
        """An aligned load may reach past the end, since it cannot reach another page."""
        offsets = addresses - self.start
        if (addresses % size).any():
            raise Fault(f"an access of {size} bytes is misaligned")
        last = offsets + (size - 1) * writing
        inside = offsets.min() >= 0 and offsets.max() + size <= self.valid.size
        if not (inside and self.valid[offsets].all() and self.valid[last].all()):
            raise Fault("an address was never allocated")
        return offsets


@dataclass
class Entry:
    parameters: list
    most_threads: int
    instructions: list  # whether negated, the predicate, the opcode's words, the operands
    names: dict  # of labels and variables
    valid: dict  # for the shared and the local space of one block or thread


def parse(text):
    """Each kernel by name."""
    text, entries = re.sub(r"//.*", "", text), {}
    for name, parameters, bounds, body in ENTRY.findall(text):
        names, valid, instructions = {}, {"shared": [], "local": []}, []
        for space, variable, size in VARIABLE.findall(ENTRY.sub("", text) + body):
            names[variable] = {"shared": SHARED, "local": LOCAL}[space] + len(valid[space])
            size = int(size or 8)
            valid[space] += [True] * size + [False] * (16 + -size % 16)
        for line in [line.lstrip("{} \t").rstrip() for line in re.split(r"[;\n]", body)]:
            if line.endswith(":"):
                names[line[:-1]] = len(instructions)
            elif line and not line.startswith("."):
                negated, predicate, opcode, operands = INSTRUCTION.fullmatch(line).groups()
                instructions.append(
                    (negated, predicate, opcode.split("."), OPERAND.findall(operands))
                )
        most = int(re.search(r"\.maxntid (\d+)", bounds)[1])
        parameters = re.findall(rf"{name}_param_\d+", parameters)
        valid = {space: np.array(flags, bool) for space, flags in valid.items()}
        entries[name] = Entry(parameters, most, instructions, names, valid)
    return entries


class Machine:
    """One launch. Threads at the same instruction take it together."""

    def __init__(self, entry, blocks, threads, parameters, memory):
        self.entry, self.threads, self.memory = entry, threads, memory
        self.numbers = np.arange(blocks * threads)
        self.names = entry.names | dict(zip(entry.parameters, parameters, strict=True))
        block, thread = np.divmod(self.numbers.astype(np.uint64), np.uint64(threads))
        self.registers = {"%ctaid.x": block, "%tid.x": thread}
        self.shared = Space(SHARED, blocks * entry.valid["shared"].size, entry.valid["shared"])
        self.local = Space(
            LOCAL, self.numbers.size * entry.valid["local"].size, entry.valid["local"]
        )
        self.shared.bytes[:] = self.local.bytes[:] = 0xFF

    def run(self):
        code = self.entry.instructions
        waiting = np.array([words[0] in (*WAITS, "ret") for _, _, words, _ in code])
        counters = np.zeros_like(self.numbers)
        with np.errstate(all="ignore"):
            while (free := counters[~waiting[counters]]).size or self.release(counters):
                if free.size:
                    self.advance(counters, free.min(), waiting)

    def advance(self, counters, place, waiting):
        """Take the threads that are at a place as far as a branch or a wait."""
        who = np.flatnonzero(counters == place)
        while not waiting[place]:
            negated, predicate, words, operands = self.entry.instructions[place]
            doers = (
                who[self.registers[predicate][who].astype(bool) != bool(negated)]
                if predicate
                else who
            )
            place += 1
            if words[0] == "bra":
                counters[who] = place
                counters[doers] = self.names[operands[0]]
                return
            if doers.size:
                self.execute(words, operands, doers)
        counters[who] = place

    def release(self, counters):
        """Let warps go on from a shuffle, or blocks from a barrier. False once all have ended."""
        kinds = {place: self.entry.instructions[place][2][0] for place in np.unique(counters)}
        for place, kind in sorted(kinds.items(), key=lambda pair: pair[1] != "shfl"):
            if kind == "ret":
                continue
            groups = (counters == place).reshape(-1, WAITS[kind] or self.threads)
            who = np.flatnonzero(groups & groups.all(axis=1, keepdims=True))
            if who.size:
                if kind == "shfl":
                    target, source, bit, *rest = self.entry.instructions[place][3]
                    assert rest == ["31", "-1"]
                    self.write(target, self.read(source, np.uint32, who ^ int(bit)), who)
                counters[who] += 1
                return True
        if set(kinds.values()) != {"ret"}:
            raise Fault("some threads miss a barrier or a shuffle")
        return False

    def execute(self, words, operands, who):
        if words[0] in ("ld", "st"):
            self.transfer(words, operands, who)
        elif words[0] == "mov" and "{" in "".join(operands):
            self.repack(dtype_of(words[-1]), operands, who)
        else:
            target, *sources = operands
            readers = [lambda dtype, s=source: self.read(s, dtype, who) for source in sources]
            self.write(target, compute(words, readers), who)

    def transfer(self, words, operands, who):
        place, registers = operands[::-1] if words[0] == "ld" else operands
        registers, dtype = re.findall(r"[^{},\s]+", registers), dtype_of(words[-1])
        base, _, offset = place.strip("[]").partition("+")
        addresses = self.read(base, np.int64, who) + int(offset or 0)
        if "param" in words:
            value = addresses if not offset else (addresses - int(offset)) >> 8 * int(offset)
            self.write(registers[0], value.astype(dtype), who)
            return
        name, space, owners = "global", self.memory, 0
        if addresses[0] < SHARED:
            name, space, owners = "local", self.local, who
        elif addresses[0] < 2 * SHARED:
            name, space, owners = "shared", self.shared, who // self.threads
        if {"global", "shared", "local"} & set(words) - {name}:
            raise Fault(f"{'.'.join(words)} has an address in {name} memory")
        offsets = space.offsets(addresses, dtype.itemsize * len(registers), words[0] == "st")
        cells = (offsets + owners * space.valid.size) // dtype.itemsize
        for lane, register in enumerate(registers):
            if words[0] == "st":
                space.bytes.view(dtype)[cells + lane] = self.read(register, dtype, who)
            elif register != "_":
                self.write(register, space.bytes.view(dtype)[cells + lane], who)

    def repack(self, dtype, operands, who):
        target, source = (re.findall(r"[^{},\s]+", operand) for operand in operands)
        narrow = np.dtype(f"u{dtype.itemsize // len(source)}")
        whole = np.stack([self.read(part, narrow, who) for part in source], axis=1)
        parts = whole.view(f"u{dtype.itemsize // len(target)}")
        for number, register in enumerate(target):
            self.write(register, parts[:, number].copy(), who)

    def read(self, operand, dtype, who):
        if operand in self.registers:
            bits = self.registers[operand][who]
        else:
            if operand[:2] in ("0f", "0d"):
                number = int(operand[2:], 16)
            elif operand[0] in "-0123456789":
                number = int(operand.rstrip("U"), 0)
            else:  # a register that nothing has written holds anything
                number = self.names.get(operand, -1)
            bits = np.full(who.size, number % (1 << 64), np.uint64)
        dtype = np.dtype(dtype)
        return (
            bits.astype(bool)
            if dtype.kind == "b"
            else bits.astype(f"u{dtype.itemsize}").view(dtype)
        )

    def write(self, register, value, who):
        if register not in self.registers:
            self.registers[register] = np.zeros(self.numbers.size, np.uint64)
        bits = value.view(f"u{value.itemsize}") if value.dtype.kind == "f" else value
        self.registers[register][who] = bits.astype(np.uint64)

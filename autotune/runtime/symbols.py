"""Reads which symbols an object file needs, and refuses one that LLVM's linker might end on."""

import struct

from space.cpu import Cpu
from space.errors import Error

ELF, MACH_O = b"\x7fELF\x02\x01", b"\xcf\xfa\xed\xfe"  # of 64 bits, and little-endian
ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "powerpc64le": 21, "riscv64": 243}
MACH_O_MACHINES = {"x86_64": 0x0100_0007, "arm64": 0x0100_000C}
SHT_SYMTAB, LC_SYMTAB = 2, 2
UNDEFINED_EXTERNAL = 1  # a Mach-O symbol's type


def undefined_symbols(code: bytes, cpu: Cpu) -> set[str]:
    """By their names in C."""
    architecture = cpu.triple.partition("-")[0]
    try:
        if "-apple-" in cpu.triple:
            if code[:8] == MACH_O + struct.pack("<I", MACH_O_MACHINES[architecture]):
                return _of_mach_o(code)
        elif code[:6] + code[18:20] == ELF + struct.pack("<H", ELF_MACHINES[architecture]):
            return _of_elf(code)
    except (struct.error, LookupError, ValueError):
        pass
    raise Error(f"Compiled code could not be loaded: it is not a whole object for {cpu.triple}.")


def _of_elf(code: bytes) -> set[str]:
    start, count = struct.unpack_from("<Q12xH", code, 40)
    sections = [struct.unpack_from("<4xI16xQQI20x", code, start + 64 * n) for n in range(count)]
    [(_, offset, size, link)] = [section for section in sections if section[0] == SHT_SYMTAB]
    symbols = struct.iter_unpack("<I2xH16x", code[offset : offset + size])
    names = {_text(code, sections[link][1] + name) for name, home in symbols if name and not home}
    return names - {"_GLOBAL_OFFSET_TABLE_", ".TOC."}  # the linker's own


def _of_mach_o(code: bytes) -> set[str]:
    at = 32
    while (command := struct.unpack_from("<6I", code, at))[0] != LC_SYMTAB:
        at += max(8, command[1])
    _, _, offset, count, texts, length = command
    if len(code) < texts + length:
        raise ValueError("cut short")
    symbols = struct.iter_unpack("<IB11x", code[offset : offset + 16 * count])
    return {_text(code, texts + name)[1:] for name, kind in symbols if kind == UNDEFINED_EXTERNAL}


def _text(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()

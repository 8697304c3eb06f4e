"""macOS. Apple Silicon sorts its cores into levels of performance, of which 0 is the fastest."""

import ctypes

from autotune.system.unix import Unix


class MacOS(Unix):
    def cache_sizes(self) -> dict[int, int]:
        sharers = _number("hw.perflevel0.cpusperl2")
        if sharers and not _number("hw.l3cachesize"):
            # A cluster of cores shares the second level, which so plays the part of a third.
            shared = _number("hw.perflevel0.l2cachesize")
            return {1: _number("hw.perflevel0.l1dcachesize"), 2: shared // sharers, 3: shared}
        names = {1: "hw.l1dcachesize", 2: "hw.l2cachesize", 3: "hw.l3cachesize"}
        return {level: _number(name) for level, name in names.items()}

    def performance_cores(self) -> int | None:
        """A lower level counts only if it is named for performance, as beside "Super" cores."""
        levels = [f"hw.perflevel{n}" for n in range(_number("hw.nperflevels"))]
        lower = [level for level in levels[1:] if sysctl(f"{level}.name").startswith(b"Perf")]
        return sum(_number(f"{level}.logicalcpu") for level in levels[:1] + lower) or None


def sysctl(name: str) -> bytes:
    """Empty for a name that this machine lacks."""
    value = ctypes.create_string_buffer(64)
    size, nothing = ctypes.c_size_t(len(value)), ctypes.c_size_t(0)
    failed = ctypes.pythonapi.sysctlbyname(name.encode(), value, ctypes.byref(size), None, nothing)
    return b"" if failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(sysctl(name), "little")

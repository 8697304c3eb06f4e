"""Linux."""

import os
from contextlib import suppress
from pathlib import Path

from autotune.system.unix import Unix

CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


class Linux(Unix):
    def cache_sizes(self) -> dict[int, int]:
        sizes = {}
        for cache in (CACHES / f"index{n}" for n in range(8)):
            with suppress(OSError, ValueError):  # sandboxes and firmware leave some of it out
                kind, level, size = ((cache / n).read_text() for n in ("type", "level", "size"))
                if kind.strip() != "Instruction":
                    sizes[int(level)] = int(size.strip().removesuffix("K")) << 10
        return sizes

    def visible_cores(self) -> int:
        return len(os.sched_getaffinity(0))

    def spread_thread(self, index: int, count: int) -> None:
        """New threads may share a core for a long time, even while another is idle."""
        cores = sorted(os.sched_getaffinity(os.getpid()))
        if len(cores) == count:
            os.sched_setaffinity(0, [cores[index]])

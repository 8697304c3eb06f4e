"""The limits that Linux's control groups, v1 or v2, put on this process, as in a container.

joblib counts cores too, but it reads only the topmost group, so it misses the limit of a systemd
unit or a batch job, and importing it takes nearly as long as importing NumPy.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from autotune.system.descriptors import is_shortage

PROCESS = Path("/proc/self")


def cpu_quotas() -> Iterator[float]:
    """How many cores' time each limit allows."""
    for group in _groups(PROCESS, "cpu"):
        match _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():  # no limit is "max" or -1
                yield int(quota) / int(period)


def memory_headrooms() -> Iterator[int]:
    """How many more bytes each limit allows. The kernel gives cached files up, so they are free."""
    for group in _groups(PROCESS, "memory"):
        words = _words(group / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        limits = _words(
            group / "memory.max", group / "memory.high", group / "memory.limit_in_bytes"
        )
        limits.append(stat.get("hierarchical_memory_limit", "max"))  # of groups that are hidden
        used = sum(map(int, _words(group / "memory.current", group / "memory.usage_in_bytes")))
        for cached in ("active_file", "inactive_file"):
            used -= int(stat.get(f"total_{cached}", stat.get(cached, 0)))  # v1 totals its subgroups
        yield from (max(0, int(limit) - max(0, used)) for limit in limits if limit.isdecimal())


@cache
def _groups(process: Path, controller: str) -> list[Path]:
    """The folders of the process's group and of those above it, whose limits bind it too."""
    paths = {}
    for line in _text(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    folders = []
    for line in _text(process / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            with suppress(ValueError):  # the mount shows some other group's part of the tree
                own = paths[kind].relative_to(_unescaped(root))
                if ".." not in own.parts:
                    folders += [Path(_unescaped(mount), group) for group in (own, *own.parents)]
    return folders


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def _words(*files: Path) -> list[str]:
    """A group has the files of one version only, and the others add nothing."""
    return [word for file in files for word in _text(file).split()]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError as error:
        if is_shortage(error):  # which says nothing of whether there is a limit
            raise
        return ""

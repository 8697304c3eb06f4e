"""The cores and the memory that this process may use."""

import math
import os

from autotune.system import cgroups


def visible_cores() -> int:
    """Those that it may be scheduled on. BLAS starts a thread for each, whatever the quota."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores() -> int:
    """How many it can keep busy. A part of a core counts as one, or its time would go unused."""
    return min([visible_cores(), *map(math.ceil, cgroups.cpu_quotas())])


def free_memory() -> int:
    """The bytes that it and its children can still take without swapping or being killed."""
    import psutil  # a plain call never asks, and should not pay for the import

    return min([int(psutil.virtual_memory().available), *cgroups.memory_headrooms()])

"""The cores and the memory that this process may use."""

import math

from autotune.system import cgroups
from autotune.system.host import HOST


def visible_cores() -> int:
    """Those that it may be scheduled on. BLAS starts a thread for each, whatever the quota."""
    return HOST.visible_cores()


def usable_cores() -> int:
    """How many it can keep busy. A part of a core counts as one, or its time would go unused."""
    cores = HOST.performance_cores() or visible_cores()  # a loop would wait for an efficiency core
    return min([cores, *map(math.ceil, cgroups.cpu_quotas())])


def free_memory() -> int:
    """The bytes that it and its children can still take without swapping or being killed."""
    import psutil  # a plain call never asks, and should not pay for the import

    return min([int(psutil.virtual_memory().available), *cgroups.memory_headrooms()])

"""From a workload and a schedule to machine code."""

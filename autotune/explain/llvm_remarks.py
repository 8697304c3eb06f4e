"""What LLVM's vectorizers and unroller say about a module.

The option that turns remarks on holds for the whole process, and they go to its standard error.
So a child process optimizes the module again, and this file is its program.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import optimize
from autotune.compiler.target import target_cpu
from space.cpu import Cpu
from space.errors import Error

OPTIONS = (
    "-pass-remarks=loop-vectorize|loop-unroll|slp-vectorizer",
    "-pass-remarks-missed=loop-vectorize",
    "-pass-remarks-analysis=loop-vectorize",
)


def remarks_by_line(module: str, cpu: Cpu) -> dict[int, list[str]]:
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__, cpu.name],
        input=module,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode:
        raise Error(f"LLVM's remarks could not be had: {child.stderr.strip()[-500:]}")
    found = defaultdict(list)
    for line, remark in re.findall(r"^remark: \w+:(\d+):\d+: (.*)", child.stderr, re.M):
        found[int(line)].append(remark)
    return found


if __name__ == "__main__":
    for option in OPTIONS:
        llvm.set_option("autotune", option)
    optimize(sys.stdin.read(), target_cpu(sys.argv[1]), scalar_loops=True)

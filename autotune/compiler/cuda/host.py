"""What the host does to run a module. It travels as a comment in the PTX."""

import json
from typing import NamedTuple

PREFIX = "// host: "
KERNEL = "launch{}"


class RepeatedLaunches(NamedTuple):
    """`for time in range(start, stop)`, these launches: each a number, blocks and threads."""

    start: int
    stop: int
    launches: list[tuple[int, int, int]]


class Host(NamedTuple):
    scratch: list[int]  # the bytes of each buffer that is not an argument
    repeats: list[RepeatedLaunches]

    def comment(self) -> str:
        return PREFIX + json.dumps(self)

    @staticmethod
    def of(ptx: bytes) -> "Host":
        scratch, repeats = json.loads(ptx.partition(PREFIX.encode())[2].partition(b"\n")[0])
        return Host(scratch, [RepeatedLaunches(*repeat) for repeat in repeats])

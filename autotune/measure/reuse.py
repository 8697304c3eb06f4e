"""Reuse distances: how many bytes of other arrays the kernels touch between two uses of one."""

import weakref
from collections import OrderedDict
from collections.abc import Mapping
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from autotune.runtime.observers import Operands

LEAST_BYTES = 4096  # a smaller array costs a call too little to fetch
FARTHEST = 1 << 28  # no cache is larger
MOST_ARRAYS = 4096
FIRST_CALLS, EVERY = 32, 17  # a distance takes a walk, so later ones are taken of few calls
KEPT = 101


class _Use(NamedTuple):
    bytes: int
    owner: "weakref.ref[Any] | None"  # a new array at an old address has just been written


class Uses:
    """The arrays of all kernels, by address, in the order in which a cache would drop them."""

    def __init__(self) -> None:
        self._uses: OrderedDict[int, _Use] = OrderedDict()

    def add(self, operands: Operands, is_sampled: bool) -> dict[str, int]:
        """Note a call. If it is sampled, return each operand's distance: 0 for a new one."""
        uses = {name: found for name, each in operands.items() if (found := _use_of(each))}
        distances = self._distances(uses) if is_sampled and uses else {}
        for address, use in uses.values():
            self._uses[address] = use
            self._uses.move_to_end(address)
        while len(self._uses) > MOST_ARRAYS:
            self._uses.popitem(last=False)
        return distances

    def _distances(self, uses: Mapping[str, tuple[int, _Use]]) -> dict[str, int]:
        own = dict(uses.values())
        wanted = {
            a for a, use in own.items() if a in self._uses and self._uses[a].owner is use.owner
        }
        found, passed = dict.fromkeys(wanted, FARTHEST), 0
        for address, use in reversed(self._uses.items()):
            if not wanted or passed > FARTHEST:
                break
            if address in wanted:
                wanted.remove(address)
                found[address] = passed
            passed += 0 if address in own else use.bytes
        return {name: found.get(address, 0) for name, (address, _) in uses.items()}


class Distances:
    """Those of one variant's operands, in its latest sampled calls."""

    def __init__(self) -> None:
        self._calls = 0
        self._seen: dict[str, list[int]] = {}

    def add(self, operands: Operands, uses: Uses) -> None:
        self._calls += 1
        is_sampled = self._calls <= FIRST_CALLS or self._calls % EVERY == 0
        for name, distance in uses.add(operands, is_sampled).items():
            self._seen[name] = [*self._seen.get(name, [])[1 - KEPT :], distance]

    def beyond(self, cache_bytes: int) -> dict[str, int]:
        """The operands that have mostly left such a cache, with their usual distances then."""
        cold = {}
        for name, seen in self._seen.items():
            far = [distance for distance in seen if distance > cache_bytes]
            if far and 2 * len(far) >= len(seen):
                cold[name] = median_low(far)
        return cold


def _use_of(operand: object) -> tuple[int, _Use] | None:
    if isinstance(operand, tuple):
        return (operand[0], _Use(operand[1], None)) if operand[1] >= LEAST_BYTES else None
    if not isinstance(operand, np.ndarray) or operand.nbytes < LEAST_BYTES:
        return None
    owner = operand.base if isinstance(operand.base, np.ndarray) else operand
    size = min(operand.nbytes, owner.nbytes)  # a broadcast is no larger than what it repeats
    return operand.ctypes.data, _Use(size, weakref.ref(owner) if owner.flags.owndata else None)

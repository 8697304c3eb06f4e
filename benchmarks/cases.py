"""The workloads to measure, as kernel files describe them."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ROOT = Path(__file__).resolve().parent.parent
CONFIGS = ROOT / "configs"

# Kernel files whose formula the peers know under another file's name.
SAME_FORMULA = {"gemm_shapes": "gemm"}


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @staticmethod
    def parse(name: str, declared: str, sizes: Mapping[str, int]) -> "Operand":
        dtype, bracket, dimensions = declared.partition("[")
        shape = eval(bracket + dimensions, {"__builtins__": {}}, dict(sizes)) if bracket else ()
        return Operand(name, dtype.strip(), tuple(shape))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def empty(self, offset: int) -> Array:
        """An array that starts `offset` bytes into a cache line."""
        block = np.empty(self.nbytes + 64, np.uint8)
        start = (offset - block.ctypes.data) % 64
        return block[start : start + self.nbytes].view(self.dtype).reshape(self.shape)

    def random(self, rng: np.random.Generator) -> Array:
        dtype = np.dtype(self.dtype)
        if dtype.kind == "f":
            return np.asarray(rng.standard_normal(self.shape), dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(low, high, self.shape, dtype, endpoint=True))


@dataclass(frozen=True)
class Case:
    id: str  # the file's stem, followed by the sizes if the file has several workloads
    file: Path
    sizes: dict[str, int]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]

    @property
    def operation(self) -> str:
        return SAME_FORMULA.get(self.file.stem, self.file.stem)


def read_cases(folder: Path) -> list[Case]:
    return [case for file in sorted(folder.resolve().glob("*.toml")) for case in _read_file(file)]


def read_case(file: Path, sizes: dict[str, int]) -> Case:
    kernel = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    inputs, outputs = (
        tuple(Operand.parse(name, declared, sizes) for name, declared in kernel[side].items())
        for side in ("inputs", "outputs")
    )
    return Case(file.stem, file, sizes, inputs, outputs)


def _read_file(file: Path) -> list[Case]:
    kernel = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    several = isinstance(kernel["sizes"], list)
    cases = []
    for sizes in kernel["sizes"] if several else [kernel["sizes"]]:
        suffix = "-" + "x".join(map(str, sizes.values())) if several else ""
        cases.append(replace(read_case(file, sizes), id=file.stem + suffix))
    return cases


def select(cases: Sequence[Case], wanted: Sequence[str] | None) -> list[Case]:
    """The cases that `wanted` names by id or by file; all of them if it is empty."""
    known = {name for case in cases for name in (case.id, case.file.stem)}
    if unknown := set(wanted or ()) - known:
        raise ValueError(f"no workload {min(unknown)!r}; there are: {', '.join(sorted(known))}")
    return [case for case in cases if not wanted or {case.id, case.file.stem} & set(wanted)]

"""Makes a kernel of a region, when a running program first reaches it with some operands."""

import ast
import ctypes
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np

from autotune.compiler.target import host_cpu
from autotune.library import Kernel
from autotune.measure.reuse import Distances, Uses
from autotune.python.growth import grows_faster
from autotune.runtime import observers
from autotune.runtime.constants import Snapshot, address_of, is_usable, snapshot_at, snapshot_of
from autotune.runtime.entry.structs import Word
from autotune.runtime.jit import Loaded, load_object
from autotune.runtime.kernel_file import KernelFile, PythonSource
from autotune.runtime.program import Callee
from autotune.runtime.size_classes import Sizes
from autotune.runtime.variant import Variant, compiling
from autotune.system.boundary import boundary
from space.errors import InputError
from space.frontend.loops.statements import Source
from space.frontend.loops.translate import translate
from space.frontend.programs import code
from space.frontend.programs.printer import region_function
from space.rules.time_tiles import tiles_win

MOST_KEYS = 16  # of one region. With any other operands it runs inline
MOST_REFUSALS = 2
MOST_CONSTANTS = 256  # sets of them that one region prepares. Any more are ordinary arrays to it
_STEP_BY_STEP = "Tiles across its steps would gain nothing on these arrays."

_Code = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)


@dataclass(eq=False)
class RegionKernel:
    """A kernel that runs some of a function's statements, for operands of one shape."""

    kernel: Kernel
    inputs: Sequence[Any]  # for `kernel.tune` and the like: after a rehearsal, copies of real ones
    lines: tuple[int, ...]  # of the function
    text: str  # its loops, as Python
    variant: Variant = field(repr=False)
    sizes: Sizes
    code: Loaded = field(repr=False)
    arguments: Sequence[tuple[int, int]]  # of the code: an operand's number, or -1 and a value
    calls: int = 0  # in a rehearsal, or under a profiler
    seconds: float = 0.0
    uses: Uses | None = field(default=None, repr=False)  # in a rehearsal, of all regions' arrays
    distances: Distances = field(default_factory=Distances, repr=False)

    def with_prepared(
        self, operands: Sequence[Any]
    ) -> tuple[list[tuple[int, int]], dict[int, Any]]:
        """Its arguments with the buffers for these operands, and the constants behind those."""
        count = len(self.variant.workload.program.arguments)
        numbers = [number for number, _ in self.arguments[:count]]
        buffers = self.variant.prepared([operands[n] for n in numbers])
        arguments = list(self.arguments)
        arguments[count:count] = [(-1, address_of(each)) for each in buffers]
        sources = [numbers[place] for each in self.code.buffers for place in each.sources]
        return arguments, {number: operands[number] for number in sources}

    def timed(self, arguments: int) -> bool:
        """To call in place of the code. True if it has failed."""
        untimed = _Code(self.code.address)
        start, status = perf_counter(), untimed(arguments)
        seconds = perf_counter() - start
        self.calls, self.seconds = self.calls + 1, self.seconds + seconds
        names = self.variant.workload.program.arguments
        sizes = [np.asarray(each).nbytes for each in self.inputs[: len(names)]]
        arrays = zip((Word * len(names)).from_address(arguments), sizes, strict=True)
        operands = dict(zip(names, arrays, strict=True))
        if self.uses:
            self.distances.add(operands, self.uses)
        observers.called(self.kernel, self.variant, seconds, self.sizes, operands)
        return bool(status)


class Regions:
    """Those of one compiled version of a function."""

    def __init__(
        self,
        sites: Sequence[code.Region],
        origin: PythonSource,
        name: str,
        load: Callable[[KernelFile], Kernel],
    ) -> None:
        self.sites, self._origin, self._name, self._load = sites, origin, name, load
        self.made: dict[tuple[int, bytes], RegionKernel | str] = {}  # or else why not
        self.is_rehearsal = False
        self.knows_constants = True  # C has no way to mark one
        self._prepared = Counter[int]()  # for each site
        self._uses = Uses()
        self._retired: list[object] = []  # another thread may still run their code

    def forget(self) -> None:
        made = [each for each in self.made.values() if isinstance(each, RegionKernel)]
        self._retired += [(each.code, each.variant) for each in made]
        self.made, self._prepared = {}, Counter()

    def resolve(self, site: int, key_at: int, operands_at: int) -> tuple[bytes, Callee | None]:
        region = self.sites[site]
        count = 2 * sum(len(view.shape) for view in region.arrays.values()) + len(region.sizes)
        key = (Word * count).from_address(key_at)
        addresses = (Word * (len(region.arrays) + len(region.scalars))).from_address(operands_at)
        with boundary, compiling:
            packs = self.knows_constants and self._prepared[site] < MOST_CONSTANTS
            operands = _operands(region, list(key), list(addresses), packs)
            marks = [n for n, each in enumerate(operands) if is_usable(each)]
            own = site, bytes(key) + bytes((Word * len(marks))(*marks))
            old = self.made.get(own)
            if isinstance(old, RegionKernel) and old.variant not in old.kernel.variants():
                self._retired.append((old.code, old.variant))  # its kernel has been tuned since
                del self.made[own]
            if own not in self.made:
                known = [made for (each, _), made in self.made.items() if each == site]
                refusals = sum(isinstance(each, str) and each != _STEP_BY_STEP for each in known)
                if len(known) >= MOST_KEYS or refusals >= MOST_REFUSALS:
                    return b"", None
                try:
                    self.made[own] = self._make(region, operands)
                except InputError as error:
                    self.made[own] = _reason(error)
            if isinstance(made := self.made[own], str):
                return bytes(key), None
            arguments, constants = made.with_prepared(operands)
            self._prepared[site] += bool(constants)
        is_timed = self.is_rehearsal or observers.active
        return bytes(key), (made.timed if is_timed else made.code.address, arguments, constants)

    def _make(self, region: code.Region, operands: Sequence[Any]) -> RegionKernel:
        texts, lines = zip(*region_function(region), strict=True)
        text, namespace = "\n".join(texts), dict[str, Any](np=np, math=math)
        namespace["ml_dtypes"] = sys.modules.get("ml_dtypes")  # there if the text has a bfloat16
        tree = ast.parse(text)
        exec(compile(tree, "<region>", "exec"), namespace)
        node = tree.body[0]
        assert isinstance(node, ast.FunctionDef)
        names, source = [each.arg for each in node.args.args], Source("<region>", texts, node)
        given = dict(zip(names, operands, strict=True))
        translated = translate(namespace["region"], given, lambda _: source)
        formula, captures = translated.formula, translated.captures
        program = formula.definition.program(formula.sizes)
        # Its code is called with the sizes that it has now, so all must be part of the key.
        held = {*captures.fixed, *[name for name, _ in formula.assumptions.counts]}
        first_size = len(names) - len(region.sizes)
        if not held <= {*names[first_size:]}:
            raise InputError("Its loops' ends or its indices change from one time to the next.")
        if (program.time and not region.is_time_loop) or not program.checks_first:
            raise InputError("Its iterations depend on one another.")
        if reason := grows_faster(translated):
            raise InputError(reason)
        origin = self._origin
        own = tuple(lines[line - 1] for line in formula.lines)
        python = PythonSource(origin.file, origin.first_line, origin.text, own)
        name = f"{self._name}_line{min(own)}"
        kernel = self._load(
            KernelFile(
                name,
                formula.definition,
                [formula.sizes],
                python=python,
                assumptions=formula.assumptions,
            )
        )
        places = [names.index(name) for name in captures.arguments.values()]
        inputs = [operands[n] for n in places] + [given[x] for x, _ in formula.assumptions.counts]
        if region.is_time_loop and not tiles_win(kernel.workload(*inputs), host_cpu()):
            raise InputError(_STEP_BY_STEP)
        variant, sizes, values = kernel.native(*inputs)
        # BLAS may have beaten the schedule, but only Python can call that.
        loaded = (
            variant.code if isinstance(variant.code, Loaded) else load_object(variant.object_file)
        )
        # A size that the kernel takes as a number is in the key, and has no address of its own.
        types = {n: each.type for n, each in zip(places, formula.definition.inputs, strict=True)}
        boxes = {n: np.array(operands[n], types[n]) for n in places if n >= first_size}
        self._retired.append(boxes)
        arguments = [(-1, boxes[n].ctypes.data) if n in boxes else (n, 0) for n in places]
        arguments += [(-1, value) for value in values]
        inputs = copies(inputs, are_filled=self.is_rehearsal)
        return RegionKernel(
            kernel,
            inputs,
            tuple(sorted({*lines})),
            text,
            variant,
            sizes,
            loaded,
            arguments,
            uses=self._uses if self.is_rehearsal else None,
        )


def _operands(region: code.Region, key: list[int], addresses: list[int], packs: bool) -> list[Any]:
    """As the region's function takes them."""
    found: list[Any] = []
    for view in region.arrays.values():
        rank, dtype = len(view.shape), np.dtype(view.type)
        shape, strides, key = key[:rank], key[rank : 2 * rank], key[2 * rank :]
        address, strides = addresses.pop(0), [stride * dtype.itemsize for stride in strides]
        if packs and all(shape) and (snapshot := snapshot_at(address)):
            offset = address - snapshot.span.start
            found.append(np.ndarray(shape, dtype, np.asarray(snapshot), offset, strides))
        else:
            found.append(_array(address, dtype, shape, strides))
    changed = code.assigned(region.nests)
    for name, type in region.scalars.items():
        box = _array(addresses.pop(0), np.dtype(type), [1], [np.dtype(type).itemsize])
        found.append(box if name in changed else box[0])
    return [*found, *key]


def _array(address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    reaches = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory = ctypes.c_char * (sum(map(abs, reaches)) + dtype.itemsize)
    return np.ndarray(shape, dtype, memory.from_address(address - before), before, strides)


def copies(values: Sequence[Any], are_filled: bool = True) -> list[Any]:
    """Arrays get the same strides and overlaps, in memory of their own. Constants stay so."""
    arrays = {n: x for n, x in enumerate(values) if isinstance(x, np.ndarray) and x.size}
    spans = {n: np.lib.array_utils.byte_bounds(array) for n, array in arrays.items()}
    found, end = list(values), 0
    for n in sorted(spans, key=spans.__getitem__):
        if spans[n][0] >= end:
            start, end = spans[n][0] - spans[n][0] % 64, spans[n][1]
            for low, high in sorted(spans.values()):
                end = max(end, high) if low < end else end
            memory = np.zeros(end - start, np.uint8)  # whose pages cost nothing until they are used
            frozen = np.asarray(Snapshot(memory)) if snapshot_of(arrays[n]) else None
        array = arrays[n]
        found[n] = np.ndarray(
            array.shape, array.dtype, memory, array.ctypes.data - start, array.strides
        )
        if are_filled:
            found[n][...] = array
        if frozen is not None:
            found[n] = np.ndarray(
                array.shape, array.dtype, frozen, array.ctypes.data - start, array.strides
            )
    return found


def _reason(error: InputError) -> str:
    """The cause, without its place in the region's own text, or the advice for a kernel."""
    lines = [line for line in str(error).splitlines() if not line.startswith("<region>")]
    return re.sub(r" that line \d+ ", " that it ", lines[0]).partition(". ")[0].rstrip(".") + "."

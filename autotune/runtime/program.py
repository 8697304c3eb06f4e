"""Loads a program of serial code, and describes its arguments and results to program.ll."""

import ctypes
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from struct import pack
from typing import Any, NoReturn

import numpy as np

from autotune.compiler.llvm.backend import object_code, optimize
from autotune.compiler.serial.module import HEAP, PROGRAM, SerialModule, heap_source, words_of
from autotune.compiler.target import host_cpu
from autotune.runtime import code_cache
from autotune.runtime.constants import Array, address_of, snapshot_of
from autotune.runtime.cpython import (
    METH_FASTCALL,
    MethodDefinition,
    builtin_function,
    keep_forever,
    numpy_functions,
)
from autotune.runtime.entry.structs import WRITEABLE, Word
from autotune.runtime.linker import Library, assemble
from autotune.runtime.pool import pool_addresses
from autotune.runtime.variant import compiling
from autotune.system.abi import abi_of
from autotune.system.boundary import boundary
from space.errors import Error
from space.frontend.programs.code import Bind, Exit, Memory, View, statements
from space.frontend.programs.inputs import Input
from space.frontend.programs.translate import SerialProgram

NUMPY_API = ("PyArray_Scalar", "PyArray_NewFromDescr", "PyArray_SetBaseObject")
C_ORDER, F_ORDER, ALIGNED = 0x1, 0x2, 0x100  # among an array's flags
_HOSTED = ("autotune_poll", "autotune_region", *HEAP)

# A kernel's code, and for each of its arguments an operand's number or else a value. The code is an
# address, or a function that takes the address of the arguments and says whether it has failed.
# Last come the constants that buffers among those values were prepared from, by their numbers.
Callee = tuple[int | Callable[[int], bool], Sequence[tuple[int, int]], Mapping[int, Array]]
# Takes a region's number, and the addresses of its key and of its operands' addresses. It gives
# the key's bytes, which if empty stand for every other key too.
Resolve = Callable[[int, int, int], tuple[bytes, Callee | None]]


class NoMemory(Error, MemoryError):
    pass


class _Expected:
    """The addresses that some of a region's operands must have, until one of those is freed."""

    def __init__(self, constants: Mapping[int, Array]) -> None:
        pairs = [
            word for number, array in constants.items() for word in (number, address_of(array))
        ]
        self.words = (Word * (len(pairs) + 1))(*pairs, -1)
        for snapshot in filter(None, map(snapshot_of, constants.values())):
            snapshot.dependents.add(self)

    def expire(self) -> None:
        self.words[1] = 0


class LoadedProgram:
    """`enter` takes the inputs. It gives None if they need other code, and else a tuple for
    `finishers[status]`, whose first item is that status."""

    def __init__(self, program: SerialProgram, module: SerialModule, resolve: Resolve) -> None:
        self._library = Library(_object_code(module.text), [PROGRAM], _host()[0])
        self._resolve, ask = resolve, self._ask
        self._kept: list[object] = [ask]  # whatever the tables point to
        self._sites = (Word * (len(module.regions) + len(module.tasks)))()
        self._module = module
        self.shared: dict[int, Library] = {}  # the tasks that have been wanted, by their numbers
        self._tails: dict[int, Any] = {}
        self.finishers = [*[each.finish for each in module.exits], _no_memory, _raised]
        arguments = [each.given for each in program.inputs]
        binds = Counter(x.memory for x in statements(program.body) if isinstance(x, Bind))
        exits = [pack("q", 0)] * 2 + [_exit(each, arguments, binds) for each in module.exits]
        results = max(sum(map(words_of, each.values)) for each in module.exits)
        plan = _words(
            self._library.addresses[PROGRAM],
            ctypes.addressof(self._sites),
            id(ask),
            len(program.inputs),
            self._table(b"".join(_input(x, x in program.written) for x in program.inputs)),
            sum(map(words_of, arguments)) + results,
            self._table(_words(*map(self._table, exits))) + 16,  # two statuses are negative
        )
        self.enter = builtin_function(_host()[1], self._table(plan))

    def clear(self) -> None:
        """Ask about each region again."""
        self._sites[:], self._tails = [0] * len(self._sites), {}

    def _table(self, content: bytes) -> int:
        self._kept.append(table := ctypes.create_string_buffer(content, len(content) + 16))
        return ctypes.addressof(table)

    def _ask(self, question: int) -> int:
        site, key, operands = (Word * 3).from_address(question)
        task = site - len(self._module.regions)
        own, callee = self._resolve(site, key, operands) if task < 0 else (b"", self._share(task))
        code, arguments, constants = callee or (0, (), {})
        self._kept += [code, expected := _Expected(constants)]
        table = self._table(b"".join(_words(*each) for each in arguments))
        address = code if isinstance(code, int) else id(code)
        fields = address, len(own), self._table(own), len(arguments), table, callable(code)
        kernel = self._table(_words(0, *fields, ctypes.addressof(expected.words)))
        tail = self._tails.get(site, ctypes.addressof(self._sites) + 8 * site)
        Word.from_address(tail).value = self._tails[site] = kernel
        return kernel

    def _share(self, task: int) -> Callee:
        with boundary, compiling:
            if task not in self.shared:
                imports = _host()[0] | {"autotune_poll": _sharing()["autotune_poll_chunk"]}
                code = _object_code(self._module.tasks[task].text)
                self.shared[task] = Library(code, [PROGRAM], imports)
        address = self.shared[task].addresses[PROGRAM]
        return _sharing()["autotune_share"], [(0, 0), (-1, address), (-1, self._module.threads)], {}


def _object_code(text: str) -> bytes:
    cpu, recipe = host_cpu(), (code_cache.compiler_fingerprint(), text)
    return code_cache.cached(
        recipe, cpu, lambda: object_code(optimize(text, cpu, scalar_loops=True), cpu)
    )


def _raised() -> NoReturn:
    raise AssertionError("`enter` raises what Python has raised inside it")


def _no_memory() -> NoReturn:
    raise NoMemory("There is no memory for an array that the function makes.")


def _words(*values: int) -> bytes:
    return pack(f"{len(values)}q", *values)


def _input(input: Input, is_written: bool) -> bytes:
    example, view = input.example, input.value
    if not isinstance(view, View):
        size = 0 if type(example) is int else np.dtype(view.type).itemsize
        return _words(id(type(example)), -1 - size, 0, 0)
    wanted = F_ORDER if input.is_transposed else C_ORDER * (view.memory.layout == "dense")
    always = ALIGNED | WRITEABLE * is_written
    mask = C_ORDER if wanted == C_ORDER else C_ORDER | F_ORDER
    fields = _words(id(type(example)), example.ndim, id(example.dtype.type))
    return fields + pack("2i", mask | always, wanted | always)


def _exit(exit: Exit, arguments: Sequence[object], binds: Counter[Memory]) -> bytes:
    """A memory that is bound in several places is a variable, which may hold an argument."""
    rows = [
        (id(np.dtype(x.type)), len(x.shape), 1 if x in arguments else 2 * (binds[x.memory] > 1))
        if isinstance(x, View)
        else (id(np.dtype(x.type)), -1, 0)
        for x in exit.values
    ]
    return _words(len(rows), *[field for row in rows for field in row])


@cache
def _host() -> tuple[dict[str, int], MethodDefinition]:
    """The functions that a program calls, and its entry point."""
    imports = numpy_functions(NUMPY_API) | {"none": id(None), "array_type": id(np.ndarray)}
    header = object.__basicsize__
    text = files("autotune.runtime").joinpath("program.ll").read_text("utf-8")
    text = text.replace("HEADER", str(header)).replace("CLASS", str(header - 8))
    library = Library(
        assemble(text + heap_source(host_cpu())), ["autotune_enter", *_HOSTED], imports
    )
    method = MethodDefinition(b"program", library.addresses["autotune_enter"], METH_FASTCALL)
    keep_forever(library, method)
    return {name: library.addresses[name] for name in _HOSTED}, method


@cache
def _sharing() -> dict[str, int]:
    text = files("autotune.runtime").joinpath("sharing.ll").read_text("utf-8")
    code = assemble(text + abi_of(host_cpu().triple).threads)
    imports = _host()[0] | pool_addresses()
    library = Library(code, ["autotune_share", "autotune_poll_chunk"], imports)
    keep_forever(library)
    return library.addresses

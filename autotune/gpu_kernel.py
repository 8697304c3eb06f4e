"""What `target="cuda"` loads: a kernel whose calls are launches on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, Self
from weakref import WeakKeyDictionary

from autotune.compiler.cuda.driver import current, require_gpu
from autotune.library import Kernel
from autotune.runtime import observers
from autotune.runtime.cuda.borrowed import BorrowedBuffers
from autotune.runtime.cuda.call import DeviceCall
from autotune.runtime.cuda.module import Module
from autotune.runtime.size_classes import Sizes
from autotune.runtime.variant import Variant
from space.errors import InputError
from space.gpu import UNALIGNED, VECTOR_BYTES

_modules: WeakKeyDictionary[Variant, Module] = WeakKeyDictionary()


class GpuKernel(Kernel):
    """Called with its inputs in order, and optionally `out=` and `stream=`."""

    def explain(self, *inputs: object, out: object = None, measure: bool = True) -> NoReturn:
        raise InputError(f"{self.name}: explain knows only CPUs. Use show to see a GPU's code.")

    def refresh(self) -> None:
        super().refresh()
        self.__dict__.pop("_unaligned", None)

    @cached_property
    def _unaligned(self) -> Self:
        """The same schedules with narrow loads, for a view that starts inside a vector."""
        kernel = type(self)(self.source, self.db, self.threads, self.cpu.name, self._schedule)
        kernel.cpu = replace(self.cpu, features=frozenset([UNALIGNED]))
        return kernel

    def _call_in_python(
        self, *inputs: object, out: object = None, stream: object = None, **others: object
    ) -> Any:
        with self._naming_errors():
            if others:
                raise InputError(
                    f"{next(iter(others))}= is not accepted. "
                    "Pass the inputs in order, then out= and stream=."
                )
            require_gpu(self.cpu)
            with current():
                return self._run(*self._bind(inputs, out, stream))

    def _run(self, sizes: Sizes, call: DeviceCall) -> Any:
        arrays = call.on_gpu()
        pointers = [array.pointer for array in arrays.values()]
        kernel = self._unaligned if any(each % VECTOR_BYTES for each in pointers) else self
        variant = kernel._variant(sizes, call)
        if (module := _modules.get(variant)) is None:
            module = _modules[variant] = Module(variant.object_file)
        if observers.active:
            observers.called(self, variant, module.time(pointers, call.borrowed.stream), sizes, {})
        else:
            module.run(pointers, call.borrowed.stream)
        return call.finish(arrays)

    def _bind(
        self, values: Sequence[object], out: object, stream: object = None
    ) -> tuple[Sizes, DeviceCall]:
        borrowed = BorrowedBuffers(self.source.definition, values, out, stream)
        sizes, call = super()._bind(borrowed.inputs, borrowed.out)
        return sizes, DeviceCall(call.program, call.given, call.arrays, False, borrowed)

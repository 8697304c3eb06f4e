"""What `target="cuda"` loads: a kernel whose calls are launches on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, Self
from weakref import WeakKeyDictionary

import numpy as np

from autotune.compiler.cuda.driver import current, require_gpu
from autotune.library import Kernel
from autotune.runtime import observers
from autotune.runtime.cuda.arguments import DeviceCall, borrow, is_aligned, is_on_gpu, stream_for
from autotune.runtime.cuda.array import DeviceArray
from autotune.runtime.cuda.module import Module
from autotune.runtime.dlpack import flattened
from autotune.runtime.kernel import Shapes
from autotune.runtime.variant import Variant
from space.errors import InputError
from space.gpu import UNALIGNED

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

    def _run(self, shapes: Shapes, call: DeviceCall) -> Any:
        arrays = call.on_gpu()
        variant = (self if is_aligned(arrays) else self._unaligned)._variant(shapes, call.strides)
        if (module := _modules.get(variant)) is None:
            module = _modules[variant] = Module(variant.object_file)
        pointers = [array.pointer for array in arrays.values()]
        if observers.active:
            observers.called(self, variant, module.time(pointers, call.stream))
        else:
            module.run(pointers, call.stream)
        return call.finish(arrays)

    def _bind(
        self, values: Sequence[object], out: object, stream: object = None
    ) -> tuple[Shapes, DeviceCall]:
        """The CPU's checks, with a NumPy array that is never touched for each one on the GPU."""
        definition, given = self.source.definition, flattened(values, out)
        names = [each.name for each in (*definition.inputs, *definition.outputs)]
        on_gpu = {id(value): value for value in given if is_on_gpu(value)}
        handle = stream_for(list(on_gpu.values()), stream)
        labels = dict(zip(map(id, given), names, strict=False))
        lent: dict[int, tuple[object, DeviceArray]] = {}
        stand_ins = {}
        for key, value in on_gpu.items():
            array = borrow(labels.get(key, "an argument"), value, handle)
            stand_ins[key] = np.empty(array.shape, array.dtype)
            lent[id(stand_ins[key])] = (value, array)

        def standing(value: object) -> object:
            if isinstance(value, tuple):
                return tuple(map(standing, value))
            return stand_ins.get(id(value), value)

        shapes, host = super()._bind([standing(value) for value in values], standing(out))
        by_name = {name: lent[id(each)] for name, each in host.given.items() if id(each) in lent}
        call = DeviceCall(host.program, host.given, host.arrays, False, by_name, handle)
        call.check(values)
        return shapes, call

"""The functions of NVIDIA's driver that autotune calls, with their C signatures, on `ptx.py`.

The real cuda-bindings calls them. A stream's work is put off until something waits for it, so
a missing wait shows, and device addresses are none of the host's, so reading one ends the process.
"""

import ctypes
import os
import threading
import traceback
from collections import defaultdict, deque
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_size_t, c_uint
from itertools import count

import numpy as np

from tests.cuda.ptx import GLOBAL, Machine, Space, parse
from tests.cuda.simulator import Fault

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 201, 700
NOT_SUPPORTED, UNKNOWN = 801, 999
POOLS = 115
ATTRIBUTES = {16: 4, 75: 9, 76: 0, POOLS: 1}  # multiprocessors, and the compute capability
DEVICE_ORDINAL = 9
MEMORY_BYTES = 1 << 28
Handle, Out = c_size_t, POINTER(c_size_t)

functions = {}
memory = Space(GLOBAL, MEMORY_BYTES, np.zeros(MEMORY_BYTES, bool))
allocations, handles, numbers = {}, {}, count(100)
queues, clocks = defaultdict(deque), defaultdict(float)
state, thread = {"free": 256, "fault": False}, threading.local()
state["version"] = 98_000  # newer than any cuda-bindings


def address(name):
    return ctypes.cast(functions[name], ctypes.c_void_p).value if name in functions else 0


def driver(*types, context=True):
    def register(function):
        def guarded(*arguments):
            if context and not getattr(thread, "depth", 0):
                return INVALID_CONTEXT
            try:
                return ILLEGAL_ADDRESS if context and state["fault"] else function(*arguments) or 0
            except Fault:
                state["fault"] = True
                return ILLEGAL_ADDRESS
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        functions[function.__name__] = CFUNCTYPE(c_int, *types)(guarded)

    return register


def new_handle(out, value):
    out[0] = next(numbers)
    handles[out[0]] = value


def drain(stream, until=lambda: False):
    while queues[stream] and not until():
        queues[stream].popleft()()


def device_bytes(pointer, size):
    start = pointer - GLOBAL
    if not (0 <= start < MEMORY_BYTES and memory.valid[start : start + size].all()):
        raise Fault("a copy leaves its allocation")
    return memory.bytes[start : start + size]


@driver(c_uint, context=False)
def cuInit(flags):
    return INVALID_VALUE if flags else 0


@driver(POINTER(c_int), context=False)
def cuDriverGetVersion(version):
    version[0] = state["version"]


@driver(POINTER(c_int), c_int, context=False)
def cuDeviceGet(device, ordinal):
    device[0] = ordinal


@driver(POINTER(c_int), c_int, c_int, context=False)
def cuDeviceGetAttribute(value, attribute, device):
    value[0] = ATTRIBUTES[attribute]


@driver(Out, c_int, context=False)
def cuDeviceTotalMem(size, device):
    size[0] = MEMORY_BYTES


@driver(Handle, c_int, c_int, context=False)
def cuDeviceGetName(name, length, device):
    ctypes.memmove(name, b"Mock GPU\0", 9)


@driver(Out, c_int, context=False)
def cuDevicePrimaryCtxRetain(context, device):
    new_handle(context, "context")


@driver(Handle, context=False)
def cuCtxPushCurrent(context):
    assert handles[context] == "context"
    thread.depth = getattr(thread, "depth", 0) + 1


@driver(Out, context=False)
def cuCtxPopCurrent(context):
    thread.depth -= 1


@driver()
def cuCtxSynchronize():
    for stream in list(queues):
        drain(stream)


@driver(Out, POINTER(c_int))
def cuMemPoolCreate(pool, properties):
    if not ATTRIBUTES[POOLS]:
        return NOT_SUPPORTED
    assert properties[:4] == [1, 0, 1, 0]  # pinned, not exported, on device 0
    new_handle(pool, "pool")


@driver(Handle, c_int, Out)
def cuMemPoolSetAttribute(pool, attribute, value):
    assert handles[pool] == "pool" and attribute == 4 and value[0]  # the release threshold


@driver(Out, c_size_t, Handle, Handle)
def cuMemAllocFromPoolAsync(pointer, size, pool, stream):
    assert handles[pool] == "pool"
    return allocate(pointer, size)


@driver(Out, c_size_t)
def cuMemAlloc(pointer, size):
    return allocate(pointer, size)


@driver(Handle)
def cuMemFree(pointer):
    memory.valid[allocations.pop(pointer)] = False


def allocate(pointer, size):
    """With MOCK_GPU_ALLOCATIONS, which workers inherit, others hold all but so many of them."""
    assert size
    most = float(os.environ.get("MOCK_GPU_ALLOCATIONS", "inf"))
    if state["free"] + size > MEMORY_BYTES or len(allocations) >= most:
        return OUT_OF_MEMORY
    start, state["free"] = state["free"], state["free"] + size + 256 + -size % 256
    memory.valid[start : start + size], memory.bytes[start : start + size] = True, 0xFF
    pointer[0] = GLOBAL + start
    allocations[pointer[0]] = slice(start, start + size)


@driver(Handle, Handle)
def cuMemFreeAsync(pointer, stream):
    freed = memory.valid[allocations.pop(pointer)]
    queues[stream].append(lambda: freed.fill(False))


@driver(POINTER(c_int), c_int, Handle)
def cuPointerGetAttribute(value, attribute, pointer):
    if attribute != DEVICE_ORDINAL or not 0 <= pointer - GLOBAL < MEMORY_BYTES:
        return INVALID_VALUE
    value[0] = 0


@driver(Handle, Handle, c_size_t, Handle)
def cuMemcpyHtoDAsync(target, source, size, stream):
    staged = np.frombuffer(ctypes.string_at(source, size), np.uint8)
    queues[stream].append(lambda: np.copyto(device_bytes(target, size), staged))


@driver(Handle, Handle, c_size_t, Handle)
def cuMemcpyDtoHAsync(target, source, size, stream):
    queues[stream].append(
        lambda: ctypes.memmove(target, device_bytes(source, size).tobytes(), size)
    )


@driver(Handle, Handle, c_size_t, Handle)
def cuMemcpyDtoDAsync(target, source, size, stream):
    queues[stream].append(lambda: np.copyto(device_bytes(target, size), device_bytes(source, size)))


@driver(Out, c_uint)
def cuStreamCreate(stream, flags):
    new_handle(stream, "stream")


@driver(Handle)
def cuStreamSynchronize(stream):
    drain(stream)


@driver(Out, c_uint)
def cuEventCreate(event, flags):
    new_handle(event, [])


@driver(Handle, Handle)
def cuEventRecord(event, stream):
    handles[event] = [marker(stream)]


@driver(Handle, Handle)
def cuCtxRecordEvent(context, event):
    assert handles[context] == "context" and state["version"] >= 12_050
    handles[event] = [marker(stream) for stream in list(queues)]


def marker(stream):
    record = {"stream": stream}
    queues[stream].append(lambda: record.update(time=clocks[stream]))
    return record


def reach(markers):
    for record in markers:
        drain(record["stream"], lambda record=record: "time" in record)


@driver(Handle, Handle, c_uint)
def cuStreamWaitEvent(stream, event, flags):
    markers = handles[event]
    queues[stream].append(lambda: reach(markers))


@driver(Handle)
def cuEventSynchronize(event):
    reach(handles[event])


@driver(POINTER(c_float), Handle, Handle)
def cuEventElapsedTime(milliseconds, start, end):
    milliseconds[0] = handles[end][0]["time"] - handles[start][0]["time"]


@driver(Handle)
def cuEventDestroy(event):
    del handles[event]


@driver(Out, c_char_p)
def cuModuleLoadData(module, image):
    new_handle(module, parse(image.decode()))


@driver(Handle)
def cuModuleUnload(module):
    del handles[module]


@driver(Out, Handle, c_char_p)
def cuModuleGetFunction(function, module, name):
    new_handle(function, handles[module][name.decode()])


@driver(Handle, *[c_uint] * 7, Handle, POINTER(Out), Handle)
def cuLaunchKernel(function, blocks, y, z, threads, ty, tz, shared, stream, parameters, extra):
    entry = handles[function]
    assert (y, z, ty, tz, shared, extra) == (1, 1, 1, 1, 0, 0) and threads <= entry.most_threads
    values = [parameters[n][0] for n in range(len(entry.parameters))]

    def launch():
        Machine(entry, blocks, threads, values, memory).run()
        clocks[stream] += 10 + len(entry.instructions) / 100  # no speed: only an order, and steady

    queues[stream].append(launch)

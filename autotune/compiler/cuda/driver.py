"""NVIDIA's driver, and the GPU that code is made for: the first that it shows, or one named."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from space.cpu import Cpu
from space.errors import Error, InputError, suggest
from space.gpu import Gpu

# A GPU runs the PTX of every earlier one, so a newer GPU gets the last.
INSTRUCTION_SETS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
USUAL = "sm_80"  # for listings, where there is no GPU
WITHOUT = "`autotune show --target cuda` works without it."


class NoGpu(InputError):
    """The message says what is missing."""


class DriverError(Error):
    """After a kernel's fault, every later call in the process fails too."""


class OutOfMemory(DriverError):
    """The context is sound, and the same call may succeed once memory has been freed."""


@cache
def bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise NoGpu(
            "Running on a GPU needs NVIDIA's cuda-bindings: "
            f"pip install 'autotune-kernels[cuda]'. {WITHOUT}"
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:  # for a missing library, but also for one that lacks a function
        raise NoGpu(
            "Running on a GPU needs NVIDIA's driver, and cuda-bindings could not load it "
            f"({str(error).strip().rstrip('.')}). {WITHOUT}"
        ) from None
    if status != driver.CUresult.CUDA_SUCCESS:
        raise NoGpu(f"NVIDIA's driver has no GPU to offer ({status.name}). {WITHOUT}")
    if (major := driver.cuDriverGetVersion()[1] // 1000) < driver.CUDA_VERSION // 1000:
        raise NoGpu(
            f"NVIDIA's driver is for CUDA {major}, and may lack what this newer cuda-bindings "
            f"calls. Update it, or pip install 'cuda-bindings=={major}.*'."
        )
    return driver


def call(name: str, *arguments: object) -> Any:
    """The result of a function of the driver, if it has one."""
    try:
        status, *results = getattr(bindings(), name)(*arguments)
    except RuntimeError as error:
        raise DriverError(f"cuda-bindings could not call {name}: {error}") from None
    if int(status):
        if status == bindings().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemory(f"The GPU is out of memory, in {name}.")
        raise DriverError(f"NVIDIA's driver answered {name} with {status.name}.")
    return results[0] if results else None


@contextmanager
def current() -> Iterator[None]:
    """Around calls that need a context. The thread's own, perhaps another GPU's, comes back."""
    call("cuCtxPushCurrent", context())
    try:
        yield
    finally:
        bindings().cuCtxPopCurrent()


@cache
def context() -> Any:
    """The primary one, which PyTorch, CuPy and JAX use too."""
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))


def attribute(name: str) -> int:
    which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call("cuDeviceGetAttribute", which, call("cuDeviceGet", 0)))


@cache
def present_gpu() -> Gpu:
    device, multiprocessors = call("cuDeviceGet", 0), attribute("MULTIPROCESSOR_COUNT")
    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    model = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode().strip()
    runnable = [name for name in INSTRUCTION_SETS if int(name[3:]) <= 10 * major + minor]
    if not runnable:
        raise NoGpu(f"{model} is sm_{major}{minor}, and code is made for sm_75 or later.")
    return Gpu.of(runnable[-1], model, multiprocessors)


def target_gpu(name: str) -> Gpu:
    """`cuda` is this machine's GPU, if it has one. Any other name is an instruction set."""
    if name != "cuda" and name not in INSTRUCTION_SETS:
        raise InputError(f"{name!r} is not a known GPU. {suggest(name, INSTRUCTION_SETS)}")
    with suppress(NoGpu):
        if name in ("cuda", present_gpu().name):
            return present_gpu()
    return Gpu.of(USUAL if name == "cuda" else name)


def require_gpu(gpu: Cpu) -> None:
    if gpu.name != (present := present_gpu()).name:
        raise InputError(
            f"Code for {gpu.name} is not run here: this GPU ({present.model}) takes "
            f"{present.name}. Leave out --cpu."
        )


def gpu_key(gpu: Cpu) -> str:
    """What times are filed under. A slice of a GPU has its name, and fewer multiprocessors."""
    assert isinstance(gpu, Gpu)
    return f"cuda: {gpu.model}, {gpu.multiprocessors} SMs" if gpu.model else f"cuda: {gpu.name}"

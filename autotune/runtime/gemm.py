"""Loads `autotune_gemm`, through which a part of a kernel hands its product to NumPy's BLAS."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.resources import files

from autotune.compiler.llvm.backend import in_llvm
from autotune.runtime.cpython import keep_forever
from autotune.runtime.linker import Library, assemble
from autotune.runtime.settings import library_allowed
from autotune.system.boundary import boundary

GEMM = "autotune_gemm"
# It declines, so that the part's own code runs.
NO_GEMM = f"""
define i32 @{GEMM}(i64, i64, i64, i64, i64, i64, i64, ptr, i64, ptr, i64, ptr, i64) nounwind {{
  ret i32 0
}}
"""
# BLAS has one thread count for the process, so one call at a time changes it, native or Python's.
LOCK = "autotune_blas_lock"
LOCK_SOURCE = f"""
@is_locked = internal global i32 0

define i32 @{LOCK}(i32 %new) nounwind {{
  %old = atomicrmw xchg ptr @is_locked, i32 %new acq_rel
  ret i32 %old
}}
"""
THREAD_COUNTS = (  # the functions that get and set it
    ("openblas_get_num_threads", "openblas_set_num_threads"),
    ("MKL_Get_Max_Threads", "MKL_Set_Num_Threads"),
)


def has_gemm() -> bool:
    return library_allowed() and bool(_imports())


def gemm_address() -> int:
    return _loaded(has_gemm()).addresses[GEMM]


@cache
@boundary
def thread_count_lock() -> Callable[[bool], int]:
    """A function that sets the lock or clears it, and returns whether it was set."""
    address = _loaded(bool(_imports())).addresses[LOCK]
    return ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(address)


@in_llvm()  # so that threads that come at once get the same lock
@cache
def _loaded(calls_blas: bool) -> Library:
    source = files("autotune.runtime").joinpath("gemm.ll").read_text("utf-8")
    code = assemble((source if calls_blas else NO_GEMM) + LOCK_SOURCE)
    library = Library(code, [GEMM, LOCK], _imports() if calls_blas else {})
    keep_forever(library)
    return library


@cache
@boundary
def _imports() -> dict[str, int]:
    """Wheels give the names a prefix and a suffix. NumPy's own library comes before SciPy's."""
    from threadpoolctl import ThreadpoolController

    import_module("numpy")
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    for library in sorted(libraries, key=lambda each: "numpy" not in each.filepath):
        for spelling in ("scipy_{}64_", "scipy_{}", "{}64_", "{}"):
            for counts in THREAD_COUNTS:
                names = [spelling.format(n) for n in ("cblas_sgemm", "cblas_dgemm", *counts)]
                if all(hasattr(library.dynlib, name) for name in names):
                    found = [
                        ctypes.cast(library.dynlib[n], ctypes.c_void_p).value or 0 for n in names
                    ]
                    own = ("blas_sgemm", "blas_dgemm", "blas_get_threads", "blas_set_threads")
                    return dict(zip(own, found, strict=True))
    return {}

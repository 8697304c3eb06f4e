"""NVIDIA's math library, for the functions that a CPU takes from its C library."""

import re
from collections.abc import Collection
from pathlib import Path

import llvmlite.binding as llvm

from autotune.compiler.llvm.backend import anchored
from space.errors import InputError

HOME = "nvidia-nvvm"  # the package that has it, as the CUDA toolkit does


def with_libdevice(text: str, functions: Collection[str]) -> str:
    """The module, with a definition for each of the C library's functions that it calls."""
    if not functions:
        return text
    context = llvm.create_context()
    library = anchored(llvm.parse_bitcode(_bitcode(functions), context))
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "linkonce_odr"  # so only those that are called are linked
    renamed = re.sub(rf"@({'|'.join(functions)})\(", r"@__nv_\1(", text)
    module = anchored(llvm.parse_assembly(renamed, context))
    library.triple, module.data_layout = module.triple, library.data_layout
    module.link_in(library)
    return str(module)


def _bitcode(functions: Collection[str]) -> bytes:
    try:
        from cuda.pathfinder import find_bitcode_lib

        return Path(find_bitcode_lib("device")).read_bytes()
    except (ImportError, RuntimeError):
        raise InputError(
            f"On a GPU, {', '.join(sorted(functions))} must come from NVIDIA's libdevice, which "
            f"was not found. Use `pip install -U cuda-pathfinder {HOME}`, or set CUDA_HOME."
        ) from None

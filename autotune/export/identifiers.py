"""Names that C and C++ accept, and that take nothing from their standard libraries."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from autotune.system.host import HOST

LONGEST = 64  # of the label's part in a name, which also names files

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while
    xor xor_eq
"""
# Taken by the compiler or a standard header, but not symbols of the shared C library.
_PREDEFINED = """
    EOF FILE I INFINITY NAN NULL alloca assert atexit complex fpclassify imaginary isfinite isnormal
    linux main noreturn offsetof pthread_atfork signbit std uint ulong unix ushort va_list
"""
_RESERVED = re.compile(
    "|".join([*_KEYWORDS.split(), *_PREDEFINED.split(), r"\w+_t", r"[A-Z0-9_]+_(MIN|MAX|WIDTH|C)"])
)


def identifier(text: str) -> str:
    """The text itself if it can be a C function's name, and else one that is like it."""
    unaccented = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelt = "".join(f"u{ord(c):04x}" if c.isalnum() and not c.isascii() else c for c in unaccented)
    name = "_".join(re.findall("[A-Za-z0-9]+", spelt))
    if not name[:1].isalpha() or name.lower().startswith("autotune_"):
        name = f"kernel_{name}".rstrip("_")
    return f"{name}_kernel" if _RESERVED.fullmatch(name) or HOST.reserves(name) else name


def function_names(label: str, workloads: Sequence[Mapping[str, int | str]]) -> list[str]:
    """A name for each workload's sizes: the label, and the sizes that tell the workloads apart."""
    differing = [name for name in workloads[0] if len({sizes[name] for sizes in workloads}) > 1]
    stem = identifier(label)[:LONGEST]
    return [
        identifier(" ".join([stem, *(f"{name}{sizes[name]}" for name in differing)]))
        for sizes in workloads
    ]

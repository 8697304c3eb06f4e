"""Compiled code on disk. Any file may vanish or be damaged, at the cost of a compile."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import llvmlite

import space
from autotune import compiler, log, runtime, system
from autotune.runtime.settings import cache_folder
from autotune.runtime.warn import warn_once
from space.cpu import Cpu

# Entries are spread over 16 folders, each bounded alone, so that a write lists few files.
FOLDER_BYTES = 8 << 20
FOLDER_FILES = 128
CHECKSUM_BYTES = 32


def cached(recipe: object, cpu: Cpu, build: Callable[[], bytes]) -> bytes:
    """What `build` gives. The processor and the `repr` of `recipe` are all that decides it."""
    if (content := read(key := key_of(recipe, cpu))) is None:
        write(key, content := build())
    return content


def key_of(recipe: object, cpu: Cpu) -> str:
    return repr((cpu.triple, cpu.name, sorted(cpu.features), recipe))


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
    if checksum != _checksum(path, content):
        warn_once(f"The code cache {cache_folder()} held damaged code, which is compiled again.")
        return None
    with suppress(OSError):
        os.utime(path)  # eviction goes by the last use
    return content


def write(key: str, content: bytes) -> None:
    path = _path(key)
    draft = path.with_name(f"{os.urandom(16).hex()}.code")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(_checksum(path, content) + content)
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        # Windows replaces no file that is being read, and then another process has just written it.
        if not os.path.isfile(path):
            warn_once(
                f"The code cache {cache_folder()} cannot be written ({error.strerror}), so every "
                "process compiles afresh. Set AUTOTUNE_CACHE to another folder."
            )
    with suppress(OSError):  # another process may be evicting the same files
        _evict(path.parent)


@cache
def compiler_fingerprint() -> str:
    """Changes with any edit of the code that turns a formula into machine code."""
    digest = sha256(llvmlite.__version__.encode())
    for package in (space, compiler, log, runtime, system):
        for folder, folders, names in os.walk(package.__path__[0]):
            folders[:] = sorted({*folders} - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb") as source:
                    digest.update(source.read())
    return digest.hexdigest()


def _path(key: str) -> Path:
    name = sha256(key.encode()).hexdigest()
    return cache_folder() / "code" / name[0] / f"{name}.code"


def _checksum(path: Path, content: bytes) -> bytes:
    """Covers the name too, so that whole code under another's key is refused."""
    return sha256(path.name.encode() + content).digest()


def _evict(folder: Path) -> None:
    files = [(path, path.stat()) for path in folder.glob("*.code")]
    files.sort(key=lambda file: file[1].st_mtime_ns, reverse=True)
    total = 0
    for count, (path, status) in enumerate(files, 1):
        total += status.st_size
        if total > FOLDER_BYTES or count > FOLDER_FILES:
            with suppress(OSError):  # Windows deletes no file that is being read
                path.unlink()

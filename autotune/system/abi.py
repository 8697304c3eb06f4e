"""How machine code is made and linked for each system, which need not be this one."""

from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True)
class Abi:
    name: str
    thread_files: tuple[str, ...]  # under threads/
    # JITLink maps an object in one block. RuntimeDyld maps code and constants apart, and ends the
    # process if a large array has come between them and the code has only 32 bits for the distance.
    jit_link: bool = True
    code_model: str = "small"
    relocation: str = "pic"
    triple_suffix: str = ""  # for code that is loaded into this process

    @property
    def threads(self) -> str:
        """LLVM IR of the `@system.*` functions that the thread pool calls."""
        folder = files("autotune.system") / "threads"
        return "\n".join((folder / name).read_text("utf-8") for name in self.thread_files)


LINUX = Abi("Linux", ("posix.ll", "linux_cores.ll"))
MACOS = Abi("macOS", ("posix.ll", "any_core.ll"))
OTHER_UNIX = Abi("Unix", ("posix.ll", "any_core.ll"))
# llvmlite has no JITLink there, so every address is absolute and has 64 bits. The objects are ELF,
# since COFF's unwind tables have 32-bit offsets in any code model.
WINDOWS = Abi("Windows", ("windows.ll", "any_core.ll"), False, "large", "static", "-elf")


def abi_of(triple: str) -> Abi:
    known = {"linux": LINUX, "apple": MACOS, "windows": WINDOWS}
    return next((known[part] for part in triple.split("-") if part in known), OTHER_UNIX)

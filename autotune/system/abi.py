"""How machine code is made and linked for each system, which need not be this one."""

from dataclasses import dataclass, replace
from importlib.resources import files


@dataclass(frozen=True)
class Abi:
    thread_files: tuple[str, ...]  # under threads/
    link_command: str = "cc program.c {name}.o -lm -pthread"  # for an export
    forks: bool = True
    comdats: bool = False  # whether the linker merges weak functions only in such groups
    # JITLink maps an object in one block. RuntimeDyld maps code and constants apart, and ends the
    # process if a large array has come between them and the code has only 32 bits for the distance.
    jit_link: bool = True
    code_model: str = "small"
    relocation: str = "pic"
    triple_suffix: str = ""  # which turns the triple into that of code for this process

    @property
    def threads(self) -> str:
        """LLVM IR of the `@system.*` functions that the thread pool calls."""
        folder = files("autotune.system") / "threads"
        return "\n".join((folder / name).read_text("utf-8") for name in self.thread_files)


LINUX = Abi(("posix.ll", "linux_cores.ll"))
UNIX = Abi(("posix.ll", "any_core.ll"))  # macOS among them
WINDOWS = Abi(
    ("windows.ll", "any_core.ll"),
    link_command="cl program.c {name}.o, or gcc program.c {name}.o",
    forks=False,
    comdats=True,
    triple_suffix="-elf",
)
# llvmlite has no JITLink there, so code for this process has absolute addresses of 64 bits. It is
# ELF, since COFF's unwind tables have offsets of 32 bits in any code model.
WINDOWS_IN_PROCESS = replace(WINDOWS, jit_link=False, code_model="large", relocation="static")


def abi_of(triple: str) -> Abi:
    if "-windows-" in triple:
        return WINDOWS_IN_PROCESS if triple.endswith(WINDOWS.triple_suffix) else WINDOWS
    return LINUX if "-linux" in triple else UNIX

"""What the rules and the compiler know about an NVIDIA GPU."""

from dataclasses import dataclass

from space.cpu import Cpu

# These limits are the same on every GPU from sm_75 on.
WARP = 32
MOST_THREADS = 1024  # in a block
MOST_BLOCKS = (1 << 31) - 1
SHARED_BYTES = 48 << 10  # that a block may declare
REGISTER_FILE = 1 << 16  # 32-bit registers, for all the threads of a multiprocessor
VECTOR_BYTES = 16  # the widest load
UNALIGNED = "unaligned"  # a feature: arguments may start at any element, not only at 16 bytes


@dataclass(frozen=True)
class Gpu(Cpu):
    """As a `Cpu` it describes one thread, which is all that the passes and the operators see."""

    model: str
    multiprocessors: int

    @staticmethod
    def of(name: str, model: str = "", multiprocessors: int = 108) -> "Gpu":
        """With no `model`, it stands for any GPU that runs the instruction set `name`."""
        return Gpu("nvptx64-nvidia-cuda", name, frozenset(), 0, 0, 0, model, multiprocessors)

    @property
    def registers(self) -> int:
        return 255


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()

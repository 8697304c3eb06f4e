"""What the rules and the compiler know about a processor."""

from dataclasses import dataclass

CACHE_LINE = 64
GPU_NAMES = ("cuda", "sm_")  # how they start


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str  # LLVM's name for it
    features: frozenset[str]  # LLVM's names for those that it has, without a sign
    l1: int  # bytes of data cache: a core's own in l1 and l2, shared in l3
    l2: int
    l3: int

    @property
    def x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def gpu(self) -> bool:
        """Whether this is a `space.gpu.Gpu`, which is imported only where it is wanted."""
        return self.triple.startswith("nvptx")

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 16 if self.x86 and self.vector_bytes < 64 else 32

    @property
    def fma(self) -> bool:
        return not self.x86 or "fma" in self.features

    @property
    def divides_quickly(self) -> bool:
        """Whether dividing a vector takes no longer than a reciprocal's corrections would."""
        return self.name.startswith("znver") and "avx512vp2intersect" in self.features  # Zen 5 on

    @property
    def converts_float16(self) -> bool:
        return self.gpu or not self.features.isdisjoint({"f16c", "neon"})

    @property
    def byte_dot(self) -> bool:
        """Whether one instruction sums four byte products into each 32-bit lane."""
        wanted = {"avx512vnni"} if self.vector_bytes == 64 else {"avxvnni", "dotprod"}
        return bool(wanted & self.features)

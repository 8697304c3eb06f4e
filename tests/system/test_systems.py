"""What each system says of its processor."""

import os

import pytest

from autotune.system import linux, macos, resources
from autotune.system.host import HOST

KIB, MIB = 1 << 10, 1 << 20
M1_PRO = {
    "hw.nperflevels": 2,
    "hw.perflevel0.name": "Performance",
    "hw.perflevel0.logicalcpu": 8,
    "hw.perflevel0.cpusperl2": 4,
    "hw.perflevel0.l1dcachesize": 128 * KIB,
    "hw.perflevel0.l2cachesize": 12 * MIB,
    "hw.perflevel1.name": "Efficiency",
    "hw.perflevel1.logicalcpu": 2,
    "hw.l1dcachesize": 64 * KIB,  # these two are an efficiency core's
    "hw.l2cachesize": 4 * MIB,
}
INTEL = {"hw.l1dcachesize": 32 * KIB, "hw.l2cachesize": 256 * KIB, "hw.l3cachesize": 16 * MIB}


@pytest.fixture
def mac(monkeypatch):
    def pretend(values):
        def sysctl(name):
            value = values.get(name, "")
            return value.encode() if isinstance(value, str) else value.to_bytes(4, "little")

        monkeypatch.setattr(macos, "sysctl", sysctl)
        monkeypatch.setattr(resources, "HOST", macos.MacOS())
        monkeypatch.setattr(resources.cgroups, "cpu_quotas", list)
        return resources.HOST

    return pretend


def test_apple_silicon_counts_only_its_performance_cores_and_their_caches(mac):
    assert mac(M1_PRO).cache_sizes() == {1: 128 * KIB, 2: 3 * MIB, 3: 12 * MIB}
    assert resources.usable_cores() == 8
    mac(M1_PRO | {"hw.perflevel0.name": "Super", "hw.perflevel1.name": "Performance"})
    assert resources.usable_cores() == 10


def test_an_intel_mac_has_three_caches_and_all_its_cores(mac):
    assert mac(INTEL).cache_sizes() == {1: 32 * KIB, 2: 256 * KIB, 3: 16 * MIB}
    assert resources.usable_cores() == os.cpu_count()


def test_linux_passes_over_a_cache_that_is_half_described(tmp_path, monkeypatch):
    caches = [("Data", 1, "48K"), ("Instruction", 1, "32K"), ("Unified", 2, ""), ("Unified", 3)]
    for n, cache in enumerate(caches):
        (folder := tmp_path / f"index{n}").mkdir()
        for name, value in zip(("type", "level", "size"), cache, strict=False):
            (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(linux, "CACHES", tmp_path)
    assert linux.Linux().cache_sizes() == {1: 48 * KIB}


@pytest.mark.windows
def test_windows_says_how_large_its_caches_are():
    sizes = HOST.cache_sizes()
    assert 16 * KIB <= sizes[1] <= 256 * KIB and sizes[1] < sizes[2]

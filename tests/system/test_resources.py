"""Limits are read from made-up trees of control groups, on a made-up machine."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import autotune
from autotune.measure import worker_pool
from autotune.runtime.blas import BlasProduct
from autotune.system import cgroups, resources
from autotune.system.resources import free_memory, usable_cores

GIB = 1 << 30
V1_UNLIMITED = 9223372036854771712

pytestmark = pytest.mark.skipif(os.name != "posix", reason="mounts have POSIX paths")


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Puts the process in `group`, on 64 cores and 256 GiB. The mount shows the tree at `root`."""
    process, mount = tmp_path / "self", tmp_path / "c group"
    process.mkdir()
    monkeypatch.delenv("AUTOTUNE_THREADS", raising=False)
    monkeypatch.setattr(cgroups, "PROCESS", process)
    monkeypatch.setattr(resources, "visible_cores", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=256 * GIB))

    def enter(version, group, files, root="/"):
        at = str(mount).replace(" ", r"\040")
        groups = [f"0::{group if version == 2 else '/'}"]
        mounts = ["20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw"]
        if version == 2:
            mounts.append(f"30 20 0:26 {root} {at} rw shared:4 master:1 - cgroup2 cgroup2 rw")
        else:
            groups += [f"4:memory:{group}", f"3:cpu,cpuacct:{group}", "2:cpuset:/other"]
            mounts.append(f"31 20 0:27 / {at}/unified rw - cgroup2 cgroup2 rw")
            mounts.append(f"32 20 0:28 {root} {at}/cpu rw - cgroup cgroup rw,cpu,cpuacct")
            mounts.append(f"33 20 0:29 {root} {at}/memory rw - cgroup cgroup rw,memory")
        (process / "cgroup").write_text("\n".join(groups) + "\n")
        (process / "mountinfo").write_text("\n".join(mounts) + "\n")
        for name, content in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{content}\n")

    return enter


def v1_quota(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("version", "group", "root", "files", "cores"),
    [
        (2, "/", "/", {"cpu.max": "200000 100000"}, 2),
        (2, "/", "/", {"cpu.max": "max 100000"}, 64),
        (2, "/", "/", {"cpu.max": "125000 50000"}, 3),
        (2, "/", "/", {"cpu.max": "10000 100000"}, 1),
        (2, "/", "/", {"cpu.max": "9900000 100000"}, 64),
        (2, "/a/b:c", "/", {"a/b:c/cpu.max": "400000 100000", "z/cpu.max": "1000 100000"}, 4),
        (2, "/a/b", "/", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        (2, "/../z", "/", {"cpu.max": "200000 100000"}, 64),
        (1, "/docker/1f", "/docker/1f", v1_quota(".", 200000), 2),
        (1, r"/a\x2db/c", r"/a\134x2db", v1_quota("c", 200000), 2),
        (1, "/pod/c", "/", v1_quota("pod", 500000) | v1_quota("pod/c", -1), 5),
        (1, "/", "/", v1_quota(".", -1), 64),
        (1, "/mine", "/theirs", v1_quota(".", 100000), 64),
    ],
)
def test_cores_follow_the_tightest_quota_above_the_process(
    node, version, group, root, files, cores
):
    node(version, group, files, root)
    assert usable_cores() == cores


def test_a_system_without_control_groups_has_no_limits(node):
    assert (usable_cores(), free_memory()) == (64, 256 * GIB)


def v2_memory(folder, limit, used, stat=""):
    files = {"memory.max": limit, "memory.current": used, "memory.stat": stat}
    return {f"{folder}/{name}": content for name, content in files.items()}


def v1_memory(folder, limit, used, stat=""):
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": used, "memory.stat": stat}
    return {f"memory/{folder}/{name}": content for name, content in files.items()}


V2_CACHE = f"file {3 * GIB}\nshmem {GIB}\nactive_file {GIB}\ninactive_file {GIB}"
V1_CACHE = f"inactive_file 0\ntotal_active_file {GIB}\ntotal_inactive_file {2 * GIB}"


@pytest.mark.parametrize(
    ("version", "files", "gibibytes"),
    [
        (2, v2_memory("a/b", 4 * GIB, GIB), 3),
        (2, v2_memory("a/b", "max", GIB), 256),
        (2, v2_memory("a/b", 4 * GIB, 4 * GIB, V2_CACHE), 2),
        (2, v2_memory("a/b", 4 * GIB, 5 * GIB), 0),
        (2, v2_memory("a/b", 8 * GIB, GIB) | {"a/b/memory.high": 3 * GIB}, 2),
        (2, v2_memory("a/b", 4 * GIB, GIB) | v2_memory("a", 16 * GIB, 15 * GIB), 1),
        (1, v1_memory("a/b", V1_UNLIMITED, GIB), 256),
        (1, v1_memory("a", 4 * GIB, 4 * GIB, V1_CACHE), 3),
        (1, v1_memory("a/b", V1_UNLIMITED, GIB, f"hierarchical_memory_limit {6 * GIB}"), 5),
    ],
)
def test_free_memory_is_what_the_limits_leave_and_the_cached_files(node, version, files, gibibytes):
    node(version, "/a/b", files)
    assert free_memory() == gibibytes * GIB


def test_a_small_pod_on_a_large_node_gets_few_threads_and_workers(node, configs, monkeypatch):
    node(2, "/", {"cpu.max": "300000 100000"})
    monkeypatch.setattr("autotune.runtime.blas.visible_cores", lambda: 64)
    monkeypatch.setattr(worker_pool, "Process", lambda: SimpleNamespace(set_up=id, close=list))
    gemm, square = autotune.load(configs / "gemm.toml"), np.ones((4, 4), np.float32)
    workload = gemm.workload(square, square)
    assert workload.threads == worker_pool.WorkerPool(workload, gemm.cpu).size == 3
    assert BlasProduct(workload)._threads == 3

    node(2, "/", v2_memory(".", GIB // 2, GIB // 16))
    assert worker_pool.WorkerPool(workload, gemm.cpu).size == 2

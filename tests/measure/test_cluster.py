"""A real scheduler and real workers, on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from autotune.compiler.target import host_cpu, machine_key
from autotune.log import reader
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.search.tune import Job, tune
from tests.patience import SLOWDOWN

distributed = pytest.importorskip("distributed")

LOOPBACK = "127.0.0.1"
OLD_CPU = "x86-64-v2" if host_cpu().x86 else "cortex-a53"


@pytest.fixture(autouse=True)
def patient_connections(monkeypatch):
    monkeypatch.setattr("autotune.measure.cluster.CONNECT_S", 5 * SLOWDOWN)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers of this machine's kind, and one that compiles for an older CPU."""
    folder = tmp_path_factory.mktemp("cluster")
    with distributed.LocalCluster(
        n_workers=0, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0"
    ) as scheduler:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", f"--host={LOOPBACK}"]
        command += [f"--dashboard-address={LOOPBACK}:0", f"--local-directory={folder}"]
        shared = os.environ | {
            "AUTOTUNE_CACHE": str(folder),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        workers = [
            psutil.Popen(command, env=shared | {"AUTOTUNE_CPU": cpu}, stderr=subprocess.DEVNULL)
            for cpu in ("", "", OLD_CPU)
        ]
        try:
            scheduler.wait_for_workers(len(workers), timeout=60 * SLOWDOWN)
            yield scheduler.scheduler_address, workers
        finally:
            for worker in workers:
                if worker.poll() is None:
                    worker.kill()
                    worker.wait()


def gone(processes):
    def alive():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 5 * SLOWDOWN
    while alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    return not alive()


def test_each_kind_of_machine_is_tuned_and_logged_apart(cluster, autotune, configs, tmp_path):
    address, workers = cluster
    flags = ["--size=M=32", "--size=N=32", "--trials=3", "--json"]
    run = autotune("run", configs / "transpose.toml", f"--cluster={address}", *flags)
    here = machine_key(host_cpu())
    machines = [here, f"{OLD_CPU} on {here}"]
    assert [(row["machine"], row["trials"]) for row in json.loads(run.out)] == [
        (m, 3) for m in machines
    ]
    assert {record.machine for record in reader.best(tmp_path / "log.db")} == set(machines)
    assert gone([child for worker in workers for child in worker.children()])


def test_a_lost_worker_costs_no_trial(cluster, configs, tmp_path):
    address, workers = cluster
    definition = read_kernel_file(configs / "transpose.toml").definition
    workload = row_major_workload(definition, {"M": 64, "N": 64}, 1)
    job = Job("transpose", definition, workload, host_cpu(), tmp_path / "log.db", trials=14)
    orphans = []

    def kill_one(result):
        if result.trials == 3:
            orphans.extend(workers[0].children())
            workers[0].kill()

    with pytest.warns(UserWarning, match="is lost"):
        result = tune(replace(job.on_cluster(address)[0], strategy="random"), kill_one)
    assert (result.trials, result.failed) == (14, 0)
    assert orphans and gone(orphans)


def test_an_address_with_no_scheduler_is_bad_input(autotune, configs, monkeypatch):
    monkeypatch.setattr("autotune.measure.cluster.CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{unused.getsockname()[1]}"
        run = autotune("run", configs / "gemm.toml", f"--cluster={address}")
    assert run.status == 2
    assert f"no Dask scheduler at {address}" in run.err

"""Dask clusters: the one that simstudy starts, and those that users bring."""

import ipaddress
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import dask.config
import psutil
import pytest
from distributed import Client, LocalCluster, Scheduler, Security
from distributed.comm import CommClosedError

import simstudy
from simstudy import InputError
from simstudy.engine.pools.clusters import Replacer, local_cluster
from simstudy.engine.pools.dask_pool import DaskPool
from simstudy.engine.pools.processes import available_cpus, kill_with_descendants
from tests.engine.fake_system import fake_system
from tests.engine.paced import hurry, running
from tests.support import (
    LOGGED_STUDY,
    assert_same,
    calls,
    cli,
    mean_study,
    wait_for,
    write,
)

pytestmark = pytest.mark.usefixtures("quick")


def test_the_local_cluster_is_private_and_single_threaded():
    with local_cluster(1) as client:
        address = client.scheduler.address
        assert address.startswith("tls://127.0.0.1:")
        for attempt in (
            lambda: Client(address.replace("tls", "tcp"), timeout=1),
            lambda: Client(address, security=Security.temporary(), timeout=1),
        ):
            with pytest.raises((OSError, RuntimeError)):
                attempt()
        worker = psutil.Process(*client.run(os.getpid).values())
        listening = [
            ipaddress.ip_address(each.laddr.ip)
            for process in (psutil.Process(), worker)
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN
        ]
        assert len(listening) >= 4
        assert all(each.is_loopback for each in listening)
        assert {worker.environ()[f"{name}_NUM_THREADS"] for name in ("NUMBA", "OMP")} == {"1"}
        scratch = Path(client.cluster.workers[0].local_directory).parent
        assert scratch.stat().st_mode & 0o077 == 0
    assert not scratch.exists()
    assert not worker.is_running()


def test_a_connection_that_breaks_as_the_local_cluster_closes_does_no_harm(monkeypatch):
    def drop_the_connection(self, **_):
        raise CommClosedError

    monkeypatch.setattr(Scheduler, "retire_workers", drop_the_connection)
    with local_cluster(1) as client:
        cluster, workers = client.cluster, list(client.run(os.getpid).values())
    assert cluster.status.name == cluster.scheduler.status.name == "closed"
    assert not any(map(psutil.pid_exists, workers))


def test_the_local_cluster_closes_after_replacing_a_worker_that_has_ended():
    with local_cluster(1) as client:
        cluster, replacer = client.cluster, Replacer(client.cluster)
        (ended,) = cluster.workers.values()
        replacer.tend([])
        cluster.sync(ended.close)
        wait_for(lambda: not cluster.scheduler.workers)
        with dask.config.set({"distributed.deploy.lost-worker-timeout": "0s"}):
            replacer.tend([])
        wait_for(lambda: cluster.workers)
    assert ended.status.name == cluster.status.name == "closed"


def test_a_local_worker_that_loses_its_connection_is_replaced(monkeypatch):
    submit, cut = DaskPool.submit, []

    def cut_the_first_worker_off(pool, task):
        if not cut:
            cut.extend(pool._client.cluster.scheduler.stream_comms.values())
            pool._client.loop.add_callback(cut[0].comm.abort)
        submit(pool, task)

    monkeypatch.setattr(DaskPool, "submit", cut_the_first_worker_off)
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}):
        results = mean_study().run(200, seed=1, out="cut", workers=1, max_time=120)
    assert cut and results.finished
    assert_same(results, mean_study().run(200, seed=1, out="whole", workers=0))


def test_the_default_worker_count_respects_the_allocation(monkeypatch):
    monkeypatch.setenv("PBS_NUM_PPN", "1")
    assert available_cpus() == 1
    monkeypatch.delenv("PBS_NUM_PPN")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cpus() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "9999")
    assert available_cpus() <= os.cpu_count()


def test_the_limit_on_open_files_is_raised_or_the_run_is_refused(quick):
    write(quick / "logged.py", LOGGED_STUDY)
    limited = ["bash", "-c", 'ulimit -Sn 256; ulimit -Hn 1024; exec "$@"', "-"]
    with fake_system(quick, "pbs") as system:
        for where, allowed in ((["--workers", 100], 66), (["--cluster", system.profile(300)], 154)):
            said = cli("run", "logged.py", "--replications", 9, *where, prefix=limited, status=2)
            assert f"(`ulimit -Hn`) is enough for only {allowed}." in said
    assert not calls()
    program = (
        "from simstudy.engine.pools.open_files import PER_LOCAL_WORKER, require_room\n"
        "require_room(30, PER_LOCAL_WORKER)\n"
        "files = [open('logged.py') for _ in range(30 * PER_LOCAL_WORKER)]"
    )
    subprocess.run([*limited, sys.executable, "-c", program], check=True)


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=0, protocol="tcp://", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def far_worker(client, folder, n_threads=2):
    """A worker that sees no files but those in its own folder."""
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    options = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-nanny"]
    options += [f"--nthreads={n_threads}"]
    others = client.nthreads().keys()
    with psutil.Popen([*command, *options], cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: client.nthreads().keys() - others)
            yield process
        finally:
            kill_with_descendants(process)


def test_workers_need_no_copy_of_the_study_and_are_left_running(scheduler, quick):
    write(
        quick / "own" / "early.py",
        "import functools\n@functools.cache\ndef scale(n):\n    return n\n",
    )
    write(quick / "own" / "late.py", "class Shift:\n    by = 1\n")
    text = """
        import warnings
        import early
        import simstudy

        study = simstudy.Study("far", {"n": [3, 5]})

        @study.method
        def m(rng, n):
            from late import Shift
            if (x := rng.normal()) > 1:
                warnings.warn("large")
            return {"x": x * early.scale(n) + Shift.by}
    """
    study = simstudy.load(write(quick / "own" / "far.py", text))
    local = study.run(3000, seed=1, out="local", workers=0)
    scheduler.write_scheduler_file("scheduler.json")
    with far_worker(scheduler, quick / "elsewhere"):
        for out, where in {
            "client": {"client": scheduler},
            "address": {"scheduler": scheduler.scheduler.address, "timeout": 60},
            "file": {"scheduler": "scheduler.json"},
        }.items():
            assert_same(results := study.run(3000, seed=1, out=out, **where), local)
            assert results.warnings.equals(local.warnings)
        (pid,) = scheduler.run(os.getpid).values()
        assert not psutil.Process(pid).children()
        assert scheduler.submit(abs, -1).result() == 1


def test_a_worker_that_joins_later_gets_the_tasks_of_one_that_is_lost(
    scheduler, quick, undisturbed
):
    with running(scheduler=scheduler.scheduler.address) as run:
        with far_worker(scheduler, quick):
            wait_for(lambda: len(calls()) > 20)
        wait_for(lambda: not scheduler.nthreads())
        hurry()
        with far_worker(scheduler, quick):
            run.result()
    assert_same("out", undisturbed)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("simstudy/version.py", "VERSION = '0.0.1'", "cannot use simstudy .* it has version 0.0.1"),
        ("unrelated.py", "", "has no rare_library"),
    ],
)
def test_a_worker_with_other_packages_gives_a_clear_error(scheduler, quick, file, text, message):
    write(quick / "site-packages" / "rare_library.py", "__version__ = '1.0'\nONE = 1")
    sys.path.insert(0, str(quick / "site-packages"))
    import rare_library

    study = mean_study()
    study.method(lambda draw: {"x": rare_library.ONE}, name="rare")
    write(quick / "elsewhere" / file, text)
    if "/" in file:
        write(quick / "elsewhere" / "simstudy" / "__init__.py", "")
    with far_worker(scheduler, quick / "elsewhere"), pytest.raises(InputError, match=message):
        study.run(100, seed=1, out="out", client=scheduler)

"""Real processes, ended by real signals."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

import simstudy
from simstudy.store.store import Store
from tests.support import LOGGED_STUDY, alive, assert_same, calls, cli, started, wait_for, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

RUN = ("run", "logged.py", "--out", "out", "--seed", 1, "--replications", 1000)


@pytest.fixture(autouse=True)
def study(quick):
    return write(quick / "logged.py", LOGGED_STUDY)


def n_stored():
    store = Store(Path("out"))
    return int(simstudy.open("out").summary["n_done"].sum()) if store.manifest_path.exists() else 0


def finish_and_compare(study):
    """Resume; check that only the missing part is computed, and that nothing shows the break."""
    stored, before = n_stored(), len(calls())
    resumed = simstudy.load(study).run(1000, seed=1, out="out", workers=0)
    n_replayed = len(calls()) - before - (2000 - stored)
    assert 0 <= n_replayed <= max(3, stored // 20)
    assert_same(resumed, simstudy.load(study).run(1000, seed=1, out="whole", workers=0))


@pytest.mark.parametrize(
    ("number", "workers", "group"),
    [
        (signal.SIGKILL, 2, False),
        (signal.SIGKILL, None, False),
        (signal.SIGTERM, 2, False),
        (signal.SIGINT, 2, True),
        (signal.SIGINT, 0, True),
    ],
)
def test_fault_3_a_killed_run_resumes_where_it_was(study, number, workers, group):
    where = ["--workers", workers] if workers is not None else []
    with started(*RUN, *where, PAUSE="0.05", SLURM_CPUS_PER_TASK="1") as client:
        wait_for(lambda: n_stored() > 10)
        family, moment = client.children(recursive=True), time.time()
        (os.killpg if group else os.kill)(client.pid, number)
        said = client.communicate(timeout=60)[0]
        wait_for(lambda: not alive(family), 20)
    assert client.returncode not in (0, 2)
    assert "Traceback" not in said
    assert number == signal.SIGKILL or "run the same command again" in said
    assert not simstudy.open("out").finished
    assert n_stored() + 2 >= sum(float(when) < moment - 10 for _, when in calls())
    finish_and_compare(study)


def test_killed_workers_are_replaced_and_no_replication_is_blamed(study):
    with started(*RUN, "--workers", 2, PAUSE="0.004") as client:
        for mark in (200, 900):
            wait_for(lambda mark=mark: len(calls()) > mark)
            os.kill(int(calls()[-1][0]), signal.SIGKILL)
        said = client.communicate(timeout=120)[0]
    assert client.returncode == 0, said
    assert "Traceback" not in said
    assert simstudy.open("out").failures.empty
    finish_and_compare(study)


def test_workers_that_hold_the_interpreter_die_with_the_client(study):
    hog = "sum(range(10**13)) if len(open('calls.log').readlines()) > 30 else draw.mean()"
    write(study, LOGGED_STUDY.replace("draw.mean()", hog))
    with started(*RUN, "--workers", 2) as client:
        wait_for(lambda: len(calls()) > 30)
        family = client.children(recursive=True)
        client.kill()
        wait_for(lambda: sys.platform != "linux" or not alive(family), 20)


def test_fault_4_a_time_limit_leaves_true_counts(study):
    said = cli(*RUN, "--max-time", 4, "--workers", 0, PAUSE="0.05", status=3)
    assert "UNFINISHED" in said
    assert 0 < n_stored() <= len(calls())
    assert f"{n_stored():,} of 2,000 done" in cli("status", "out")
    finish_and_compare(study)


def test_a_full_disk_stops_the_run_and_harms_nothing(study):
    import resource

    simstudy.load(study).run(100, seed=1, out="out", workers=0)
    os.remove("calls.log")  # noqa: PTH107
    os.symlink(os.devnull, "calls.log")  # noqa: PTH211
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        with pytest.raises(simstudy.UnfinishedError, match="Make room"):
            simstudy.load(study).run(1000, seed=1, out="out", workers=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    os.remove("calls.log")  # noqa: PTH107
    assert not list(Path("out").rglob(".partial*"))
    assert n_stored() == 200
    finish_and_compare(study)


def test_two_runs_on_one_folder_at_once(study):
    with started(*RUN, "--workers", 0, PAUSE="0.001") as first:
        cli(*RUN, "--workers", 0, PAUSE="0.001")
        assert first.wait(120) == 0
    finish_and_compare(study)


def test_a_signal_that_the_users_code_swallows_still_stops_the_run(study):
    swallowing = """
@study.method
def careless(draw):
    try:
        if draw[0] > 2 and "SIGNAL" in os.environ:
            os.kill(os.getpid(), 15)
            time.sleep(1)
        return {"x": 1}
    except:
        return {"x": 999}
"""
    write(study, LOGGED_STUDY + swallowing)
    cli(*RUN, "--workers", 0, SIGNAL="yes", status=130)
    assert simstudy.load(study).run(1000, seed=1, out="out", workers=0).replications["x"].max() == 1


def test_the_pilots_two_calls_are_timed_apart(study, monkeypatch):
    monkeypatch.setenv("PAUSE", "1")
    one = simstudy.load(study).with_design({"n": [3]})
    assert one.run(1, seed=1, out="out", timeout=1.7).summary["n_failed"].item() == 0


FAULTY = """
@study.method
def faulty(draw):
    if draw[0] > 1.8:
        {}
    return {{"estimate": 0}}
"""


@pytest.mark.parametrize(
    ("fault", "options", "error"),
    [
        ("os.kill(os.getpid(), 11)", ["--workers", 2], "Crash"),
        ("os._exit(1)", [], "Crash"),
        ("sum(range(10**13))", ["--timeout", 1, "--workers", 1], "Timeout"),
    ],
)
def test_fault_5_a_crash_or_a_hang_is_pinned_on_its_own_replication(study, fault, options, error):
    sound = simstudy.load(study).run(40, seed=1, out="sound", workers=0)
    guilty = [
        (n, k)
        for n in (3, 5)
        for k in range(40)
        if simstudy.load(study).replay({"n": n}, k, seed=1)["draw"][0] > 1.8
    ]
    assert guilty
    write(study, LOGGED_STUDY + FAULTY.format(fault))
    assert "Traceback" not in cli(*RUN[:-1], 40, *options)
    results = simstudy.open("out")
    failures = results.failures
    assert list(zip(failures["n"], failures["replication"], strict=True)) == guilty
    assert set(zip(failures["method"], failures["error"], strict=True)) == {("faulty", error)}
    assert error == "Crash" or results.provenance[-1]["worker_seconds"] > len(guilty)
    assert results.replications.sel({"method": ["average"]}).equals(sound.replications)

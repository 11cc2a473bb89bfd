"""Real processes, ended by real signals."""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import simstudy
from simstudy.cli import main
from simstudy.engine.schedule import dispatch
from simstudy.store.store import Store
from tests.engine.paced import PACED_STUDY, RUN, SLOW, hurry, plain_study, running, write_study
from tests.support import alive, assert_same, calls, cli, started, wait_for, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


def n_stored():
    store = Store(Path("out"))
    return int(simstudy.open("out").summary["n_done"].sum()) if store.manifest_path.exists() else 0


def finish_and_compare(undisturbed):
    """Resume; check that only the missing part is computed, and that nothing shows the break."""
    stored, before = n_stored(), len(calls())
    resumed = plain_study().run(1000, seed=1, out="out", workers=0)
    n_replayed = len(calls()) - before - (2000 - stored)
    assert 0 <= n_replayed <= max(3, stored // 20)
    assert_same(resumed, undisturbed)


@pytest.mark.parametrize(
    ("number", "workers", "group"),
    [
        (signal.SIGKILL, 1, False),
        (signal.SIGKILL, None, False),
        (signal.SIGTERM, 1, False),
        (signal.SIGINT, 2, True),
        (signal.SIGINT, 0, True),
    ],
)
def test_fault_3_a_killed_run_resumes_where_it_was(quick, undisturbed, number, workers, group):
    write_study()
    where = ["--workers", workers] if workers is not None else []
    with started(*RUN, *where, **SLOW, SLURM_CPUS_PER_TASK="1") as client:
        wait_for(lambda: len(calls()) > 20)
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
    finish_and_compare(undisturbed)


def test_killed_workers_are_replaced_and_no_replication_is_blamed(quick, undisturbed, capfd):
    with running(workers=1):
        first = psutil.Process(int(wait_for(calls)[0][0]))
        wait_for(lambda: len(calls()) > 10)
        first.kill()
        wait_for(lambda: sum(int(pid) != first.pid for pid, _ in calls()) > 10)
        psutil.Process(int(calls()[-1][0])).parent().kill()  # This time, Dask's own process.
    assert "Traceback" not in capfd.readouterr().err
    assert simstudy.open("out").failures.empty
    assert_same("out", undisturbed)


def test_workers_that_hold_the_interpreter_die_with_the_client(quick):
    write_study(PACED_STUDY.replace("draw.mean()", "sum(range(10**13))"))
    with started(*RUN, "--workers", 1) as client:
        sandbox = psutil.Process(int(wait_for(calls)[0][0]))
        used = sandbox.cpu_times().user
        wait_for(lambda: sandbox.cpu_times().user > used + 0.05)
        family = client.children(recursive=True)
        client.kill()
        wait_for(lambda: sys.platform != "linux" or not alive(family), 20)


def test_fault_4_a_time_limit_leaves_true_counts(here, undisturbed, monkeypatch, capsys):
    def an_hour_after_some_calls():
        return time.monotonic() + (3600 if len(calls()) > 20 else 0)

    write(here / "logged.py", PACED_STUDY)
    with monkeypatch.context() as patch:
        patch.setattr(dispatch, "time", SimpleNamespace(monotonic=an_hour_after_some_calls))
        patch.setenv("PAUSE", SLOW["PAUSE"])
        assert main([*map(str, RUN), "--max-time", "30m", "--workers", "0"]) == 3
    assert "UNFINISHED" in capsys.readouterr().err
    assert 0 < n_stored() <= len(calls())
    main(["status", "out"])
    assert f"{n_stored():,} of 2,000 done" in capsys.readouterr().out
    finish_and_compare(undisturbed)


def test_a_full_disk_stops_the_run_and_harms_nothing(quick, undisturbed):
    import resource

    plain_study().run(100, seed=1, out="out", workers=0)
    os.remove("calls.log")  # noqa: PTH107
    os.symlink(os.devnull, "calls.log")  # noqa: PTH211
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        with pytest.raises(simstudy.UnfinishedError, match="Make room"):
            plain_study().run(1000, seed=1, out="out", workers=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    os.remove("calls.log")  # noqa: PTH107
    assert not list(Path("out").rglob(".partial*"))
    assert n_stored() == 200
    finish_and_compare(undisturbed)


def test_two_runs_on_one_folder_at_once(quick, undisturbed):
    write_study()
    with started(*RUN, "--workers", 0, **SLOW) as first:
        wait_for(calls)
        assert_same(plain_study().run(1000, seed=1, out="out", workers=0), undisturbed)
        assert first.poll() is None
        hurry()
        assert first.wait(120) == 0
    finish_and_compare(undisturbed)


def test_a_signal_that_the_users_code_swallows_still_stops_the_run(quick):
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
    study = write(quick / "logged.py", PACED_STUDY + swallowing)
    cli(*RUN, "--workers", 0, SIGNAL="yes", status=130)
    assert simstudy.load(study).run(1000, seed=1, out="out", workers=0).replications["x"].max() == 1


def test_the_pilots_two_calls_are_timed_apart(quick, monkeypatch):
    monkeypatch.setenv("PAUSE", "1")
    one = plain_study().with_design({"n": [3]})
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
        ("os.kill(os.getpid(), 11)", {"workers": 1}, "Crash"),
        ("os._exit(1)", {}, "Crash"),
        ("sum(range(10**13))", {"timeout": 1, "workers": 1}, "Timeout"),
    ],
    ids=["signal", "exit", "hang"],
)
def test_fault_5_a_crash_or_a_hang_is_pinned_on_its_own_replication(
    quick, capfd, fault, options, error
):
    study = plain_study(PACED_STUDY + FAULTY.format("return {'estimate': 1}"))
    sound = study.run(20, seed=1, out="sound", workers=0).replications
    marked = sound["estimate"].sel({"method": "faulty"}).to_series()
    guilty = list(marked.index[marked == 1])
    assert guilty
    results = plain_study(PACED_STUDY + FAULTY.format(fault)).run(20, seed=1, out="out", **options)
    assert "Traceback" not in capfd.readouterr().err
    failures = results.failures
    assert list(zip(failures["n"], failures["replication"], strict=True)) == guilty
    assert set(zip(failures["method"], failures["error"], strict=True)) == {("faulty", error)}
    assert error == "Crash" or results.provenance[-1]["worker_seconds"] > len(guilty)
    assert results.replications.sel({"method": ["average"]}).equals(
        sound.sel({"method": ["average"]})
    )

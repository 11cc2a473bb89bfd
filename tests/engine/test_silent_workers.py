"""Workers that are suspended, and a run that is itself suspended."""

import os
import pickle
import time
from types import SimpleNamespace

import pytest
from distributed import Client

import simstudy
from simstudy.engine.pools import dask_pool, roll_call
from tests.engine.fake_system import fake_system, impatient
from tests.engine.test_clusters import far_worker, scheduler  # noqa: F401
from tests.support import LOGGED_STUDY, assert_same, calls, started, wait_for, write

RUN = ("run", "logged.py", "--seed", 1, "--replications", 200, "--out", "out")


def test_silence_is_counted_only_while_this_process_runs(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(roll_call, "time", clock)
    workers = roll_call.RollCall()

    def call(after, **last_seen):
        clock.now += after
        workers.update(
            {k: {"last_seen": v, "name": k, "nthreads": 1} for k, v in last_seen.items()}
        )
        return workers.silent

    assert not call(1, a=0, b=0)
    assert not call(8 * 3600, a=0, b=0)  # No heartbeat was taken in during the night.
    assert not call(1, a=1, b=1)
    assert [bool(call(1, a=1, b=k)) for k in range(2, 50)] == [False] * 45 + [True] * 3
    assert (workers.silent, workers.names) == ({"a"}, ["b"])
    assert not call(1, a=2, b=50)


def pool_of_echoes(client, monkeypatch, program=b""):
    """Its tasks are pairs: a file to wait for, and what to answer."""

    def echo(version, function, token, program, task):
        path, answer = pickle.loads(task)
        while not os.access(path, os.F_OK):
            time.sleep(0.01)
        return pickle.dumps((answer, os.getpid()))

    monkeypatch.setattr(dask_pool, "_entry_point", lambda: echo)
    monkeypatch.setattr(roll_call, "SILENCE_SECONDS", 3)
    return dask_pool.DaskPool(client, program)


def answers(pool, until):
    found = []
    wait_for(lambda: found.extend(outcome for _, outcome in pool.collect(0.1)) or until(found))
    return found


def test_a_suspended_workers_tasks_are_done_once_and_it_is_used_again(
    scheduler,  # noqa: F811
    quick,
    monkeypatch,
):
    with far_worker(scheduler, quick) as sleeper:
        pool = pool_of_echoes(scheduler, monkeypatch)
        for k in range(4):
            pool.submit(("go", k))
        wait_for(lambda: sum(map(len, scheduler.processing().values())) == 4)
        sleeper.suspend()
        write(quick / "go", "")
        with far_worker(scheduler, quick) as other:
            found = answers(pool, lambda _: not pool.in_flight)
            assert sorted(found) == [(k, other.pid) for k in range(4)]
            sleeper.resume()
            idle = lambda _: pool.n_workers == 4 and not any(scheduler.processing().values())  # noqa: E731
            assert not answers(pool, idle)
        answers(pool, lambda _: pool.n_workers == 2)
        pool.submit(("go", 4))
        assert answers(pool, bool) == [(4, sleeper.pid)]


def test_nobody_waits_for_data_that_a_suspended_worker_holds(
    scheduler,  # noqa: F811
    quick,
    monkeypatch,
):
    write(quick / "go", "")
    with far_worker(scheduler, quick) as sleeper:
        pool = pool_of_echoes(scheduler, monkeypatch, program=bytes(100_000))
        pool.submit(("go", 0))
        answers(pool, bool)
        # It finishes a task, and is suspended before the result is fetched.
        fetches = []
        with monkeypatch.context() as patch:
            patch.setattr(dask_pool.DaskPool, "_fetch", lambda _, future: fetches.append(future))
            pool.submit(("go", 1))
            wait_for(lambda: fetches and fetches[0].done())
        sleeper.suspend()
        scheduler.loop.add_callback(pool._fetch, fetches[0])
        with far_worker(scheduler, quick) as other:
            for k in range(2, 6):  # These need the program, which only the sleeper has.
                pool.submit(("go", k))
            found = answers(pool, lambda _: not pool.in_flight)
            assert sorted(found) == [(k, other.pid) for k in range(1, 6)]


def test_a_run_goes_on_when_its_connection_to_the_scheduler_has_been_cut(
    scheduler,  # noqa: F811
    quick,
    monkeypatch,
):
    """A scheduler elsewhere drops the connection of a laptop that sleeps."""
    with (
        far_worker(scheduler, quick),
        Client(scheduler.scheduler.address, set_as_default=False) as client,
    ):
        pool = pool_of_echoes(client, monkeypatch, program=bytes(100_000))
        for k in range(4):
            pool.submit(("go", k))
        wait_for(lambda: sum(map(len, scheduler.processing().values())) == 4)
        connection = scheduler.cluster.scheduler.client_comms[client.id]
        scheduler.loop.add_callback(connection.abort)
        wait_for(lambda: not pool._done.empty())
        write(quick / "go", "")
        assert sorted(k for k, _ in answers(pool, lambda _: not pool.in_flight)) == [0, 1, 2, 3]


@pytest.fixture
def local(quick):
    study = simstudy.load(write(quick / "plain.py", LOGGED_STUDY))
    results = study.run(200, seed=1, out="local", workers=0)
    (quick / "calls.log").unlink()
    return results


def test_a_run_on_a_cluster_of_ones_own_ends_while_a_worker_is_suspended(
    scheduler,  # noqa: F811
    quick,
    local,
    monkeypatch,
):
    write(quick / "logged.py", impatient(silence=3) + LOGGED_STUDY)
    monkeypatch.setenv("PAUSE", "0.02")
    with (
        far_worker(scheduler, quick) as sleeper,
        started(*RUN, "--scheduler", scheduler.scheduler.address) as run,
    ):
        wait_for(lambda: len(calls()) > 40)
        for each in [sleeper, *sleeper.children(recursive=True)]:
            each.suspend()
        with far_worker(scheduler, quick):
            said = run.communicate(timeout=240)[0]
        assert run.returncode == 0, said
        assert "stopped answering" in said
        for each in [*sleeper.children(recursive=True), sleeper]:
            each.resume()
        wait_for(lambda: not sleeper.children())
        assert scheduler.submit(os.getpid).result() == sleeper.pid
    assert_same("out", local)


def test_neither_a_long_compiled_call_nor_a_suspended_run_loses_a_worker(quick, local):
    # A call through PyDLL keeps hold of the interpreter.
    hog = """
    if os.path.exists("hog"):
        os.remove("hog")
        __import__("ctypes").PyDLL(None).sleep(8)
    with open("""
    text = LOGGED_STUDY.replace("\n    with open(", hog)
    write(quick / "logged.py", impatient(silence=6, patience=0) + text)
    with fake_system(quick, "pbs") as system:
        system.set(state="running")
        with started(*RUN, "--cluster", system.profile(1), PAUSE="0.01") as run:
            wait_for(lambda: system.is_computing("7001"))
            run.suspend()
            time.sleep(8)
            write(quick / "hog", "")
            run.resume()
            said = run.communicate(timeout=240)[0]
        assert run.returncode == 0, said
        assert not (quick / "hog").exists()
        assert "stopped answering" not in said
        assert system.n_calls("qsub") == 1
    assert_same("out", local)

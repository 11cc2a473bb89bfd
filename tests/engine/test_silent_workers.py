"""Workers that are suspended, and a run that is itself suspended."""

import math
import os
import pickle
import time
from types import SimpleNamespace

import pytest
from distributed import Client

from simstudy.engine.pools import dask_pool, roll_call
from tests.engine import paced
from tests.engine.fake_system import fake_system
from tests.engine.paced import PACED_STUDY, SLOW, hurry, is_stopped, running
from tests.engine.test_clusters import far_worker, scheduler  # noqa: F401
from tests.support import alive, assert_same, calls, started, wait_for, write


@pytest.fixture
def suspend(scheduler, monkeypatch):  # noqa: F811
    """Suspends the only worker. Until it wakes, its last heartbeat counts as long ago."""
    sleepers, update = {}, roll_call.RollCall.update

    def update_much_later(workers, info):
        for address, process in sleepers.items():
            if address in workers:
                heard = -math.inf if alive([process]) and is_stopped(process) else workers._clock
                workers._heard[address] = workers._heard[address][0], heard
        update(workers, info)

    def suspend(process):
        (address,) = scheduler.nthreads()
        sleepers[address] = process
        for each in [process, *process.children(recursive=True)]:
            each.suspend()

    monkeypatch.setattr(roll_call.RollCall, "update", update_much_later)
    return suspend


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
    paced.shorten_intervals(monkeypatch)
    return dask_pool.DaskPool(client, program)


def answers(pool, until):
    found = []
    wait_for(lambda: found.extend(outcome for _, outcome in pool.collect(0.1)) or until(found))
    return found


def test_a_suspended_workers_tasks_are_done_once_and_it_is_used_again(
    scheduler,  # noqa: F811
    suspend,
    quick,
    monkeypatch,
):
    with far_worker(scheduler, quick) as sleeper:
        pool = pool_of_echoes(scheduler, monkeypatch)
        for k in range(4):
            pool.submit(("go", k))
        wait_for(lambda: sum(map(len, scheduler.processing().values())) == 4)
        suspend(sleeper)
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
    suspend,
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
        suspend(sleeper)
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


def test_a_run_on_a_cluster_of_ones_own_ends_while_a_worker_is_suspended(
    scheduler,  # noqa: F811
    suspend,
    quick,
    undisturbed,
    monkeypatch,
    capsys,
):
    monkeypatch.setattr(dask_pool, "_RELEASE_SECONDS", 0.3)
    # So it has no result yet. One that it held would have it dropped from the cluster.
    monkeypatch.setenv("WAIT_WHILE", "hold")
    hold = write(quick / "hold", "")
    with (
        running(scheduler=scheduler.scheduler.address) as run,
        far_worker(scheduler, quick) as sleeper,
    ):
        wait_for(calls)
        suspend(sleeper)
        hold.unlink(), hurry()
        with far_worker(scheduler, quick):
            run.result()
        assert "stopped answering" in capsys.readouterr().err
        for each in [*sleeper.children(recursive=True), sleeper]:
            each.resume()
        wait_for(lambda: not sleeper.children())
        assert scheduler.submit(os.getpid).result(60) == sleeper.pid
    assert_same("out", undisturbed)


def test_a_long_compiled_call_silences_no_worker(scheduler, quick, undisturbed):  # noqa: F811
    # A call through PyDLL keeps hold of the interpreter, here until the pipe has a writer.
    hog = """
    if os.path.exists("hog"):
        os.remove("hog")
        __import__("ctypes").PyDLL(None).open(b"pipe", os.O_RDONLY)
    with open("""
    os.mkfifo("pipe")
    hogging, heartbeats = write(quick / "hog", ""), set()

    def has_been_heard_thrice():
        (worker,) = scheduler.scheduler_info()["workers"].values()
        heartbeats.add(worker["last_seen"])
        return len(heartbeats) >= 3

    text = PACED_STUDY.replace("\n    with open(", hog)
    with far_worker(scheduler, quick, n_threads=1), running(text, client=scheduler):
        wait_for(lambda: not hogging.exists())
        wait_for(has_been_heard_thrice)
        assert not calls()
        os.close(os.open("pipe", os.O_WRONLY))
    assert_same("out", undisturbed)


AN_HOUR_ON_WAKING = """
import signal, time, types
from simstudy.engine.pools import batch_jobs, roll_call

def wake(*_):
    roll_call.time = batch_jobs.time = types.SimpleNamespace(
        monotonic=lambda: time.monotonic() + 3600, time=lambda: time.time() + 3600
    )

signal.signal(signal.SIGCONT, wake)
"""


def test_a_suspended_run_loses_no_worker(quick, undisturbed):
    paced.write_study(AN_HOUR_ON_WAKING + PACED_STUDY, batch=True)
    with fake_system(quick, "pbs") as system:
        system.set(state="running")
        with started(*paced.RUN, "--cluster", system.profile(1), **SLOW) as run:
            wait_for(lambda: system.is_computing("7001"))
            run.suspend()
            wait_for(lambda: is_stopped(run))
            n_calls = len(calls())
            run.resume()
            wait_for(lambda: len(calls()) > n_calls + 30)  # Long enough for several roll calls.
            hurry()
            said = run.communicate(timeout=240)[0]
        assert run.returncode == 0, said
        assert "stopped answering" not in said
        assert system.n_calls("qsub") == 1
    assert_same("out", undisturbed)

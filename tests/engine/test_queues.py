"""Keeping jobs alive, against fakes of each batch system's commands."""

import resource
import shlex
import signal
import time
from contextlib import closing, contextmanager
from functools import partial

import pytest

from simstudy import InputError, UnfinishedError
from simstudy.engine.pools import batch_jobs
from simstudy.engine.pools.profile import Profile
from simstudy.engine.pools.queues import State
from tests.engine.fake_system import COMMANDS, fake_system
from tests.engine.paced import RUN, running, write_study
from tests.support import assert_same, calls, started, wait_for, write


def on(*kinds):
    return pytest.mark.parametrize("system", kinds or COMMANDS, indirect=True)


@pytest.fixture
def system(request, quick, monkeypatch):
    monkeypatch.setattr(batch_jobs, "FIRST_POLL_SECONDS", 0)
    monkeypatch.setattr(batch_jobs, "CANCEL_PAUSES", (0, 0))
    with fake_system(quick, request.param) as system:
        yield system


class Keeper:
    """Jobs that start no workers; a test says which ones are at work."""

    def __init__(self, system, count):
        self.system, self.said = system, []
        profile = Profile.read(system.profile(count), system.folder)
        script = partial(profile.script, "tls://127.0.0.1:1", system.folder)
        self.jobs = batch_jobs.Jobs(profile, script, self.said.append)

    def until(self, condition, working=()):
        deadline = time.monotonic() + 120
        while self.jobs.tend([f"simstudy-{k}-0" for k in working]) or not condition():
            assert time.monotonic() < deadline, "waited too long"
            time.sleep(0.005)

    def until_said(self, text, working=()):
        self.until(lambda: text in "\n".join(self.said), working)

    def poll(self, times=2, working=()):
        """Until that many listings have been acted on."""
        count = self.system.n_calls(self.system.list) + times
        self.until(lambda: self.system.n_calls(self.system.list) > count, working)


@contextmanager
def keeping(system, count):
    keeper = Keeper(system, count)
    with closing(keeper.jobs):
        keeper.until_said("Submitted")
        yield keeper


@on("pbs", "sge", "lsf", "htcondor")
def test_a_whole_run_with_a_job_that_ends_midway(system, undisturbed, capsys):
    system.set(state="running")
    with running(cluster=system.profile(1)):
        wait_for(lambda: system.is_computing("7001") and len(calls()) > 20)
        system.change("7001", state="ended")
    said = capsys.readouterr().err
    assert "Job 7001" in said
    assert "submitting another" in said
    assert system.n_calls(system.submit) == 2
    assert not system.queued()
    assert_same("out", undisturbed)


@on("torque")
def test_a_job_that_cannot_start_shows_its_log(system):
    system.set(state="running")
    profile = system.profile(1, 'job_script_prologue = "echo no such module >&2; exit 1"')
    with pytest.raises(UnfinishedError, match="no such module"), running(cluster=profile):
        pass


@on("pbs")
def test_ctrl_c_cancels_the_jobs_and_is_no_success(system):
    write_study(batch=True)
    with started(*RUN, "--cluster", system.profile(2)) as run:
        wait_for(lambda: len(system.queued()) == 2)
        run.send_signal(signal.SIGINT)
        said = run.communicate(timeout=60)[0]
    assert run.returncode == 130, said
    assert "run the same command again" in said
    assert not system.queued()


WORDS = {
    "slurm": "CONFIGURING waiting, STOPPED suspended, COMPLETING ending, REQUEUE_HOLD held",
    "pbs": "Q waiting, W waiting, T waiting, H held, R running, U suspended, E ending, F ended",
    "torque": "C ended, S suspended",
    "sge": "qw waiting, Rq waiting, hqw held, hRwq held, Ehqw held, hr running, Rt running, "
    "ts suspended, RtT suspended, dr ending, dS ending",
    "lsf": "PEND waiting, PROV waiting, PSUSP held, USUSP suspended, UNKWN suspended, DONE ended",
    "htcondor": "1 waiting, 2 running, 3 ended, 4 ended, 5 held, 6 ending, 7 suspended",
}


@on()
def test_states_are_read_as_the_manuals_define_them(system):
    queue = Profile.read(system.profile(1), system.folder).queue()
    expected = {}
    for word, state in map(str.split, WORDS[system.kind].split(", ")):
        expected[job := queue.submit("")] = State(state)
        system.change(job[:4], word=word)
    statuses = queue.statuses([*expected, "16", "4711"])
    assert {job: status.state for job, status in statuses.items()} == expected
    assert queue.statuses(["16"]) == {}


@on("slurm")
@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ("launch failed requeued held", State.HELD),
        ("QOSMaxWallDurationPerJobLimit", State.HELD),
        ("QOSMaxJobsPerUserLimit", State.WAITING),
        ("ReqNodeNotAvail, Reserved for maintenance", State.WAITING),
    ],
)
def test_slurm_tells_a_hold_by_its_reason(system, reason, state):
    system.set(reason=reason)
    queue = Profile.read(system.profile(1), system.folder).queue()
    assert queue.statuses([queue.submit("")]) == {"7001": (state, reason)}


@on("slurm")
def test_jobs_on_another_slurm_cluster_are_looked_up_and_cancelled_there(system, monkeypatch):
    monkeypatch.setattr(batch_jobs, "PATIENCE_SECONDS", 0)
    system.set(cluster="second")
    with keeping(system, 1) as keeper:
        keeper.poll()
        assert system.queued() == ["7001"]
    assert not system.queued()


@on()
def test_a_held_job_is_reported_then_replaced_and_at_last_stops_the_run(system, monkeypatch):
    reason = "PSUSP" if system.kind == "lsf" else "held after 21 failed attempts"
    system.set(state="held", reason=reason)
    with keeping(system, 1) as keeper:
        keeper.until_said(reason)
        assert system.queued() == ["7001"]
        keeper.jobs.tend(["simstudy-1"])  # It is released, works, and is held again.
        monkeypatch.setattr(batch_jobs, "PATIENCE_SECONDS", 0)
        with pytest.raises(UnfinishedError, match=f"Job 7004.* is held .*{reason}"):
            keeper.until(lambda: False)
    assert not system.queued()


@on()
def test_waiting_jobs_outlast_a_queue_that_does_not_answer(system, monkeypatch):
    monkeypatch.setattr(batch_jobs, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    with keeping(system, 2) as keeper:
        keeper.poll()
        system.set(failing=[system.list])
        keeper.poll()
        system.set(failing=[])
        keeper.poll()
        assert system.queued() == ["7001", "7002"]
        assert sum("cannot connect to server" in each for each in keeper.said) == 1
        system.change("7001", state="ended")  # So that to cancel both is half a failure.
    assert not system.queued()
    assert "could not be cancelled" not in "".join(keeper.said)


@on("sge")
@pytest.mark.parametrize(("word", "message"), [("S", "is suspended"), ("r", "do not answer")])
def test_a_silent_job_is_kept_a_while_and_then_replaced(system, monkeypatch, word, message):
    with keeping(system, 2) as keeper:
        keeper.jobs.tend(["simstudy-1", "simstudy-2"])
        system.change("7001", word=word)
        keeper.poll(working=[2])
        assert system.queued() == ["7001", "7002"]
        monkeypatch.setattr(batch_jobs, "PATIENCE_SECONDS", 0)
        keeper.until(lambda: system.queued() == ["7002", "7003"], working=[2])
        assert message in keeper.said[-1]


@on("pbs")
def test_a_job_that_is_slow_to_be_listed_or_to_start_is_left_alone(system, monkeypatch):
    with keeping(system, 1) as keeper:
        system.change("7001", state="ended")  # As a cached list would have it.
        keeper.poll()
        system.change("7001", state="running")
        keeper.poll()
        monkeypatch.setattr(batch_jobs, "PATIENCE_SECONDS", 0)
        keeper.poll()
        assert system.n_calls(system.submit) == 1
        monkeypatch.setattr(batch_jobs, "STARTING_SECONDS", 0)
        with pytest.raises(UnfinishedError, match="its workers have not connected"):
            keeper.until(lambda: False)


@on("lsf")
def test_jobs_that_gave_up_on_a_suspended_run_are_no_failures(system, monkeypatch):
    with keeping(system, 1) as keeper:
        keeper.poll()
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)
        keeper.jobs.tend([])
        system.change("7001", state="ended")
        keeper.until(lambda: system.queued() == ["7002"])


@on("lsf")
def test_failed_starts_do_not_stop_a_run_that_has_workers(system):
    with keeping(system, 2) as keeper:
        system.set(state="ended")
        system.change("7002", state="ended")
        keeper.until(lambda: system.n_calls(system.submit) > 10, working=[1])


@on()
def test_a_refusal_gives_the_systems_reason_and_the_true_count(system):
    system.set(limit=0)
    with pytest.raises(InputError, match="limit of jobs for this user"), keeping(system, 3):
        pass
    system.set(limit=1)
    with keeping(system, 3) as keeper:
        keeper.poll()
        assert [each.split()[:2] for each in keeper.said[1:]] == [["Submitted", "1"]]
        system.set(limit=None)
        keeper.until(lambda: len(system.queued()) == 3)


@on("slurm")
def test_300_jobs_are_cancelled_with_256_open_files(system, monkeypatch):
    monkeypatch.setenv("SCANCEL_PARTITION", "another")
    # The usual fake would start Python 300 times.
    sbatch = f"""#!/bin/sh
        cd {shlex.quote(str(system.folder))}; read k < count; k=$((k + 1)); echo $k > count
        printf '{{"number": "%s", "state": "waiting", "reason": "", "pid": null}}' $k > $k.json
        echo Submitted batch job $k
    """
    write(system.folder / "sbatch", sbatch), write(system.folder / "count", "7000\n")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        with keeping(system, 300):
            assert len(system.queued()) == 300
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not system.queued()
    assert system.n_calls("scancel") == 2


@on("torque")
def test_jobs_that_cannot_be_cancelled_are_named(system):
    with keeping(system, 3) as keeper:
        system.change("7002", state="ended")
        system.set(failing=["qdel"])
    assert system.n_calls("qdel") >= 3
    assert "cannot connect to server" in keeper.said[-1]
    assert keeper.said[-1].endswith("qdel 7001.head2.example.org 7003.head2.example.org")

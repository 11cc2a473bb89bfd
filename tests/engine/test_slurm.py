"""A real one-node Slurm, inside a private network namespace that has only loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import simstudy
from tests.engine import paced
from tests.engine.paced import PATIENCE, SILENCE, SLOW, assignments, hurry, is_stopped, order
from tests.support import assert_same, calls, cli, started, wait_for, write

SCRIPTS = Path(__file__).parents[2] / "scripts"
INSIDE = [str(SCRIPTS / "local-slurm.sh"), "exec"]
RUN = (*paced.RUN, "--cluster", "slurm.toml")
PROFILE = 'kind = "slurm"\njobs = {jobs}\ncores = {cores}\nmemory = "1GB"\ninterface = "lo"\n'

pytestmark = [
    pytest.mark.skipif(
        not (shutil.which("slurmctld") and shutil.which("ip") and os.geteuid() == 0),
        reason="needs Slurm, and root for its network namespace",
    ),
    pytest.mark.xdist_group("slurm"),
]


@pytest.fixture(scope="module", autouse=True)
def slurm():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_TEST_DIR", tempfile.mkdtemp(prefix="simstudy-slurm-"))
        try:
            subprocess.run([INSIDE[0], "start"], check=True)
            yield
        finally:
            subprocess.run([INSIDE[0], "stop"], check=True)


def prepare(line="", *, jobs=1, cores=1, code=""):
    paced.write_study(code + paced.PACED_STUDY, batch=True)
    write(Path("slurm.toml"), PROFILE.format(jobs=jobs, cores=cores) + line)


def inside(*command):
    return subprocess.check_output([*INSIDE, *command], text=True)


def queued():
    return inside("squeue", "--noheader", "--format=%i").split()


def listening():
    return [line.split()[3] for line in inside("ss", "-Hltnp").splitlines() if "slurm" not in line]


def in_jobs():
    """The living processes that have computed in jobs."""
    found = set()
    for pid in {int(pid) for pid, _ in calls()}:
        with suppress(psutil.Error):
            if "SLURM_JOB_ID" in (process := psutil.Process(pid)).environ():
                found.add(process)
    return found


def test_a_cluster_run_equals_the_local_one_and_is_private(quick, undisturbed):
    prepare(cores=2)
    out = quick / "an 'odd' $name"
    command = [out if word == "out" else word for word in RUN]
    with started(*command, prefix=INSIDE, **SLOW) as client:
        wait_for(lambda: len(listening()) >= 6 or client.poll() is not None)
        keys = list(out.glob(".keys-*"))
        modes = [path.stat().st_mode & 0o077 for key in keys for path in (key, *key.iterdir())]
        sockets = listening()
        hurry()
        said = client.communicate(timeout=120)[0]
    assert client.returncode == 0, said
    assert modes == [0] * 4
    assert len(sockets) >= 6
    assert all(socket.startswith("127.0.0.1:") for socket in sockets)
    assert not keys[0].exists()
    assert_same(out, undisturbed)
    wait_for(lambda: not queued(), 30)


def test_fault_15_a_job_is_used_again_if_it_wakes_and_replaced_if_not_or_if_it_ends(
    quick, undisturbed
):
    def suspend():
        inside("scontrol", "suspend", job)
        wait_for(lambda: is_stopped(worker))
        order(client, assignments({SILENCE: 0.3}))

    def await_line(text):
        assert any(text in line for line in client.stdout)
        order(client, assignments({SILENCE: 45, PATIENCE: 60}))

    # At first the job has no result. One that it held would have its worker dropped.
    prepare('job_script_prologue = "export WAIT_WHILE=hold"')
    hold = write(quick / "hold", "")
    # Left in place, these would hide the job from squeue and shield it from scancel.
    filters = {"SQUEUE_STATES": "PENDING", "SCANCEL_PARTITION": "another"}
    with started(*RUN, prefix=INSIDE, **SLOW, **filters) as client:
        (sandbox,) = wait_for(in_jobs)
        (job,), worker = queued(), sandbox.parent()
        suspend()
        await_line(f"Job {job} is suspended")
        n_calls = len(calls())
        hold.unlink()
        inside("scontrol", "resume", job)
        wait_for(lambda: len(calls()) > n_calls + 30)  # More than it had been given before.
        assert queued() == [job]

        suspend()
        order(client, assignments({PATIENCE: 0.5}))
        await_line(f"Job {job} is suspended; submitting another")
        wait_for(lambda: in_jobs() - {sandbox})
        # Slurm ends a job at its wall time just as it cancels one: SIGTERM, then SIGKILL.
        (second,) = set(queued()) - {job}
        inside("scancel", second)
        await_line(f"Job {second} has ended; submitting another")
        hurry()
        said = client.communicate(timeout=180)[0]
    assert client.returncode == 0, said
    assert_same("out", undisturbed)
    wait_for(lambda: not queued(), 30)


def test_an_array_of_shards_equals_the_local_run(quick, undisturbed):
    write(quick / "logged.py", paced.PACED_STUDY)
    write(quick / "logged.toml", 'study = "logged.py"\nseed = 1\nreplications = 1000')
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = str(SCRIPTS / "cluster" / "slurm-array.sh")
    inside("env", path, "sbatch", "--array=1-2", script, "logged.toml", "out")
    wait_for(lambda: not queued())
    assert_same(simstudy.merge(["out"], "out"), undisturbed)


def test_waiting_jobs_are_reported_and_cancelled_on_sigterm(quick):
    prepare('job_extra_directives = ["-b now+1hour"]', jobs=2)
    with started(*RUN, prefix=INSIDE) as client:
        assert any("in the queue" in line for line in client.stdout)
        wait_for(lambda: len(queued()) == 2)
        client.terminate()
        client.wait(60)
    assert not queued()
    assert not list(Path("out").glob(".keys-*"))


@pytest.mark.parametrize(
    ("line", "patience", "status", "message"),
    [
        ('job_script_prologue = ["echo no such module >&2; exit 1"]', 60, 3, "no such module"),
        ('queue = "nowhere"', 60, 2, "invalid partition"),
        ('job_extra_directives = ["--hold"]', 0, 3, "is held (JobHeldUser)"),
    ],
    ids=["failing", "refused", "held"],
)
def test_jobs_that_cannot_start_say_why(quick, line, patience, status, message):
    prepare(line, code=assignments({PATIENCE: patience}))
    assert message in cli(*RUN, prefix=INSIDE, status=status)
    wait_for(lambda: not queued(), 30)

"""A real one-node Slurm, inside a private network namespace that has only loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import simstudy
from tests.engine.fake_system import impatient
from tests.support import LOGGED_STUDY, assert_same, calls, cli, started, wait_for, write

SCRIPTS = Path(__file__).parents[2] / "scripts"
INSIDE = [str(SCRIPTS / "local-slurm.sh"), "exec"]
RUN = ("run", "logged.py", "--seed", 1, "--replications", 400, "--cluster", "slurm.toml")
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


@pytest.fixture
def local(quick):
    study = simstudy.load(write(quick / "logged.py", LOGGED_STUDY))
    results = study.run(400, seed=1, out="local", workers=0)
    (quick / "calls.log").unlink()
    write(quick / "slurm.toml", PROFILE.format(jobs=1, cores=1))
    return results


def inside(*command):
    return subprocess.check_output([*INSIDE, *command], text=True)


def queued():
    return inside("squeue", "--noheader", "--format=%i").split()


def listening():
    return [line.split()[3] for line in inside("ss", "-Hltnp").splitlines() if "slurm" not in line]


def test_a_cluster_run_equals_the_local_one_and_is_private(local, quick):
    write(quick / "slurm.toml", PROFILE.format(jobs=1, cores=2))
    out = quick / "an 'odd' $name"
    with started(*RUN, "--out", out, prefix=INSIDE, PAUSE="0.005") as client:
        wait_for(lambda: len(listening()) >= 6 or client.poll() is not None)
        keys = list(out.glob(".keys-*"))
        modes = [path.stat().st_mode & 0o077 for key in keys for path in (key, *key.iterdir())]
        sockets = listening()
        said = client.communicate(timeout=120)[0]
    assert client.returncode == 0, said
    assert modes == [0] * 4
    assert len(sockets) >= 6
    assert all(socket.startswith("127.0.0.1:") for socket in sockets)
    assert not keys[0].exists()
    assert_same(out, local)
    wait_for(lambda: not queued(), 30)


def test_fault_15_a_job_that_is_ended_midway_is_replaced(local):
    """Slurm ends a job at its wall time just as it cancels one: SIGTERM, then SIGKILL."""
    with started(*RUN, "--out", "out", prefix=INSIDE, PAUSE="0.01") as client:
        wait_for(lambda: len(calls()) > 100)
        inside("scancel", *queued())
        said = client.communicate(timeout=180)[0]
    assert client.returncode == 0, said
    assert "submitting another" in said
    assert_same("out", local)


def test_a_suspended_job_is_used_again_if_it_wakes_and_replaced_if_not(local, quick):
    write(quick / "logged.py", impatient(silence=4, patience=10) + LOGGED_STUDY)
    # Left in place, these would hide the job from squeue and shield it from scancel.
    filters = {"SQUEUE_STATES": "PENDING", "SCANCEL_PARTITION": "another"}
    with started(*RUN, "--out", "out", prefix=INSIDE, PAUSE="0.015", **filters) as client:
        wait_for(lambda: len(calls()) > 100)
        (job,) = queued()
        inside("scontrol", "suspend", job)
        assert any(f"Job {job} is suspended" in line for line in client.stdout)
        inside("scontrol", "resume", job)
        n_calls = len(calls())
        wait_for(lambda: len(calls()) > n_calls + 200)
        assert queued() == [job]
        inside("scontrol", "suspend", job)
        said = client.communicate(timeout=180)[0]
    assert client.returncode == 0, said
    assert f"Job {job} is suspended; submitting another" in said
    assert_same("out", local)
    wait_for(lambda: not queued(), 30)


def test_an_array_of_shards_equals_the_local_run(local, quick):
    write(quick / "logged.toml", 'study = "logged.py"\nseed = 1\nreplications = 400')
    path = f"PATH={Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = str(SCRIPTS / "cluster" / "slurm-array.sh")
    inside("env", path, "sbatch", "--wait", "--array=1-3", script, "logged.toml", "out")
    cli("merge", "out", "--out", "out")
    assert_same("out", local)


def test_waiting_jobs_are_reported_and_cancelled_on_sigterm(local, quick):
    write(
        quick / "slurm.toml",
        PROFILE.format(jobs=2, cores=1) + 'job_extra_directives = ["-b now+1hour"]',
    )
    with started(*RUN, "--out", "out", prefix=INSIDE) as client:
        assert any("in the queue" in line for line in client.stdout)
        wait_for(lambda: len(queued()) == 2)
        client.terminate()
        client.wait(60)
    assert not queued()
    assert not list(Path("out").glob(".keys-*"))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ('job_script_prologue = ["echo no such module >&2; exit 1"]', 3, "no such module"),
        ('queue = "nowhere"', 2, "invalid partition"),
        ('job_extra_directives = ["--hold"]', 3, "is held (JobHeldUser)"),
    ],
)
def test_jobs_that_cannot_start_say_why(local, quick, line, status, message):
    write(quick / "logged.py", impatient(patience=3) + LOGGED_STUDY)
    write(quick / "slurm.toml", PROFILE.format(jobs=1, cores=1) + line)
    assert message in cli(*RUN, "--out", "out", prefix=INSIDE, status=status)
    wait_for(lambda: not queued(), 30)

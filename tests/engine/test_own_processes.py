"""Methods that start processes or programs of their own, or change the current folder."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import simstudy
from simstudy.cli import main
from tests.support import alive, assert_same, cli, started, wait_for, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks and POSIX signals")

PLACES = {"here": ["--workers", 0], "sandboxes": [], "dask": ["--workers", 1]}

PARALLEL = """
import multiprocessing, os, sys, tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import joblib
import simstudy
from sibling import cube

study = simstudy.Study("parallel", grid={"n": [3]})
SCALE = 1

@dataclass
class Box:
    value: float

def set_scale(scale):
    global SCALE
    SCALE = scale

def square(box):
    return Box(SCALE * box.value**2)

@study.step
def draw(rng, n):
    return [Box(float(x)) for x in rng.normal(size=n)]

@study.method
def plain(draw):
    return {"total": sum(2 * box.value**2 for box in draw)}

def pool(draw, start):
    with multiprocessing.get_context(start).Pool(1, set_scale, [2]) as workers:
        boxes = workers.map(square, draw)
        assert workers.apply(cube, [2]) == 8
    assert all(isinstance(box, Box) for box in boxes)
    return {"total": sum(box.value for box in boxes)}

def executor(draw):
    with ProcessPoolExecutor(2) as workers:
        return {"total": sum(2 * box.value for box in workers.map(square, draw))}

def loky(draw):
    boxes = joblib.Parallel(2)(joblib.delayed(square)(box) for box in draw)
    return {"total": sum(2 * box.value for box in boxes)}

def forking(draw):
    statuses = []
    for ending in ("return", "exit"):
        if (child := os.fork()) == 0:
            return {"total": 0} if ending == "return" else sys.exit(7)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    assert statuses == [0, 7]
    return {"total": sum(2 * box.value**2 for box in draw)}

for way in os.environ["WAYS"].split():
    if way in globals():
        study.method(globals()[way])
    else:
        study.method(pool, name=way, bind={"start": way})

if __name__ == "__main__":
    study.run(1, seed=1, out="out", workers=0)
"""


def assert_all_methods_agree(n_methods):
    results = simstudy.open("out")
    assert results.failures.empty, results.failures["traceback"].tolist()
    assert results.warnings.empty
    totals = results.replications["total"]
    assert totals.sizes["method"] == n_methods
    assert (totals == totals.sel({"method": "plain"})).all()


@pytest.fixture
def parallel(here):
    pytest.importorskip("joblib")
    write(here / "sibling.py", "def cube(x):\n    return x**3\n")
    return write(here / "parallel.py", PARALLEL)


@pytest.mark.parametrize(
    ("place", "ways"),
    [
        ("here", "fork executor loky forking"),
        ("sandboxes", "fork forkserver executor loky forking"),
        ("dask", "fork spawn forking"),
    ],
)
def test_pools_and_forks_give_what_a_plain_loop_does(parallel, place, ways):
    options = ["--replications", 1, "--seed", 1, "--out", "out"]
    said = cli("run", parallel, *options, *PLACES[place], WAYS=ways)
    assert "Traceback" not in said
    assert "leaked" not in said
    assert said.count("new results") == 1
    assert_all_methods_agree(1 + len(ways.split()))


def test_a_spawned_process_does_not_run_a_script_again(parallel):
    write(parallel, PARALLEL.replace('__name__ == "__main__"', "True"))
    environment = os.environ | {"WAYS": "spawn"}
    subprocess.run([sys.executable, parallel], env=environment, check=True, timeout=240)
    assert_all_methods_agree(2)


def test_a_rare_fork_gets_the_seeded_global_generator(quick):
    study = simstudy.Study("forks", {"n": [1]})

    @study.method
    def rarely(rng, n):
        if rng.random() > 0.02:
            return {"x": -1}
        if (child := os.fork()) == 0:
            os._exit(np.random.randint(200))
        return {"x": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}

    found = study.run(400, seed=1, out="out", workers=0).replications["x"].to_numpy().ravel()
    forked = np.flatnonzero(found >= 0)
    assert len(forked) > 3
    assert [study.replay({"n": 1}, int(k))["rarely"]["x"] for k in forked] == list(found[forked])


WANDERING = """
import os, tempfile
import simstudy

study = simstudy.Study("wandering", grid={"n": [1, 2]})

@study.method
def wander(rng, n):
    number, way = float(open("number.txt").read()), rng.integers(3)
    if way == 0:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
    else:
        os.chdir("elsewhere")
    if way == 1:
        raise ValueError("lost")
    return {"number": number}
"""


def test_a_quick_compiled_call_that_changes_the_folder_is_undone_too(quick):
    (quick / "elsewhere").mkdir()
    chdir, study = ctypes.CDLL(None).chdir, simstudy.Study("s")
    study.method(lambda rng: {"status": chdir(b"elsewhere")}, name="m")
    assert not study.run(200, seed=1, out="out", workers=0).replications["status"].any()


@pytest.mark.parametrize("workers", [0, None])
def test_every_call_starts_in_the_runs_folder(quick, workers):
    write(quick / "number.txt", "1")
    write(quick / "elsewhere/number.txt", "2")
    study = simstudy.load(write(quick / "wandering.py", WANDERING))
    results = study.run(20, seed=1, out="out", workers=workers)
    assert Path.cwd() == quick
    assert os.listdir("elsewhere") == ["number.txt"]  # noqa: PTH208
    assert set(results.failures["message"]) == {"lost"}
    assert results.replications["number"].max() == 1
    assert_same(results, "out")


STARTING = """
import os, subprocess, time
import simstudy

study = simstudy.Study("starting", grid={"n": [1]})

@study.method
def starter(rng, n):
    child = subprocess.Popen(["sleep", "300"])
    detached = subprocess.Popen(["sleep", "300"], start_new_session=True)
    orphan = subprocess.check_output("sleep 300 >/dev/null & echo $!", shell=True, text=True)
    if (fork := os.fork()) == 0:
        time.sleep(300)
    with open("pids.log", "a") as log:
        log.write(f"{os.getpid()} {child.pid} {detached.pid} {orphan.strip()} {fork}\\n")
    while os.path.exists("hang"):
        sum(range(int(os.environ.get("WORK", 10**13))))
    return {"x": 1}
"""
START = ("run", "starting.py", "--replications", 1, "--out", "out")


def logged():
    """For each call, its own process and then its programs, of those that are still there."""
    calls = []
    with suppress(FileNotFoundError):
        for line in Path("pids.log").read_text().splitlines():
            calls.append([])
            for pid in line.split():
                with suppress(psutil.NoSuchProcess):
                    calls[-1].append(psutil.Process(int(pid)))
    return calls


def survivors():
    return alive(each for call in logged() for each in call)


@pytest.fixture
def starting(here):
    write(here / "starting.py", STARTING)
    yield
    for process in survivors():
        process.kill()


@pytest.mark.usefixtures("starting")
@pytest.mark.parametrize(
    ("place", "ending"),
    [
        ("here", None),
        ("here", signal.SIGINT),
        ("here", signal.SIGKILL),
        ("sandboxes", None),
        ("sandboxes", signal.SIGKILL),
        ("dask", signal.SIGINT),
        ("dask", signal.SIGKILL),
    ],
)
def test_no_program_outlives_the_run(place, ending):
    if ending:
        Path("hang").touch()
    # Your own process takes Ctrl-C only between two compiled calls.
    work = {"WORK": "1000"} if ending == signal.SIGINT and place == "here" else {}
    with started(*START, *PLACES[place], **work) as client:
        wait_for(logged)
        if ending:
            assert len(survivors()) >= 5
            (os.killpg if ending == signal.SIGINT else os.kill)(client.pid, ending)
        client.wait(120)
        wait_for(lambda: not survivors(), 30)


@pytest.mark.usefixtures("starting")
def test_no_program_outlives_a_timeout():
    Path("hang").touch()
    with pytest.raises(simstudy.InputError, match="Timeout"):  # Its method never succeeds.
        simstudy.load("starting.py").run(1, out="out", timeout=2)
    assert logged()
    wait_for(lambda: not survivors(), 30)


@pytest.mark.usefixtures("starting")
def test_programs_end_with_a_sandbox_that_is_killed():
    Path("hang").touch()
    with started(*START) as client:
        sandbox, *programs, fork = wait_for(logged)[0]
        sandbox.kill()
        wait_for(lambda: not alive(programs), 30)
        assert client.poll() is None
        os.killpg(client.pid, signal.SIGKILL)
        wait_for(lambda: not alive([fork]) and not survivors(), 30)


def test_a_typed_folder_counts_from_where_it_was_typed(quick):
    write(quick / "sub/number.txt", "1")
    write(quick / "sub/elsewhere/number.txt", "2")
    write(quick / "sub/moving.py", WANDERING + "os.chdir(os.path.dirname(__file__))")
    assert main(["run", "sub/moving.py", "--out=out", "--replications=20", "--workers=0"]) == 0
    assert simstudy.open(quick / "out").finished

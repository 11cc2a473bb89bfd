"""A signal stops a command in the same way, whatever code it lands in."""

import signal
import sys
from contextlib import suppress

import pytest

import simstudy
from simstudy import interrupts, running
from simstudy.cli import main
from simstudy.engine.schedule.dispatch import RESUME
from simstudy.imports import import_quickly
from simstudy.scratch import scratch_folder
from tests.support import cli, signal_before, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")

STUDY = """
import os, signal
import simstudy

def signal_at(place):
    if os.getenv("PLACE") == place:
        try:
            signal.raise_signal(signal.SIGTERM)
        except BaseException:
            {}

signal_at("top")
study = simstudy.Study("s", grid={{"n": [1, 2]}})

@study.method
def draw(rng, n):
    signal_at("method")
    return {{"x": rng.normal() + n}}

def average(x):
    signal_at("measure")
    return x.mean()

study.measure("average", average)
"""


@pytest.fixture
def ctrl_c():
    """As at a terminal, also if the tests were started in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("place", ["top", "method", "measure"])
@pytest.mark.parametrize("reaction", ["pass", "raise ImportError from None"])
def test_a_signal_that_is_swallowed_or_disguised(quick, monkeypatch, capsys, place, reaction):
    write(quick / "s.py", STUDY.format(reaction))
    command = ["run", "s.py", "--workers", "0", "--replications", "3", "--out", "out"]
    monkeypatch.setenv("PLACE", place)
    assert main(command) == 130
    said = capsys.readouterr().err
    assert "Error" not in said
    assert said.count("Stopped.") == 1
    monkeypatch.delenv("PLACE")
    assert main(command) == 0
    assert simstudy.open("out").failures.empty


def test_a_disguised_signal_between_tasks_is_a_stop(quick, monkeypatch, capsys):
    def disguise(*_):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        raise RuntimeError("Error calling __set_name__")

    monkeypatch.setattr(running, "import_quickly", disguise)
    study = simstudy.load(write(quick / "s.py", STUDY.format("pass")))
    with pytest.raises(KeyboardInterrupt):
        study.run(3, workers=0, out="out")
    assert "Stopped." in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


RUN = "run s.py --workers 0 --replications 3 --out out"
SOLVE = "solve s.py n --between 1 9 --target average=50 --workers 0"
WORKING = "simstudy.engine.schedule.dispatch.Dispatcher.work_through"


@pytest.mark.parametrize(
    ("command", "place", "keeps_work"),
    [
        (RUN, "simstudy.loading.load", False),
        (RUN, WORKING, True),
        (RUN, "simstudy.results.Results.report", True),
        (SOLVE, "simstudy.solving.solved.Solved.save", True),
        ("plan s.py", WORKING, False),
        ("export out draw --out sets", "simstudy.loading.load", False),
        ("verify out --workers 0", "simstudy.engine.schedule.dispatch.Dispatcher.execute", False),
        ("archive out a.zip", "zipfile.ZipFile.write", False),
        ("status out", "simstudy.store.store.Store.read_manifest", False),
    ],
)
def test_a_stop_is_told_once_and_truly(quick, monkeypatch, capsys, command, place, keeps_work):
    write(quick / "s.py", STUDY.format("pass"))
    assert main(RUN.split()) == 0
    capsys.readouterr()
    signal_before(monkeypatch, place)
    assert main(command.split()) == 130
    told = [line for line in capsys.readouterr().err.splitlines() if "Stopped" in line]
    assert told == [f"Stopped. {RESUME}" if keeps_work else "Stopped."]


def test_an_import_is_finished_first(here, monkeypatch, ctrl_c):
    write(here / "slow_library.py", "import signal\nsignal.raise_signal(2)\nis_whole = True")
    monkeypatch.syspath_prepend(here)
    with pytest.raises(KeyboardInterrupt):
        import_quickly("slow_library")
    assert sys.modules.pop("slow_library").is_whole


def test_only_a_second_ctrl_c_cuts_tidying_up_short(ctrl_c):
    survived = []

    def tidy_up():
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
            survived.append(number)

    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        tidy_up()
    assert survived == [signal.SIGTERM, signal.SIGTERM]


def test_a_deferred_signal_waits_for_the_outermost():
    reached = []

    def two_steps():
        with interrupts.deferred():
            signal.raise_signal(signal.SIGTERM)
        reached.append("the end")

    with pytest.raises(KeyboardInterrupt), interrupts.deferred():
        two_steps()
    assert reached


def test_a_signal_does_not_cut_the_removal_of_a_scratch_folder_short(tmp_path, monkeypatch):
    signal_before(monkeypatch, "os.unlink")
    with pytest.raises(KeyboardInterrupt), scratch_folder(within=tmp_path) as scratch:
        (scratch / "file").touch()
    assert not list(tmp_path.iterdir())


def test_a_stop_while_a_workers_sandbox_starts_leaves_no_temporary_file(quick):
    # A Dask worker's child stops the run once its marks exist, and hangs before it takes them.
    hanging = """
import sys, time
if sys.orig_argv[-2:] == ["simstudy.engine.pools.serving", "child"]:
    import pickle, psutil
    pickle.load(sys.stdin.buffer), pickle.load(sys.stdin.buffer)
    next(each for each in psutil.Process().parents() if "s.py" in each.cmdline()).terminate()
    time.sleep(600)
"""
    write(quick / "sitecustomize.py", hanging)
    write(quick / "s.py", STUDY.format("pass"))
    (temporary := quick / "temporary").mkdir()
    cli("run", "s.py", "--workers", 1, status=130, PYTHONPATH=str(quick), TMPDIR=str(temporary))
    assert not list(temporary.iterdir())


def test_a_failure_to_store_after_a_signal_is_not_hidden():
    def stop_on_a_full_disk():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise simstudy.UnfinishedError("Make room")

    with pytest.raises(simstudy.UnfinishedError), interrupts.handled(), scratch_folder():
        stop_on_a_full_disk()


@pytest.mark.parametrize("workers", [[], ["--workers", 1]], ids=["sandboxes", "dask"])
def test_a_worker_ignores_ctrl_c_from_its_first_moment(quick, workers):
    greeting = """
import os, sys
if {"--multiprocessing-fork", "simstudy.engine.pools.serving"} & set(sys.orig_argv):
    open("greeted", "w").close()
    os.kill(os.getpid(), 2)
"""
    write(quick / "sitecustomize.py", greeting)
    write(quick / "s.py", STUDY.format("pass"))
    said = cli("run", "s.py", "--replications", 3, *workers, PYTHONPATH=str(quick))
    assert (quick / "greeted").exists()
    assert "KeyboardInterrupt" not in said

"""Closed terminals, suspended runs, narrow encodings, and files that are open in Excel."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import simstudy
from simstudy.console import printable
from simstudy.summary.estimates import with_timings
from tests.support import COMMAND, LOGGED_STUDY, calls, mean_study, started, wait_for, write

posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and terminals")
RUN = ("run", "logged.py", "--out", "out", "--seed", "1", "--replications")
TALKING = """
@study.method
def talking(draw):
    while not os.path.exists("closed"):
        time.sleep(0.05)
    print("a line", flush=True)
    if "PROGRAM" in os.environ:
        assert os.system("echo from a program") == 0
    return {"estimate": 1}
"""


@posix
@pytest.mark.parametrize("kind", ["openpty", "pipe"])
@pytest.mark.parametrize("place", [["--workers", "0"], []])
def test_a_run_goes_on_when_its_reader_has_left(here, kind, place):
    write(here / "logged.py", LOGGED_STUDY + TALKING)
    reader, writer = getattr(os, kind)()
    command, environment = [*COMMAND, *RUN, "5", *place], os.environ | {"PROGRAM": "1"}
    with subprocess.Popen(command, stdout=writer, stderr=writer, env=environment) as run:
        os.close(writer)
        wait_for(calls)
        os.close(reader)
        Path("closed").touch()
        assert run.wait(120) == 0
    assert simstudy.open("out").failures.empty
    assert Path("out/report.html").exists()


@posix
def test_suspended_time_does_not_count(here):
    write(here / "logged.py", LOGGED_STUDY + TALKING)
    with started(*RUN, 2, "--timeout", 4) as run:
        sandbox = psutil.Process(int(wait_for(calls)[0][0]))
        os.killpg(run.pid, signal.SIGSTOP)  # The system ignores Ctrl-Z in a job with no shell.
        wait_for(lambda: sandbox.status() == psutil.STATUS_STOPPED)
        time.sleep(5)
        os.killpg(run.pid, signal.SIGCONT)
        time.sleep(0.3)
        Path("closed").touch()
        said = run.communicate(timeout=120)[0]
    assert run.returncode == 0, said
    assert "a line" in said
    results = simstudy.open("out")
    assert results.failures.empty
    assert with_timings(results.summary, results._stored)["seconds/replication"].max() < 2.5


def test_what_a_stream_cannot_hold_is_spelled_out(monkeypatch):
    with open(os.devnull, "w", encoding="cp1252") as pipe, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stdout", pipe)
        assert printable("── θ ≤ 2 ± é 中") == "-- theta <= 2 ± é \\u4e2d"


def test_a_file_in_use_is_named_and_the_next_run_writes_it(here, monkeypatch):
    study, replace = mean_study(), Path.replace
    study.measure("mean", simstudy.measures.mean())
    study.run(5, seed=1, out="out", workers=0)
    before = {name: Path("out", name).read_bytes() for name in ("summary.csv", "report.html")}

    def refuse(new, old):
        if old.name == "summary.csv":
            raise PermissionError(13, "Access is denied")
        return replace(new, old)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.raises(PermissionError, match=r"summary\.csv\. Close it in Excel"):
            study.run(7, seed=1, out="out", workers=0)
    assert Path("out/summary.csv").read_bytes() == before["summary.csv"]
    assert Path("out/report.html").read_bytes() != before["report.html"]
    assert not list(Path("out").rglob(".partial*"))
    study.run(7, seed=1, out="out", workers=0)
    assert Path("out/summary.csv").read_bytes() != before["summary.csv"]

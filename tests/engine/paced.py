"""Runs that go on until a test has done what it came for, and waits that the test cuts short.

So no test sleeps, and none depends on how fast the machine is.
"""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import simstudy
from tests.support import wait_for, write

# Each call of `draw` adds a line to calls.log. With `SLOW` in its environment, a run of 1,000
# replications lasts 40 s, or until `hurry` is called. A call also waits while the file exists that
# WAIT_WHILE names.
PACED_STUDY = """
import os
import time

import simstudy

study = simstudy.Study("logged", grid={"n": [3, 5]})

@study.step
def draw(rng, n):
    with open("calls.log", "a") as log:
        log.write(f"{os.getpid()} {time.time()}\\n")
    while os.path.exists(os.environ.get("WAIT_WHILE", "")):
        time.sleep(0.01)
    if not os.path.exists("hurry"):
        time.sleep(float(os.environ.get("PAUSE", 0)))
    return rng.normal(size=n)

@study.method
def average(draw):
    return {"estimate": draw.mean()}
"""
SLOW = {"PAUSE": "0.02"}
SILENCE = "simstudy.engine.pools.roll_call.SILENCE_SECONDS"
PATIENCE = "simstudy.engine.pools.batch_jobs.PATIENCE_SECONDS"
RUN = ("run", "logged.py", "--seed", 1, "--replications", 1000, "--out", "out")

# These say only how soon a run notices something, so they cannot be too short for a busy machine.
_INTERVALS = {
    "simstudy.store.writer.FLUSH_SECONDS": 0.1,
    "simstudy.engine.schedule.dispatch._USUAL_TASK": 0.1,
    "simstudy.engine.schedule.progress._FIRST_LINE_SECONDS": 0.2,
    "simstudy.engine.pools.roll_call.CENSUS_SECONDS": 0.1,
    "simstudy.engine.pools.batch_jobs.FIRST_POLL_SECONDS": 0.1,
    "simstudy.engine.pools.batch_jobs.LAST_POLL_SECONDS": 0.1,
}
_OBEYING = """
import os, signal

def obey(*_):
    with open("orders.py") as orders:
        exec(orders.read(), {})
    os.remove("orders.py")

signal.signal(signal.SIGUSR1, obey)
"""


def hurry():
    Path("hurry").touch()


def write_study(text=PACED_STUDY, *, batch=False):
    """Write logged.py for a command, which then has short intervals and takes an `order`."""
    # Importing the modules for batch systems takes a command some time.
    intervals = {name: value for name, value in _INTERVALS.items() if batch or "batch" not in name}
    return write(Path("logged.py"), _OBEYING + assignments(intervals) + text)


def order(command, code):
    """Have a running command execute some code."""
    orders = write(Path("orders.py"), code)
    command.send_signal(signal.SIGUSR1)
    wait_for(lambda: not orders.exists())


def assignments(settings):
    """Code that gives values to constants, which are named in full."""
    return "".join(
        f"import {name.rpartition('.')[0]}; {name} = {value}\n" for name, value in settings.items()
    )


def shorten_intervals(monkeypatch):
    for name, value in _INTERVALS.items():
        monkeypatch.setattr(name, value)


def plain_study(text=PACED_STUDY):
    return simstudy.load(write(Path("plain.py"), text))


@contextmanager
def running(text=PACED_STUDY, **options):
    """A slow run into "out", in a thread. Leaving the `with` hurries it, and waits for its end."""
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        shorten_intervals(patch)
        patch.setenv("PAUSE", SLOW["PAUSE"])
        run = thread.submit(plain_study(text).run, 1000, seed=1, out="out", max_time=240, **options)
        try:
            yield run
        finally:
            hurry()
            run.result()


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED

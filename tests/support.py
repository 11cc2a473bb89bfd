"""Small studies, and ways to run them in real processes."""

import os
import pkgutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress

import psutil
import xarray as xr

import simstudy

COMMAND = [sys.executable, "-m", "simstudy"]

# Each call of `draw` adds a line to calls.log. The pause is not part of the code, so runs that
# are slow enough to interrupt can be compared with quick ones.
LOGGED_STUDY = """
import os
import time

import simstudy

study = simstudy.Study("logged", grid={"n": [3, 5]})

@study.step
def draw(rng, n):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    with open("calls.log", "a") as log:
        log.write(f"{os.getpid()} {time.time()}\\n")
    return rng.normal(size=n)

@study.method
def average(draw):
    return {"estimate": draw.mean()}
"""


def mean_study(grid=None, **options):
    study = simstudy.Study("means", {"n": [3, 5]} if grid is None else grid, **options)

    @study.step
    def draw(rng, n, shift=0.0):
        return rng.normal(shift, size=n)

    @study.method
    def average(draw):
        return {"estimate": draw.mean()}

    return study


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
    return path


def signal_before(monkeypatch, name, number=signal.SIGTERM):
    """Have a signal come whenever the function with this dotted name is called."""
    function = pkgutil.resolve_name(name)

    def signalling(*arguments, **options):
        signal.raise_signal(number)
        return function(*arguments, **options)

    monkeypatch.setattr(name, signalling)


def n_computed(said):
    """The count in a run's closing message."""
    return int(said.split(" new results")[0].split()[-1].replace(",", ""))


def cli(*arguments, status=0, **options):
    """Run the command in the current folder, and return all that it printed."""
    with started(*arguments, **options) as process:
        said = process.communicate(timeout=240)[0]
    assert process.returncode == status, said
    return said


@contextmanager
def started(*arguments, prefix=(), **environment):
    """The command running in the background; it and its children are ended afterwards."""
    process = psutil.Popen(
        [*prefix, *COMMAND, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        stdin=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        preexec_fn=None
        if os.name == "nt"
        else lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.stdout.close()
        process.wait()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def calls():
    """The process and time of each call in calls.log."""
    with suppress(FileNotFoundError), open("calls.log") as log:  # noqa: PTH123
        return [line.split() for line in log if line.endswith("\n")]
    return []


def assert_same(first, second):
    """Two runs, or their folders, hold the same replications to the bit."""
    first, second = (
        each if isinstance(each, simstudy.Results) else simstudy.open(each)
        for each in (first, second)
    )
    assert first.finished
    assert second.finished
    assert first.replications.data_vars
    xr.testing.assert_identical(first.replications.load(), second.replications.load())

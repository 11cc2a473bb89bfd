"""What wine.sh checks on a Windows Python. `prepare` first computes the answers on Linux."""

import os
import re
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import xarray as xr

import simstudy

COMMAND = [sys.executable, "-m", "simstudy"]
RUN = "run slow.py --seed 1 --replications"
DATA_COMMANDS = {
    "fit screener.csv --id id --group sex --model grm": "items.csv",
    "consistency screener.csv --id id --group sex --cut 14": "marginal.csv",
    "subscores programme.csv --subscales programme_map.csv": "flags.csv",
}
STUDY = """
import os, subprocess, sys, time
import simstudy

study = simstudy.Study("slow", grid={"n": [3, 5]})

@study.method
def average(rng, n):
    if os.getenv("SLOWLY"):
        time.sleep(0.5)
        open(f"worker.{os.getpid()}", "w").close()
        if os.path.exists("hang"):
            program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            open(f"program.{program.pid}", "w").close()
            sum(range(10**13))
    return {"estimate": rng.integers(1000, size=n).mean()}

study.measure("mean", simstudy.measures.mean())
"""


def run(arguments: str, status: int = 0) -> str:
    done = subprocess.run([*COMMAND, *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status, (arguments, done.stdout, done.stderr)
    return done.stdout + done.stderr


def assert_same(first: str, second: str) -> None:
    xr.testing.assert_equal(simstudy.open(first).replications, simstudy.open(second).replications)


def wait_for(condition, process: subprocess.Popen) -> None:
    """With no deadline, since a Python can take a minute to start under Wine on a busy machine."""
    while not condition():
        assert process.poll() is None, "the run ended too soon"
        time.sleep(0.2)


def prepare() -> None:
    Path("slow.py").write_text(STUDY)
    run("example")
    jobs = [f"{RUN} 200 --out whole --workers 0", f"{RUN} 50 --out begun --workers 0"]
    jobs += [f"{command} --out linux/{command.split()[0]}" for command in DATA_COMMANDS]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, jobs))


def readme() -> None:
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    code, table = (re.findall(f"```{kind}\n(.*?)```", text, re.S)[0] for kind in ("python", "text"))
    Path("readme.py").write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, "readme.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == table.replace("─", "-").split(), done.stdout


def kill_and_resume() -> None:
    def family() -> list[int]:
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if "SLOWLY" in psutil.Process(pid).environ():
                    found.append(pid)
        return found

    def pids(kind: str) -> set[int]:
        return {int(path.suffix[1:]) for path in Path().glob(f"{kind}.*")}

    arguments = f"{RUN} 200 --out killed --workers 2"
    with subprocess.Popen([*COMMAND, *arguments.split()], env=os.environ | {"SLOWLY": "1"}) as slow:
        try:
            wait_for(lambda: list(Path("killed/store/segments").glob("[!.]*.parquet")), slow)
            wait_for(lambda: len(pids("worker")) > 1, slow)
            Path("hang").touch()
            wait_for(lambda: pids("program"), slow)
            programs, seen = pids("program"), set(family())
            assert seen >= {slow.pid, *programs}, "the run's processes cannot be seen"
            assert seen & pids("worker")
        finally:
            slow.kill()
    deadline = time.monotonic() + 300  # The method's program would end by itself only after 600.
    while left := family():
        assert time.monotonic() < deadline, f"these outlived the run: {left}"
        time.sleep(1)
    assert not simstudy.open("killed").finished
    assert "400 new results" not in run(arguments)
    assert_same("killed", "whole")


def resume_from_linux_with_a_file_open() -> None:
    arguments, summary = f"{RUN} 200 --out begun", Path("begun/summary.csv")
    with summary.open():
        assert "summary.csv. Close it" in run(arguments, status=3)
    assert "\n0 new results" in run(arguments)
    assert summary.read_bytes() == Path("whole/summary.csv").read_bytes()
    assert_same("begun", "whole")
    assert not simstudy.clean("begun", dry_run=True).files, "the rows from Linux were replaced"
    assert "?" not in run("table begun")


def data_commands() -> None:
    for command, file in DATA_COMMANDS.items():
        name = command.split()[0]
        assert "?" not in run(f"{command} --out windows/{name}")
        ours, theirs = (pd.read_csv(Path(system, name, file)) for system in ("windows", "linux"))
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4, atol=1e-6)


def passes(name: str) -> bool:
    began = time.monotonic()
    try:
        globals()[name]()
    except Exception:
        print(f"FAILED: {name}\n{traceback.format_exc()}", flush=True)
        return False
    print(f"Passed: {name}, in {time.monotonic() - began:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    checks = [data_commands, kill_and_resume, resume_from_linux_with_a_file_open, readme]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(
            not all(list(pool.map(passes, sys.argv[1:] or [each.__name__ for each in checks])))
        )

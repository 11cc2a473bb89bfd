"""Put the commands of fake_commands.py on the path, and play the batch system's administrator."""

import json
import os
import shlex
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import calls

COMMANDS = {
    "slurm": ("sbatch", "squeue", "scancel"),
    "pbs": ("qsub", "qstat", "qdel"),
    "torque": ("qsub", "qstat", "qdel"),
    "sge": ("qsub", "qstat", "qdel"),
    "lsf": ("bsub", "bjobs", "bkill"),
    "htcondor": ("condor_submit", "condor_q", "condor_rm"),
}


class FakeSystem:
    def __init__(self, folder, kind):
        self.folder, self.kind = folder, kind
        self.submit, self.list, self.cancel = COMMANDS[kind]
        self._settings = {"kind": kind, "state": "waiting", "reason": "", "limit": None}
        folder.mkdir()
        self.set(failing=[])
        program = [sys.executable, "-IS", Path(__file__).with_name("fake_commands.py"), folder]
        for name in COMMANDS[kind]:
            command = shlex.join(map(str, [*program, name]))
            (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / name).chmod(0o755)

    def profile(self, jobs, *lines):
        kind = "pbs" if self.kind == "torque" else self.kind
        lines = [f'kind = "{kind}"', f"jobs = {jobs}", "cores = 1", 'memory = "1GB"', *lines]
        lines += ['scheduler_options = { host = "127.0.0.1" }']
        lines += ['worker_extra_args = ["--host 127.0.0.1", "--no-nanny"]']
        if kind == "htcondor":
            lines += ['disk = "1GB"']
        path = self.folder / "profile.toml"
        path.write_text("\n".join(lines))
        return path

    def set(self, **settings):
        """The `state` and `reason` of new jobs, a `limit` on them, and the `failing` commands."""
        self._settings |= settings
        self._save("system", self._settings)

    def change(self, number, **facts):
        """Set a job's `state`, `reason` or `word`. Its processes stop, go on or die to match."""
        job = self._jobs()[number] | facts
        signals = {"suspended": signal.SIGSTOP, "running": signal.SIGCONT}
        if job["pid"] and not (self.folder / f"{number}.exited").exists():
            with suppress(ProcessLookupError):
                os.killpg(job["pid"], signals.get(job["state"], signal.SIGKILL))
        self._save(number, job)

    def queued(self):
        return [number for number, job in self._jobs().items() if job["state"] != "ended"]

    def is_computing(self, number):
        """Whether a process of that job has made a call of the logged study."""
        if (job := self._jobs().get(number)) is None:
            return False
        processes = psutil.Process(job["pid"]).children(recursive=True)
        return bool({each.pid for each in processes} & {int(pid) for pid, _ in calls()})

    def n_calls(self, command):
        log = self.folder / "commands.log"
        return log.read_text().split().count(command) if log.exists() else 0

    def _jobs(self):
        paths = sorted(self.folder.glob("[0-9]*.json"))
        return {path.stem: json.loads(path.read_text()) for path in paths}

    def _save(self, name, facts):
        (self.folder / "next").write_text(json.dumps(facts))
        (self.folder / "next").replace(self.folder / f"{name}.json")


@contextmanager
def fake_system(folder, kind):
    system = FakeSystem(folder / "system", kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(system.folder), prepend=os.pathsep)
        try:
            yield system
        finally:
            for number in system.queued():
                system.change(number, state="ended")

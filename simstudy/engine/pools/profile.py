"""A cluster profile: which batch system, how many jobs, and dask-jobqueue's own options."""

import inspect
import shlex
import sys
import tomllib
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from simstudy.engine.pools.clusters import LOOPBACK
from simstudy.engine.pools.processes import worker_environment
from simstudy.errors import InputError, suggest

# For each kind, dask-jobqueue's class, and a command that lists the user's unfinished jobs.
KINDS = {
    "slurm": ("SLURMJob", "squeue --me --noheader --format=%i"),
    "pbs": ("PBSJob", "qstat"),
    "sge": ("SGEJob", "qstat"),
    "lsf": ("LSFJob", "bjobs -w"),
    "htcondor": ("HTCondorJob", "condor_q -nobatch"),
}
KEY_FILES = {"ca-file": "ca.pem", "cert": "cert.pem", "key": "key.pem"}
_OURS = {"self", "scheduler", "name", "security", "protocol", "base_class_kwargs", "nanny"}
_MOST_JOBS = 10_000


@dataclass(frozen=True)
class Profile:
    """
    Attributes
    ----------
    keys_folder
        Where the private folder with the run's credentials is made. Workers must see it.
    """

    path: Path
    kind: str
    jobs: int
    scheduler_options: dict[str, Any]
    keys_folder: Path
    options: dict[str, Any]

    @classmethod
    def read(cls, path: Path, out: Path) -> "Profile":
        try:
            options = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"{path} cannot be read as a cluster profile: {error}") from error
        kind, jobs = str(options.pop("kind", "")).lower(), options.pop("jobs", 1)
        if kind not in KINDS:
            raise InputError(f'{path}: kind = "{kind}" is no batch system. {suggest(kind, KINDS)}')
        if type(jobs) is not int or not 1 <= jobs <= _MOST_JOBS:
            raise InputError(f"{path}: jobs must be a whole number from 1 to {_MOST_JOBS:,}.")
        known = {"scheduler_options", "shared_temp_directory"}
        for each in _job_class(kind).__mro__[:2]:
            known |= inspect.signature(each.__init__).parameters.keys() - _OURS
        for name in options:
            if name not in known:
                raise InputError(f'{path}: unknown key "{name}". {suggest(name, sorted(known))}')
        for name in ("cores", "memory"):
            if name not in options:
                raise InputError(f'{path}: say what each job gets: cores = 8, memory = "16GB".')
        logs = Path(options.get("log_directory", out / "logs")).expanduser().absolute()
        keys = Path(options.pop("shared_temp_directory", out)).expanduser().absolute()
        options |= {"log_directory": str(logs)}
        for name, value in (options | {"shared_temp_directory": str(keys)}).items():
            if isinstance(value, str) and not value.isprintable():
                raise InputError(f"{path}: {name} has a line break or a control character.")
        if any(each in str(logs) for each in '"%\\'):
            raise InputError(
                f'A job script cannot name {logs}, which has one of " % \\ in it. '
                f"Set log_directory in {path}."
            )
        return cls(path, kind, jobs, options.pop("scheduler_options", {}), keys, options)

    @property
    def logs(self) -> Path:
        return Path(self.options["log_directory"])

    def job(self, address: str, name: str, keys: Path) -> Any:
        """A dask-jobqueue job that starts one single-threaded worker for each core."""
        options = {"processes": self.options["cores"], "job_name": "simstudy"} | self.options
        for option in ("local_directory", "interface"):
            if option in options:  # Variables such as $TMPDIR are meant for the node to expand.
                options[option] = _double_quoted(options[option])
        options["python"] = options.get("python") or shlex.quote(sys.executable)
        environment = worker_environment()
        options["job_script_prologue"] = [
            *_as_list(options.get("job_script_prologue", [])),
            "export " + " ".join(f"{k}={shlex.quote(v)}" for k, v in environment.items()),
        ]
        options["worker_extra_args"] = [
            *_as_list(options.get("worker_extra_args", [])),
            *(f"--tls-{flag} {shlex.quote(str(keys / file))}" for flag, file in KEY_FILES.items()),
            f"--no-dashboard --dashboard-address {LOOPBACK}",
            "--memory-limit 0",  # The batch system enforces memory; Dask would only pause.
        ]
        # The class makes its log folder at once, which a dry run must not leave behind.
        options["log_directory"] = "."
        try:
            job = _job_class(self.kind)(address, name=name, protocol="tls://", **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.path}: {error}") from error
        if self.kind == "htcondor":
            job.job_header_dict["LogDirectory"] = str(self.logs)
        else:
            folder = (
                str(self.logs)
                if shlex.quote(str(self.logs)) == str(self.logs)
                else f'"{self.logs}"'
            )
            for flag in ("-e", "-o"):
                job.job_header = job.job_header.replace(f" {flag} ./", f" {flag} {folder}/")
        return job

    def example_script(self) -> str:
        keys = self.keys_folder / ".keys-PRIVATE"
        return str(self.job("tls://SCHEDULER:PORT", "simstudy-1", keys).job_script())


def _job_class(kind: str) -> Any:
    return getattr(import_module(f"dask_jobqueue.{kind}"), KINDS[kind][0])


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _double_quoted(text: Any) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("`", "\\`")
    return text if shlex.quote(escaped) == text else '"' + escaped.replace("$(", "\\$(") + '"'

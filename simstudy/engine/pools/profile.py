"""A cluster profile: which batch system, how many jobs, and dask-jobqueue's own options.

dask-jobqueue writes the job scripts. All use of it is in this file.
"""

import inspect
import re
import shlex
import signal
import sys
from dataclasses import dataclass, fields
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_bytes

from simstudy.design.keys import check_keys, is_list, is_number, is_table, is_text, is_whole, key
from simstudy.design.toml_file import read_toml
from simstudy.engine.pools.clusters import LOOPBACK
from simstudy.engine.pools.open_files import PER_LOCAL_WORKER, files_needed
from simstudy.engine.pools.processes import worker_environment
from simstudy.engine.pools.queues import KINDS, Queue
from simstudy.errors import InputError, suggest

KEY_FILES = {"ca-file": "ca.pem", "cert": "cert.pem", "key": "key.pem"}
_OURS = {"self", "scheduler", "name", "security", "protocol", "base_class_kwargs", "nanny"}
_RENAMED = {
    "env_extra": "job_script_prologue",
    "extra": "worker_extra_args",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
_MOST_JOBS = 10_000
_LEAST_BYTES = 10_000_000
_USUAL_OPEN_FILES = 1024


def _is_lines(value: Any) -> bool:
    return is_text(value) or is_list(value, is_text)


def _is_memory(value: Any) -> bool:
    """A bare number counts bytes, so that a small one has lost its unit."""
    try:
        return (is_text(value) or is_number(value)) and parse_bytes(value) >= _LEAST_BYTES
    except (ValueError, OverflowError):
        return False


@dataclass
class _Checked:
    """The keys that simstudy itself reads. dask-jobqueue judges the others."""

    cores: int = key("the cores of each job, as in cores = 8", lambda v: is_whole(v, 1))
    memory: str = key('the memory of each job with its unit, as in memory = "16GB"', _is_memory)
    jobs: int = key(
        f"a whole number from 1 to {_MOST_JOBS:,}", lambda v: is_whole(v, 1) and v <= _MOST_JOBS, 1
    )
    processes: int = key("a whole number from 1", lambda v: is_whole(v, 1), None)
    scheduler_options: object = key('a table, such as { host = "login1" }', is_table, None)
    log_directory: str = key("a folder's path", is_text, None)
    shared_temp_directory: str = key("a folder's path", is_text, None)
    job_script_prologue: object = key("a list of lines", _is_lines, None)
    worker_extra_args: object = key("a list of arguments", _is_lines, None)
    job_directives_skip: object = key("a list of texts", _is_lines, None)
    job_extra_directives: object = key(
        "a list of directives, or a table for HTCondor", lambda v: _is_lines(v) or is_table(v), None
    )


@dataclass(frozen=True)
class Profile:
    """A profile, with the defaults from the user's jobqueue.yaml.

    Attributes
    ----------
    keys_folder
        Where the private folder with the run's credentials is made. Workers must see it.
    options
        For dask-jobqueue's class of job.
    """

    path: Path
    kind: str
    jobs: int
    scheduler_options: dict[str, Any]
    keys_folder: Path
    logs: Path
    options: dict[str, Any]

    @classmethod
    def read(cls, path: Path, out: Path) -> "Profile":
        try:
            given = read_toml(path)
            kind = str(given.pop("kind", "")).lower()
            options = _checked_options(kind, given)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        logs = Path(options.pop("log_directory", out / "logs")).expanduser().absolute()
        keys = Path(options.pop("shared_temp_directory", out)).expanduser().absolute()
        folders = {"log_directory": str(logs), "shared_temp_directory": str(keys)}
        for name, value in (options | folders).items():
            if isinstance(value, str) and not value.isprintable():
                raise InputError(f"{path}: {name} has a line break or a control character.")
        if any(each in str(logs) for each in '"%\\'):
            raise InputError(
                f'A job script cannot name {logs}, which has one of " % \\ in it. '
                f"Set log_directory in {path}."
            )
        jobs, scheduler_options = options.pop("jobs", 1), options.pop("scheduler_options", {})
        return cls(path, kind, jobs, scheduler_options, keys, logs, options)

    @property
    def n_workers(self) -> int:
        return int(self.jobs * self.options["processes"])

    def queue(self) -> Queue:
        job = self._job("", Path(), "")
        commands = shlex.split(job.submit_command), shlex.split(job.cancel_command)
        return KINDS[self.kind](*commands, script_on_stdin=self.options.get("use_stdin", False))

    def script(self, address: str, keys: Path, name: str) -> str:
        """The script of a job that starts one single-threaded worker for each core."""
        script, folder = self._job(address, keys, name).job_script(), str(self.logs)
        if self.kind != "htcondor" and shlex.quote(folder) != folder:
            folder = f'"{folder}"'
        places = r"(?m)^(#\S+ -[eo] |LogDirectory = )\.(?=/|$)"
        return re.sub(places, lambda match: match[1] + folder, script)

    def example_script(self) -> str:
        return self.script("tls://SCHEDULER:PORT", self.keys_folder / ".keys-PRIVATE", "simstudy-1")

    def _job(self, address: str, keys: Path, name: str) -> Any:
        options = {"job_name": "simstudy", "python": shlex.quote(sys.executable)} | self.options
        for option in ("local_directory", "interface"):
            if option in options:  # Variables such as $TMPDIR are meant for the node to expand.
                options[option] = _double_quoted(options[option])
        options["job_script_prologue"] = [*options.get("job_script_prologue", []), *self._set_up()]
        options["worker_extra_args"] = [
            *options.get("worker_extra_args", []),
            *(f"--tls-{flag} {shlex.quote(str(keys / file))}" for flag, file in KEY_FILES.items()),
            f"--no-dashboard --dashboard-address {LOOPBACK}",
            "--memory-limit 0",  # The batch system enforces memory; Dask would only pause.
        ]
        directives = options.get("job_extra_directives", [])
        # SGE ignores a script's first line, and many queues would run it in csh.
        if self.kind == "sge" and not any("-S" in each.split() for each in directives):
            options["job_extra_directives"] = ["-S /bin/bash", *directives]
        # The class makes its log folder at once, which a dry run must not leave behind.
        options["log_directory"] = "."
        try:
            return _job_class(self.kind)(address, name=name, protocol="tls://", **options)
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"{self.path}: {error}") from error

    def _set_up(self) -> list[str]:
        variables = (f"{name}={shlex.quote(value)}" for name, value in worker_environment().items())
        lines = [f"export {' '.join(variables)}"]
        needed = files_needed(self.options["processes"], PER_LOCAL_WORKER)
        if needed > _USUAL_OPEN_FILES:  # Backquotes, since HTCondor takes $(...) for its own.
            lines.append(f"[ `ulimit -n` -ge {needed} ] || ulimit -S -n {needed}")
        return lines


def _checked_options(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    if not kind:
        raise InputError(f'Name the batch system, as in kind = "slurm". Known: {", ".join(KINDS)}.')
    if kind not in KINDS:
        raise InputError(f'kind = "{kind}" is no batch system. {suggest(kind, KINDS)}')
    checked = {each.name for each in fields(_Checked)}
    known = checked.copy()
    for each in _job_class(kind).__mro__[:2]:
        known |= inspect.signature(each.__init__).parameters.keys() - _OURS
    for name in given:
        if name not in known:
            raise InputError(f'unknown key "{name}". {suggest(name, sorted(known))}')
    options: dict[str, Any] = {}
    for source in (_defaults(given.get("config_name", kind)), given):
        options |= {_RENAMED.get(name, name): source[name] for name in source if name in known}
    check_keys(_Checked, {name: options[name] for name in options if name in checked}, "key")
    for name in _RENAMED.values():  # These are the lists, and one line may stand for a list.
        if is_text(options.get(name)):
            options[name] = [options[name]]
    directives = options.get("job_extra_directives")
    if directives and is_table(directives) != (kind == "htcondor"):
        raise InputError('"job_extra_directives" must be a table for HTCondor, and else a list.')
    if not options.get("python"):
        options.pop("python", None)
    options["processes"] = given.get("processes", options["cores"])
    if options["processes"] > options["cores"]:
        raise InputError('"processes" is more than "cores". Leave it out for one on each core.')
    return options


def _defaults(config_name: str) -> dict[str, Any]:
    """A job would read these itself, but only for options that we do not add to."""
    # Dask forgets them if dask-jobqueue was imported inside a `with dask.config.set(...)`.
    import_module("dask_jobqueue.config").reconfigure()
    if not (section := dask.config.get(f"jobqueue.{config_name}", None)):
        raise InputError(f'jobqueue.yaml has no section "{config_name}".')
    return {name.replace("-", "_"): value for name, value in section.items() if value}


def _job_class(kind: str) -> Any:
    # As it is imported, dask-jobqueue sets a handler that makes Ctrl-C exit with status 0.
    set_handler, vars(signal)["signal"] = signal.signal, lambda *_: None
    try:
        module = import_module(f"dask_jobqueue.{kind}")
    finally:
        vars(signal)["signal"] = set_handler
    return getattr(module, KINDS[kind].job_class)


def _double_quoted(text: Any) -> str:
    escaped = str(text).replace("\\", "\\\\").replace('"', '\\"').replace("`", "\\`")
    return text if shlex.quote(escaped) == text else '"' + escaped.replace("$(", "\\$(") + '"'

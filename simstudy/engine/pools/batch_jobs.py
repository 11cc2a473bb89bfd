"""Keep a profile's worker jobs alive in a batch system, and cancel them at the end."""

import asyncio
import logging
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Scheduler, Security, SpecCluster

from simstudy.engine.pools.clusters import SCHEDULER_OPTIONS, SETTINGS, quiet
from simstudy.engine.pools.profile import KEY_FILES, KINDS, Profile
from simstudy.errors import InputError, UnfinishedError

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 2.0, 60.0
_LOG_LINES = 30


@contextmanager
def batch_cluster(
    profile: Profile, say: Callable[[str], None]
) -> Iterator[tuple[Client, Callable[[], None]]]:
    """A client, and a function to call regularly that replaces the jobs that have ended."""
    security = Security.temporary()
    where = profile.scheduler_options
    if "host" not in where:
        where = {"interface": profile.options.get("interface")} | where
    options = where | SCHEDULER_OPTIONS | {"security": security, "protocol": "tls://"}
    for folder in (profile.keys_folder, profile.logs):
        folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=".keys-", dir=profile.keys_folder) as keys,
        dask.config.set(SETTINGS),
        quiet(),
        _scheduler(profile, options, security) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        secrets = security.get_tls_config_for_role("worker")
        for flag, name in KEY_FILES.items():
            (path := Path(keys) / name).touch(mode=0o600)
            path.write_text(secrets[flag.replace("-", "_")], encoding="ascii")
        jobs = _Jobs(profile, cluster, Path(keys), say)
        try:
            jobs.top_up()
            say(f"Submitted {profile.jobs} job(s) to {profile.kind}; logs are in {profile.logs}.")
            yield client, jobs.tend
        finally:
            cluster.sync(jobs.cancel_all)


def _scheduler(profile: Profile, options: dict[str, Any], security: Security) -> SpecCluster:
    try:
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise InputError(
            f"{profile.path}: {error}. Check `interface` and `scheduler_options`."
        ) from error


class _Jobs:
    """Dask's own adaptive scaling never notices a job that ends before its workers connect."""

    def __init__(
        self, profile: Profile, cluster: SpecCluster, keys: Path, say: Callable[[str], None]
    ) -> None:
        self._profile, self._cluster, self._keys, self._say = profile, cluster, keys, say
        self._jobs: dict[str, Any] = {}
        self._submitted = 0
        self._have_worked: set[str] = set()
        self._n_failed_starts = 0
        self._absent: set[str] = set()
        self._interval, self._polled = _FIRST_POLL_SECONDS, time.monotonic()

    def top_up(self) -> None:
        while len(self._jobs) < self._profile.jobs:
            self._submitted += 1
            name = f"simstudy-{self._submitted}"
            self._jobs[name] = job = self._profile.job(
                self._cluster.scheduler_address, name, self._keys
            )
            try:
                self._cluster.sync(_submit, job)
            except (RuntimeError, OSError, ValueError) as error:
                del self._jobs[name]
                message = f"{self._profile.kind} did not take the job: {str(error).strip()}"
                if not self._jobs and not self._have_worked:
                    raise InputError(f"{self._profile.path}: {message}") from error
                self._say(f"{message}\nGoing on with {len(self._jobs)} job(s), and trying again.")
                return

    def tend(self) -> None:
        scheduler: Any = self._cluster.scheduler
        names = [str(worker.name) for worker in list(scheduler.workers.values())]
        working = {"-".join(name.split("-")[:2]) for name in names}
        self._have_worked |= working
        absent = self._jobs.keys() - working
        if absent != self._absent:
            self._absent, self._interval = absent, _FIRST_POLL_SECONDS
        complete = not absent and len(self._jobs) == self._profile.jobs
        if complete or time.monotonic() - self._polled < self._interval:
            return
        self._polled = time.monotonic()
        self._interval = min(1.5 * self._interval, _LAST_POLL_SECONDS)
        if (listed := self._listed()) is not None:
            for name in sorted(absent):
                if self._jobs[name].job_id not in listed:
                    self._follow_up_on_ended(name)
        self.top_up()

    async def cancel_all(self) -> None:
        await asyncio.gather(*map(_cancel, self._jobs.values()), return_exceptions=True)

    def _listed(self) -> set[str] | None:
        """Every number in the queue's listing; None if the batch system does not answer."""
        try:
            command = KINDS[self._profile.kind][1].split()
            listing = subprocess.run(
                command, capture_output=True, text=True, timeout=30, check=True
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return {*re.findall(r"\d+", listing.stdout), *re.findall(r"\d+\.\d+", listing.stdout)}

    def _follow_up_on_ended(self, name: str) -> None:
        job = self._jobs.pop(name)
        self._cluster.sync(_cancel, job)
        if name in self._have_worked:
            self._n_failed_starts = 0
            self._say(f"Job {job.job_id} has ended; submitting another.")
            return
        self._n_failed_starts += 1
        report = f"Job {job.job_id} ended before its workers connected. {self._log(job)}"
        if self._n_failed_starts >= self._profile.jobs * (3 if self._have_worked else 1):
            raise UnfinishedError(report)
        if self._n_failed_starts == 1:
            self._say(report)

    def _log(self, job: Any) -> str:
        mentions = re.compile(rf"(?<!\d){re.escape(job.job_id)}(?!\d)")
        paths = sorted(path for path in self._profile.logs.iterdir() if mentions.search(path.name))
        text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in paths)
        if not text.strip():
            return f"It left no log in {self._profile.logs}. Can the nodes write there?"
        lines = "\n".join(text.splitlines()[-_LOG_LINES:])
        return f"The end of its log, in {self._profile.logs}:\n{lines}"


async def _submit(job: Any) -> None:
    await job


async def _cancel(job: Any) -> None:
    async with job.lock:  # A submission that is under way finishes first, and so has an id.
        await job.close()

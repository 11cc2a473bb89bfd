"""Keep a profile's worker jobs alive in a batch system, and cancel them at the end.

Dask's own adaptive scaling never notices a job that is held, or ends before its workers connect.
"""

import re
import shlex
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from simstudy.engine.pools.profile import Profile
from simstudy.engine.pools.queues import QueueError, State, Status, job_number
from simstudy.errors import InputError, UnfinishedError

FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 2.0, 60.0
# How long a job may be held, suspended or silent; and how long it may take to start its workers.
PATIENCE_SECONDS, STARTING_SECONDS = 60.0, 900.0
CANCEL_PAUSES = (1.0, 2.0, 4.0, 8.0)
# A longer gap between two calls of `tend` means that this process was suspended.
_GAP_SECONDS = 30.0
_MOST_REFUSALS = 60  # In a row, with no job left: about an hour's.
_LOG_LINES = 30


@dataclass
class _Job:
    """A submitted job.

    Attributes
    ----------
    status, since
        What the batch system last said while none of its workers answered, and since when.
    is_excused
        Whether it or the scheduler has been suspended, so that a failure to start proves nothing.
    """

    id: str
    status: Status | None = None
    since: float = field(default_factory=time.monotonic)
    has_worked: bool = False
    is_excused: bool = False


class Jobs:
    """The jobs of one run. A thread of its own talks to the batch system, which may be slow.

    Parameters
    ----------
    script
        Gives the script of the job with a given name.
    """

    def __init__(
        self, profile: Profile, script: Callable[[str], str], say: Callable[[str], None]
    ) -> None:
        self._profile, self._script, self._say = profile, script, say
        self._queue = profile.queue()
        self._jobs: dict[str, _Job] = {}  # By the name that their workers' names begin with.
        self._uncancelled: list[str] = []
        self._n_named = self._n_failed_starts = self._n_refusals = 0
        self._any_has_worked = False
        self._said: set[str] = set()
        self._absent: set[str] = set()
        self._interval = FIRST_POLL_SECONDS
        self._polled, self._tended = time.monotonic(), time.time()
        self._closing = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._round: Future[None] = self._thread.submit(self._begin)

    def tend(self, workers: list[str]) -> None:
        """Given the names of the workers that answer, replace the jobs that are of no more use."""
        working = {"-".join(name.split("-")[:2]) for name in workers}
        was_suspended = time.time() - self._tended > _GAP_SECONDS  # This clock runs on in sleep.
        self._tended = time.time()
        for name, job in self._jobs.copy().items():
            if name in working:
                job.has_worked = self._any_has_worked = True
                job.status, job.since = None, time.monotonic()
            elif was_suspended:
                job.is_excused, job.since = True, time.monotonic()
        if not self._round.done():
            return
        self._round.result()
        absent = self._jobs.keys() - working
        is_failing = self._n_failed_starts > self._profile.jobs
        if absent != self._absent and not is_failing:
            self._interval = FIRST_POLL_SECONDS
        if self._absent & working:
            self._n_failed_starts = 0
        self._absent = absent
        is_complete = not absent and len(self._jobs) == self._profile.jobs
        if not is_complete and time.monotonic() - self._polled >= self._interval:
            self._polled = time.monotonic()
            self._interval = min(1.5 * self._interval, LAST_POLL_SECONDS)
            self._round = self._thread.submit(self._review, sorted(absent), bool(working))

    def close(self) -> None:
        """Cancel every job, or say which are left."""
        self._closing.set()
        self._thread.shutdown()  # A submission that is under way finishes, and so has an id.
        self._uncancelled += [job.id for job in self._jobs.values()]
        self._jobs.clear()
        error = self._cancel()
        for pause in CANCEL_PAUSES:
            if error is not None:
                time.sleep(pause)
                error = self._cancel()
        if error is not None:
            command = shlex.join([*self._queue.cancel_command, *self._uncancelled])
            self._say(
                f"{len(self._uncancelled)} job(s) could not be cancelled. {error}\n"
                f"Cancel them with: {command}"
            )

    def _begin(self) -> None:
        self._top_up()
        if self._jobs:
            profile = self._profile
            self._say(
                f"Submitted {len(self._jobs)} job(s) to {profile.kind}; logs are in {profile.logs}."
            )

    def _top_up(self) -> None:
        while len(self._jobs) < self._profile.jobs and not self._closing.is_set():
            self._n_named += 1
            name = f"simstudy-{self._n_named}"
            try:
                self._jobs[name] = _Job(self._queue.submit(self._script(name)))
            except QueueError as error:
                self._note_refusal(f"{self._profile.kind} did not take a job. {error}")
                return
            self._n_refusals = 0

    def _note_refusal(self, message: str) -> None:
        if self._n_named == 1:
            raise InputError(f"{self._profile.path}: {message}")
        self._n_refusals = 0 if self._jobs else self._n_refusals + 1
        if self._n_refusals > _MOST_REFUSALS:
            raise UnfinishedError(message)
        self._say_once(
            message, f"{message}\nGoing on with {len(self._jobs)} job(s), and trying again."
        )

    def _review(self, absent: list[str], any_is_working: bool) -> None:
        """Ask after the jobs that have no answering worker."""
        try:
            statuses = self._queue.statuses([self._jobs[name].id for name in absent])
        except QueueError as error:
            self._say_once(str(error), f"{error}\nNo job is replaced until the queue can be read.")
            return
        failure = None
        for name in absent:
            job = self._jobs[name]
            if (fault := self._fault(job, statuses.get(job.id))) is None:
                continue
            del self._jobs[name]
            self._uncancelled.append(job.id)  # Also one that has ended, in case the list is wrong.
            if job.has_worked or job.is_excused:
                self._say(f"Job {job.id} {fault}; submitting another.")
            else:
                self._n_failed_starts += 1
                failure = f"Job {job.id} {fault}.{self._log(job)}"
        if self._uncancelled:
            self._cancel()  # What is left is tried again, and reported at the end.
        if failure is not None:
            self._note_failed_start(failure, any_is_working)
        self._top_up()

    def _note_failed_start(self, message: str, any_is_working: bool) -> None:
        most = self._profile.jobs * (3 if self._any_has_worked else 1)
        if self._n_failed_starts >= most and not any_is_working:
            raise UnfinishedError(
                f"{message}\nNo job starts, so the run has stopped. Check {self._profile.path}, "
                "and run the same command again: finished work is stored."
            )
        self._say_once(message.partition("\n")[0], message)

    def _fault(self, job: _Job, status: Status | None) -> str | None:
        """Why a job with no answering worker should be given up, if it should."""
        if status is None or status.state is State.ENDED:
            # Some sites serve the list from a cache, which lacks the newest jobs.
            is_known = status or job.status or job.has_worked or self._log_files(job)
            if not is_known and time.monotonic() - job.since < PATIENCE_SECONDS:
                return None
            return "has ended" if job.has_worked else "ended before its workers connected"
        if job.status is None or job.status.state is not status.state:
            job.since = time.monotonic()
        job.status = status
        job.is_excused |= status.state is State.SUSPENDED
        state, seconds = status.state, time.monotonic() - job.since
        described = f"is {state.value} ({status.reason})" if status.reason else f"is {state.value}"
        if state is State.WAITING:
            job.has_worked = False  # It may have been put back in the queue.
            if status.reason and seconds > PATIENCE_SECONDS:
                self._say_once(described, f"Job {job.id} {described}.")
            return None
        if state is State.RUNNING and not job.has_worked:
            is_late = seconds > STARTING_SECONDS
            return "is running, but its workers have not connected" if is_late else None
        if state is State.RUNNING:
            described = "is running, but its workers do not answer"
        if seconds > PATIENCE_SECONDS:
            return described
        if state in (State.HELD, State.SUSPENDED):
            self._say_once(described, f"Job {job.id} {described}. It is given up if that lasts.")
        return None

    def _cancel(self) -> QueueError | None:
        """Cancel the jobs that were given up. Those that may still be there stay on the list."""
        try:
            self._queue.cancel(self._uncancelled)
        except QueueError as error:
            with suppress(QueueError):
                self._uncancelled = [
                    job_id
                    for job_id, status in self._queue.statuses(self._uncancelled).items()
                    if status.state not in (State.ENDING, State.ENDED)
                ]
            return error if self._uncancelled else None
        self._uncancelled = []
        return None

    def _say_once(self, gist: str, message: str) -> None:
        """Say nothing that differs from an earlier message only in its ids, counts and times."""
        if (gist := re.sub(r"\d+", "", gist)) not in self._said:
            self._said.add(gist)
            self._say(message)

    def _log_files(self, job: _Job) -> list[Path]:
        number = job_number(job.id)
        mentions = re.compile(rf"(?<!\d){number}(?!\d)")
        paths = self._profile.logs.glob(f"*{number}*")
        # HTCondor's record of events would crowd out what the job itself said, so it comes first.
        named = (path for path in paths if mentions.search(path.name))
        return sorted(named, key=lambda path: (path.suffix != ".log", path))

    def _log(self, job: _Job) -> str:
        paths, logs = self._log_files(job), self._profile.logs
        text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in paths)
        if text.strip():
            lines = "\n".join(text.splitlines()[-_LOG_LINES:])
            return f" The end of its log, in {logs}:\n{lines}"
        if paths or (job.status and job.status.state is State.HELD):
            return ""
        return f" It left no log in {logs}. Can the nodes write there?"

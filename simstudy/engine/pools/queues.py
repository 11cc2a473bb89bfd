"""Submit, list and cancel jobs, in each batch system's own commands and words."""

import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

_COMMAND_SECONDS = 120
_IDS_PER_COMMAND = 200
# Slurm's commands take filters from these, and would pass over our jobs.
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_")


class QueueError(Exception):
    """A command of the batch system failed. The message has its own words."""


class State(Enum):
    WAITING = "waiting"
    HELD = "held"  # It will not start unless someone steps in.
    RUNNING = "running"
    SUSPENDED = "suspended"
    ENDING = "ending"  # Its log may still be on the way.
    ENDED = "ended"


class Status(NamedTuple):
    state: State
    reason: str = ""


class _Answer(NamedTuple):
    command: str
    status: int
    out: str
    err: str

    def error(self, what: str = "") -> QueueError:
        what = what or f"failed with status {self.status}"
        return QueueError(f"`{self.command}` {what}: {(self.err + self.out).strip()[:2000]}")

    def checked(self) -> str:
        if self.status:
            raise self.error()
        return self.out


@dataclass
class Queue(ABC):
    """A batch system. Each method raises QueueError if the system refuses or does not answer.

    Parameters
    ----------
    script_on_stdin
        Whether the submit command reads the job's script, in place of being given its path.
    """

    submit_command: list[str]
    cancel_command: list[str]
    script_on_stdin: bool = False

    job_class: ClassVar[str]  # In dask-jobqueue, which writes the scripts.
    # Sites print notices with numbers in them, so an id is known by the words around it.
    _submitted: ClassVar[str]

    def submit(self, script: str) -> str:
        """Queue a job, and return its id."""
        with tempfile.TemporaryDirectory(prefix="simstudy-") as folder:
            path = Path(folder) / "simstudy.sh"
            path.write_text(script, encoding="utf-8")
            if self.script_on_stdin:
                answer = _run(self.submit_command, stdin=path)
            else:
                answer = _run([*self.submit_command, str(path)])
        if (job_id := self._id_in(answer.checked())) is None:
            raise answer.error("named no job")
        return job_id

    def statuses(self, ids: list[str]) -> dict[str, Status]:
        """Of those jobs that the system still lists. A state that is not known here is a wait."""
        found = dict(self._list(ids)) if ids else {}
        return {each: found[job_number(each)] for each in ids if job_number(each) in found}

    def cancel(self, ids: list[str]) -> None:
        """Most systems call it a failure if one of the jobs had ended already."""
        _run_on(ids, self.cancel_command).checked()

    def _id_in(self, text: str) -> str | None:
        match = re.search(self._submitted, text, re.MULTILINE)
        return match and next(filter(None, match.groups()))

    @abstractmethod
    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        """The number and status of these jobs, and perhaps of others."""


class Slurm(Queue):
    job_class = "SLURMJob"
    _submitted = r"^Submitted batch job (\d+)|^(\d+)(?:;\S+)?$"
    _cluster: tuple[str, ...] = ()
    _STATES: ClassVar = {
        "RUNNING": State.RUNNING,
        "SUSPENDED": State.SUSPENDED,
        "STOPPED": State.SUSPENDED,
        "COMPLETING": State.ENDING,
        "STAGE_OUT": State.ENDING,
        "REQUEUE_HOLD": State.HELD,
        "RESV_DEL_HOLD": State.HELD,
        "SPECIAL_EXIT": State.HELD,
    }
    _HOLDS = r"(?i)held|BadConstraints|DependencyNeverSatisfied"
    _ASKS_TOO_MUCH = r"Partition(Time|Node)Limit|PartitionConfig|Max\w+PerJob"

    def _id_in(self, text: str) -> str | None:
        # The same number means another job on the default cluster.
        if match := re.search(r"^(?:Submitted batch job \d+ on cluster |\d+;)(\S+)", text, re.M):
            self._cluster = (f"--clusters={match[1]}",)
            self.cancel_command = [self.cancel_command[0], *self._cluster]
        return super()._id_in(text)

    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        # Without --all, jobs in hidden partitions are left out.
        command = ["squeue", "--me", "--all", "--noheader", "--format=%i|%T|%P|%r", *self._cluster]
        rows = re.findall(r"(?m)^ *(\d+)\|(\w+)\|([^|]*)\|(.*)", _run(command).checked())
        for number, word, partitions, reason in rows:
            state = self._STATES.get(word, State.WAITING)
            # With several partitions, the reason speaks of just one.
            cannot_fit = "," not in partitions and re.search(self._ASKS_TOO_MUCH, reason)
            if word == "PENDING" and (cannot_fit or re.search(self._HOLDS, reason)):
                state = State.HELD
            yield number, Status(state, "" if reason == "None" else reason)


class PBS(Queue):
    """PBS Pro, OpenPBS and Torque."""

    job_class = "PBSJob"
    _submitted = r"^(\d+(?:\.\S+)?) *$"
    _STATES: ClassVar = {
        "H": State.HELD,
        "R": State.RUNNING,
        "S": State.SUSPENDED,
        "U": State.SUSPENDED,
        "E": State.ENDING,
        "C": State.ENDED,
        "F": State.ENDED,
    }

    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        answer = _run_on(ids, ["qstat", "-f"])
        found = {}
        for block in answer.out.replace("\n\t", "").split("Job Id:")[1:]:
            facts = dict(re.findall(r"(?m)^ +(\w+) = (.*)", block))
            state = self._STATES.get(facts.get("job_state", ""), State.WAITING)
            reason = facts.get("comment", "")
            if state is State.WAITING and reason.startswith("Can Never Run"):
                state = State.HELD
            elif state is State.HELD and not reason:
                reason = f"Hold_Types = {facts.get('Hold_Types', '?')}"
            found[job_number(block.strip())] = Status(state, reason)
        gone = re.findall(r"Unknown Job Id\D*(\d+)|(\d+)\S* Job has finished", answer.err)
        _check_accounted_for(ids, answer, {*found, *map("".join, gone)})
        yield from found.items()


class SGE(Queue):
    job_class = "SGEJob"
    _submitted = r"^Your job (\d+)|^(\d+)$"
    # A state is several letters, such as Eqw, hr or dRs. The first of these that it has decides.
    _LETTERS = (
        ("d", State.ENDING),
        ("E", State.HELD),
        ("sST", State.SUSPENDED),
        ("rt", State.RUNNING),
        ("h", State.HELD),
    )

    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        import pwd

        # Both options overrule a default in the user's .sge_qstat.
        answer = _run(["qstat", "-u", pwd.getpwuid(os.getuid()).pw_name, "-s", "prs", "-xml"])
        try:
            listing = ElementTree.fromstring(answer.checked())
        except ElementTree.ParseError:
            raise answer.error("gave no list of jobs") from None
        codes = {
            job.findtext("JB_job_number", ""): job.findtext("state", "")
            for job in listing.iter("job_list")
        }
        errors = self._errors([each for each in ids if "E" in codes.get(each, "")])
        for number, code in codes.items():
            states = (state for letters, state in self._LETTERS if set(letters) & set(code))
            state = next(states, State.WAITING)
            reason = errors.get(number, f"state {code}") if state is State.HELD else ""
            yield number, Status(state, reason)

    def _errors(self, ids: list[str]) -> dict[str, str]:
        found = {}
        for group in _in_groups(ids):
            for block in _run(["qstat", "-j", ",".join(group)]).out.split("job_number:")[1:]:
                if match := re.search(r"(?m)^error reason *\d*: *(.*)", block):
                    found[job_number(block.strip())] = match[1]
        return found


class LSF(Queue):
    job_class = "LSFJob"
    _submitted = r"Job <(\d+)> is submitted"
    _STATUSES: ClassVar = {
        "PSUSP": Status(State.HELD, "PSUSP, stopped by its owner or an administrator"),
        "RUN": Status(State.RUNNING),
        "USUSP": Status(State.SUSPENDED),
        "SSUSP": Status(State.SUSPENDED),
        "UNKWN": Status(State.SUSPENDED, "UNKWN, its host does not answer"),
        "ZOMBI": Status(State.ENDED),
        "DONE": Status(State.ENDED),
        "EXIT": Status(State.ENDED),
    }

    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        answer = _run_on(ids, ["bjobs", "-noheader", "-o", "jobid stat"])
        words = dict(re.findall(r"(?m)^ *(\d+) +([A-Z]+)", answer.out))
        gone = re.findall(r"Job <(\d+)> is not found", answer.err + answer.out)
        _check_accounted_for(ids, answer, {*words, *gone})
        for number, word in words.items():
            yield number, self._STATUSES.get(word, Status(State.WAITING))


class HTCondor(Queue):
    job_class = "HTCondorJob"
    _submitted = r"submitted to cluster (\d+)"
    _STATES: ClassVar = {
        "2": State.RUNNING,
        "3": State.ENDED,
        "4": State.ENDED,
        "5": State.HELD,
        "6": State.ENDING,
        "7": State.SUSPENDED,
    }

    def _list(self, ids: list[str]) -> Iterator[tuple[str, Status]]:
        # The options of condor_rm say which schedd has the jobs.
        where = [word for word in self.cancel_command[1:] if word != "-forcex"]
        answer = _run_on(ids, ["condor_q", *where], "-af", "ClusterId", "JobStatus", "HoldReason")
        for number, code, reason in re.findall(r"(?m)^(\d+) (\d) (.*)", answer.checked()):
            state = self._STATES.get(code, State.WAITING)
            yield number, Status(state, reason if state is State.HELD else "")


KINDS: dict[str, type[Queue]] = {
    "slurm": Slurm,
    "pbs": PBS,
    "sge": SGE,
    "lsf": LSF,
    "htcondor": HTCondor,
}


def job_number(text: str) -> str:
    """The digits that an id begins with. PBS adds the server's name, and not always alike."""
    return re.split(r"\D", text, maxsplit=1)[0]


def _check_accounted_for(ids: list[str], answer: _Answer, numbers: set[str]) -> None:
    """An exit status that only says that some jobs are gone is no failure of the command."""
    if not numbers.issuperset(map(job_number, ids)):
        answer.checked()


def _in_groups(ids: list[str]) -> list[list[str]]:
    return [ids[k : k + _IDS_PER_COMMAND] for k in range(0, len(ids), _IDS_PER_COMMAND)]


def _run_on(ids: list[str], command: list[str], *after: str) -> _Answer:
    """Run a command on many jobs, in as few calls as a command line's length allows."""
    answers = [_run([*command, *group, *after]) for group in _in_groups(ids)]
    status = next((answer.status for answer in answers if answer.status), 0)
    out, err = "".join(each.out for each in answers), "".join(each.err for each in answers)
    return _Answer(command[0], status, out, err)


def _run(command: list[str], stdin: Path = Path(os.devnull)) -> _Answer:
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_FILTER_VARIABLES)}
    try:
        with stdin.open("rb") as source:
            process = subprocess.Popen(
                command,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                errors="replace",
                start_new_session=True,  # Ctrl-C must not lose the id of a job that was just taken.
            )
    except OSError as error:
        raise QueueError(f"`{command[0]}` cannot be run: {error.strerror}.") from error
    with process:
        for _ in range(_COMMAND_SECONDS):  # In steps, so that time spent suspended counts as one.
            with suppress(subprocess.TimeoutExpired):
                out, err = process.communicate(timeout=1)
                return _Answer(command[0], process.returncode, out, err)
        process.kill()
    raise QueueError(f"`{command[0]}` did not answer in {_COMMAND_SECONDS} seconds.")

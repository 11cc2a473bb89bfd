"""Send a message when a run ends, however it ends."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec

from simstudy import addresses, interrupts
from simstudy.console import say
from simstudy.errors import InputError, UnfinishedError, located

FINISHED, OUT_OF_TIME = "finished", "reached its time limit"
_PATIENCE_SECONDS = 20.0  # Slurm kills a job 30 s after it has told it to end.
_CHECK_SECONDS = 120.0
_LONGEST_BODY = 1000
_UNREADABLE = 3

# apprise runs in a process of its own, which can be stopped if it hangs, and whose logs and
# warnings, which quote the address, go nowhere. The address reaches it through a pipe.
_SENDER = f"""
import json, sys
sys.path[:], address, message = json.load(sys.stdin)
import apprise
services = apprise.Apprise()
if not services.add(address):
    sys.exit({_UNREADABLE})
if message:
    sys.exit(not services.notify(**message, body_format="text"))
"""


@dataclass
class Notice:
    """What the message is to say. The run fills it in."""

    name: str
    state: str = FINISHED
    details: str = ""


_current: ContextVar[Notice | None] = ContextVar("notice", default=None)


@contextmanager
def notifying(given: str | None, name: str) -> Iterator[Notice]:
    """Check the address, and on leaving send the notice. With no address, nothing is sent.

    Within another, as when a command has also covered the loading of a study, it gives that one's.
    """
    address = (os.getenv(addresses.VARIABLE) or None) if given is None else given
    if address is None:
        notice = _current.get() or Notice(name)
        notice.name = name
        yield notice
        return
    if not isinstance(address, str) or not address.strip():
        raise InputError("notify takes an address as text, such as ntfys://ntfy.sh/TOPIC.")
    _check(address, addresses.VARIABLE if given is None else "notify")
    with addresses.withheld(address), interrupts.handled():
        token = _current.set(notice := Notice(name))
        try:
            with interrupts.recognised():
                yield notice
        except BaseException as error:
            notice.state, notice.details = _ending(error)
            raise
        finally:
            _current.reset(token)
            _send(address, notice)


def _check(address: str, origin: str) -> None:
    if find_spec("apprise") is None:
        raise InputError(
            f"{origin} needs the package apprise. Run `pip install apprise`, or in a clone of "
            'simstudy, `pip install ".[notify]"`.'
        )
    status = _call_sender(address, None, _CHECK_SECONDS)
    if status == _UNREADABLE:
        raise InputError(
            f"{origin}: apprise cannot read the address, which is not shown as it may hold a "
            "secret. Write it like ntfys://ntfy.sh/TOPIC or jsons://HOST/PATH; `apprise --details` "
            "lists the services."
        )
    if status != 0:
        raise InputError(f"{origin}: apprise does not start. Run `pip install -U apprise`.")


def _ending(error: BaseException) -> tuple[str, str]:
    from simstudy.engine.schedule.dispatch import RESUME, OutOfTimeError

    if isinstance(error, OutOfTimeError):
        return OUT_OF_TIME, RESUME
    if isinstance(error, KeyboardInterrupt):
        return "was stopped", f"It was interrupted or terminated. {RESUME}"
    return "failed", str(error) if isinstance(error, UnfinishedError) else located(error)


def _send(address: str, notice: Notice) -> None:
    kinds = {FINISHED: "success", "failed": "failure"}
    title = f"simstudy: {notice.name} {notice.state}"
    message = {
        "title": addresses.without_addresses(title),
        "body": addresses.without_addresses(notice.details or title)[:_LONGEST_BODY],
        "notify_type": kinds.get(notice.state, "warning"),
    }
    try:
        with interrupts.blocked(signal.SIGTERM):  # A batch system may repeat its signal.
            status = _call_sender(address, message, _PATIENCE_SECONDS)
    except KeyboardInterrupt:
        status = None
    if status != 0:
        cause = "no answer came in time" if status is None else "the service did not take it"
        say(f"The notification was not delivered: {cause}. No result is affected.")


def _call_sender(address: str, message: dict[str, str] | None, seconds: float) -> int | None:
    """Its exit status, or None if it did not end."""
    given = json.dumps([list(map(str, sys.path)), address, message]).encode()
    command = [sys.executable, "-P", "-c", _SENDER]
    quiet = subprocess.DEVNULL
    try:
        done = subprocess.run(command, input=given, stdout=quiet, stderr=quiet, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.returncode

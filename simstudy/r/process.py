"""An R process, and the requests and replies that pass between it and us. main.R is its side.

They have pipes of their own, which R opens by their paths. So whatever the user's code prints goes
to standard error, and whatever it reads from standard input is empty.
"""

import json
import os
import secrets
import shutil
import signal
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from simstudy.design.foreign import ForeignError
from simstudy.engine.pools.processes import kill_with_descendants, worker_environment
from simstudy.errors import InputError

_CODE = Path(__file__).parent
_COUNTS = struct.Struct("2d")
_SECONDS_TO_END = 2.0
_LARGEST_PIECE = 2**31 - 1
# Each of these saves about 6% of a loop of `lm`. A heap that starts larger, by 120 MB, is collected
# less often. Linux's large pages are quicker to use, but take a moment to get.
_LARGER_HEAP = {"R_NSIZE": "3M"}
_LARGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Reply(NamedTuple):
    """What R answers.

    Attributes
    ----------
    news
        What happened beside the result, such as "warnings" or an "error". Each is a list.
    """

    numbers: tuple[float, ...]
    news: dict[str, Any]
    pieces: list[bytes]


def packed(*integers: int) -> bytes:
    """Integers as a request has them."""
    return struct.pack(f"{len(integers)}i", *integers)


def find_rscript() -> str:
    named = os.environ.get("SIMSTUDY_RSCRIPT")
    if found := shutil.which(named or "Rscript"):
        return found
    if named:
        raise InputError(f"SIMSTUDY_RSCRIPT is {named}, which is no program. Name R's Rscript.")
    raise InputError(
        "This study needs R, and there is no Rscript on the PATH. Install R 4.2 or later from "
        "https://cran.r-project.org (with conda, the package r-base); or if it is installed, set "
        "SIMSTUDY_RSCRIPT to the path of its Rscript."
    )


class RProcess:
    """One life of an R. It keeps its temporary files in `scratch`, if there is such a folder."""

    def __init__(self, scratch: str, *, long_lived: bool = False) -> None:
        tuning = _LARGER_HEAP | _LARGE_PAGES if long_lived else _LARGER_HEAP
        environment = tuning | dict(os.environ) | worker_environment()
        environment["SIMSTUDY_R_CODE"] = str(_CODE)
        if Path(scratch).is_dir():
            environment["TMPDIR"] = scratch
        command = [find_rscript(), str(_CODE / "main.R")]
        self._process, self._requests, self._replies = _start(command, environment)

    def ask(self, name: str, integers: bytes, *pieces: bytes | str) -> Reply:
        """Have R's function on_<name> answer. Texts are sent as data, never as code."""
        encoded = [each.encode() if isinstance(each, str) else each for each in (name, *pieces)]
        return self.exchange(integers, encoded, named=True)

    def exchange(self, integers: bytes, pieces: Sequence[bytes], *, named: bool = False) -> Reply:
        """Have R's on_call answer, unless the first piece names another. R's death is a "Crash"."""
        request = packed(named, len(integers) // 4, len(pieces)) + integers
        if pieces:
            if max(map(len, pieces)) > _LARGEST_PIECE:
                raise InputError("R cannot be sent over 2 GB at once. Let it read a file.")
            request += packed(*map(len, pieces))
        try:
            self._requests.writelines([request, *pieces])
            self._requests.flush()
            return self._read_reply()
        except (OSError, struct.error):
            raise ForeignError("Crash", self._cause_of_death()) from None
        except BaseException:  # Ctrl-C, after which requests and replies would be out of step.
            self.kill()
            raise

    @property
    def is_open(self) -> bool:
        return not self._requests.closed

    def close(self) -> None:
        """Let R tidy up and end."""
        with suppress(OSError):
            self._requests.close()
        with suppress(psutil.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self.kill()

    def kill(self) -> None:
        if self._process.poll() is None:
            kill_with_descendants(self._process)
        self._process.wait()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()

    def _read_reply(self) -> Reply:
        read = self._replies.read
        n_numbers, n_pieces = map(int, _COUNTS.unpack(read(_COUNTS.size)))
        numbers = struct.unpack(f"{n_pieces + n_numbers}d", read(8 * (n_pieces + n_numbers)))
        if not n_pieces:
            return Reply(numbers, {}, [])
        sizes = list(map(int, numbers[:n_pieces]))
        news, *pieces = received = list(map(read, sizes))
        if list(map(len, received)) != sizes:
            raise BrokenPipeError
        return Reply(numbers[n_pieces:], json.loads(news, strict=False) or {}, pieces)

    def _cause_of_death(self) -> str:
        self.close()
        code = self._process.returncode or 0
        if code >= 0:
            return f"R ended with exit status {code}."
        return f"R was ended by signal {-code} ({signal.strsignal(-code)})."


def _launch(
    command: list[str], environment: dict[str, str], paths: Sequence[str], **options: Any
) -> psutil.Popen:
    pipes = {"SIMSTUDY_R_REQUESTS": paths[0], "SIMSTUDY_R_REPLIES": paths[1]}
    return psutil.Popen(
        command, env=environment | pipes, stdin=subprocess.DEVNULL, stdout=2, **options
    )


if sys.platform == "win32":
    import _winapi
    import msvcrt
    import threading

    _PIPE_BYTES, _LOCAL_ONLY = 1 << 16, 0x8

    def _start(
        command: list[str], environment: dict[str, str]
    ) -> tuple[psutil.Popen, IO[bytes], IO[bytes]]:
        paths = [rf"\\.\pipe\simstudy-{secrets.token_hex(16)}" for _ in range(2)]
        access = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
        handles = [
            _winapi.CreateNamedPipe(path, access, _LOCAL_ONLY, 1, _PIPE_BYTES, _PIPE_BYTES, 0, 0)
            for path in paths
        ]
        process = _launch(command, environment, paths)

        def stop_waiting() -> None:
            """If R ends before it opens the pipes, open and close them in its place."""
            process.wait()
            for path in paths:
                with suppress(OSError):
                    os.close(os.open(path, os.O_RDWR))

        threading.Thread(target=stop_waiting, daemon=True).start()
        for handle in handles:
            with suppress(OSError):  # R has opened it already.
                _winapi.ConnectNamedPipe(handle, False)
        requests, replies = (msvcrt.open_osfhandle(each, os.O_NOINHERIT) for each in handles)
        return process, os.fdopen(requests, "wb"), os.fdopen(replies, "rb")

else:

    def _start(
        command: list[str], environment: dict[str, str]
    ) -> tuple[psutil.Popen, IO[bytes], IO[bytes]]:
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        theirs = their_requests, their_replies
        try:
            paths = [f"/dev/fd/{each}" for each in theirs]
            process = _launch(command, environment, paths, pass_fds=theirs)
        finally:
            for each in theirs:
                os.close(each)
        return process, os.fdopen(requests, "wb"), os.fdopen(replies, "rb")

"""The program of a sandbox's child process, and of the template that it may be forked from."""

import gc
import os
import pickle
import queue
import socket
import sys
import threading
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn

import psutil

from simstudy.engine.pools.marks import PID, map_marks, relay
from simstudy.engine.pools.nested import share_with_forks, sharing_the_study
from simstudy.engine.pools.processes import die_with_parent, ignore_ctrl_c, kill_with_descendants
from simstudy.engine.pools.shipping import unpack
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.errors import InputError


def serve_tasks(
    requests: IO[bytes], replies: IO[bytes], packed: bytes, evaluator: Evaluator | None = None
) -> NoReturn:
    """Run each task that comes, until the pipe closes. The first message says who it is."""
    marks_path, label = pickle.load(requests)
    os.environ[label] = "1"
    with Path(marks_path).open("r+b") as file:
        marks = map_marks(file)
    marks[PID] = os.getpid()
    with suppress(OSError):
        Path(marks_path).unlink()
    inbox: queue.Queue[Any] = queue.Queue()
    arguments = requests, inbox.put, _end
    threading.Thread(target=relay, args=arguments, daemon=True).start()
    share_with_forks()
    while True:
        task = inbox.get()
        try:
            evaluator = evaluator or Evaluator(unpack(packed))
            evaluator.note_calls_in(marks)
            with sharing_the_study(lambda: packed):
                reply: object = evaluator.run(task)
        except InputError as error:
            reply = error
        sys.stdout.flush()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


def _end() -> NoReturn:
    kill_with_descendants(psutil.Process())
    os._exit(0)


def serve_forks(handle: int, modules: list[str]) -> None:
    """Load the study; then fork for each pair of pipes, and wait for each process id."""
    channel, connection = socket.socket(fileno=handle), Connection(os.dup(handle))
    for name in modules:
        with suppress(Exception):  # The study's own import reports it.
            import_module(name)
    packed, evaluator = connection.recv_bytes(), None
    with suppress(InputError):  # Each child tries again, and reports it.
        evaluator = Evaluator(unpack(packed))  # It imports what the functions import late, too.
    connection.send(_is_single_threaded())
    gc.freeze()  # Or a child's collector would touch, and so copy, every page.
    while True:
        request = connection.recv()
        if isinstance(request, int):
            connection.send(os.waitstatus_to_exitcode(os.waitpid(request, 0)[1]))
            continue
        _, (requests, replies), *_ = socket.recv_fds(channel, 1, 2)
        sys.stdout.flush()
        with warnings.catch_warnings(action="ignore"):  # Python would count the allocator's thread.
            pid = os.fork()
        if pid == 0:
            connection.close()
            channel.close()
            gc.enable()
            for end in (requests, replies):
                os.set_inheritable(end, False)
            serve_tasks(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"), packed, evaluator)
        os.close(requests)
        os.close(replies)
        connection.send(pid)


def _is_single_threaded() -> bool:
    """Arrow's allocator keeps a thread, but is made to be forked."""
    names = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
    return sum(not name.startswith("jemalloc") for name in names) == 1


def main(role: str, *arguments: str) -> None:
    ignore_ctrl_c()
    # The pipes are ours: the study's own printing goes to standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # That stream writes each line at once, and refuses no character.
    # The run has ended; or Ctrl-C has cut its wait for a child short, and it has asked again.
    with suppress(EOFError, ConnectionError, ChildProcessError):
        if role == "child":
            serve_tasks(requests, replies, pickle.load(requests))
        die_with_parent()
        requests.close()
        replies.close()
        gc.disable()  # Imports make much, and free little.
        serve_forks(int(arguments[0]), list(arguments[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])

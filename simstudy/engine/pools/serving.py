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

from simstudy.engine.pools.marks import map_marks, relay
from simstudy.engine.pools.processes import follow_parent
from simstudy.engine.pools.shipping import unpack
from simstudy.engine.worker.evaluate import Evaluator
from simstudy.errors import InputError


def serve_tasks(
    requests: IO[bytes], replies: IO[bytes], marks_path: str, loaded: Evaluator | bytes
) -> NoReturn:
    """Run each task that comes, until the pipe closes. The program may still be packed."""
    with Path(marks_path).open("r+b") as file:
        marks = map_marks(file)
    with suppress(OSError):
        Path(marks_path).unlink()
    inbox: queue.Queue[Any] = queue.Queue()
    arguments = requests, inbox.put, lambda: os._exit(0)
    threading.Thread(target=relay, args=arguments, daemon=True).start()
    while True:
        task = inbox.get()
        try:
            if isinstance(loaded, bytes):
                loaded = Evaluator(unpack(loaded))
            loaded.note_calls_in(marks)
            reply: object = loaded.run(task)
        except InputError as error:
            reply = error
        sys.stdout.flush()
        pickle.dump(reply, replies, protocol=5)
        replies.flush()


def serve_forks(handle: int, modules: list[str]) -> None:
    """Load the study; then fork for each file of marks, and wait for each process id."""
    channel, connection = socket.socket(fileno=handle), Connection(os.dup(handle))
    for name in modules:
        with suppress(Exception):  # The study's own import reports it.
            import_module(name)
    loaded: Evaluator | bytes
    loaded = packed = connection.recv_bytes()
    with suppress(InputError):  # Each child tries again, and reports it.
        loaded = Evaluator(unpack(packed))  # It imports what the functions import late, too.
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
            follow_parent()
            connection.close()
            channel.close()
            gc.enable()
            for end in (requests, replies):
                os.set_inheritable(end, False)
            serve_tasks(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"), request, loaded)
        os.close(requests)
        os.close(replies)
        connection.send(pid)


def _is_single_threaded() -> bool:
    """Arrow's allocator keeps a thread, but is made to be forked."""
    names = [(task / "comm").read_text() for task in Path("/proc/self/task").iterdir()]
    return sum(not name.startswith("jemalloc") for name in names) == 1


def main(role: str, first: str, *rest: str) -> None:
    follow_parent()
    # The pipes are ours: the study's own printing goes to standard error.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with suppress(EOFError, ConnectionError):  # The run has ended.
        if role == "child":
            serve_tasks(requests, replies, first, pickle.load(requests))
        requests.close()
        replies.close()
        gc.disable()  # Imports make much, and free little.
        serve_forks(int(first), list(rest))


if __name__ == "__main__":
    main(*sys.argv[1:])

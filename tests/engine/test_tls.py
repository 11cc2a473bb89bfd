import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from distributed import Security

from simstudy.engine.pools.tls import isolate_connections


def connected(security, closing):
    ours, theirs = socket.socketpair()
    listening = security.get_listen_args("scheduler")["ssl_context"]
    calling = security.get_connection_args("worker")["ssl_context"]
    with ThreadPoolExecutor(1) as thread:
        peer = thread.submit(calling.wrap_socket, theirs)
        own = listening.wrap_socket(ours, server_side=True)
        return closing.enter_context(own), closing.enter_context(peer.result())


def test_a_write_to_a_dead_worker_breaks_no_other_connection():
    isolate_connections()
    security = Security.temporary()
    with ExitStack() as closing:
        (broken, dead), (healthy, _) = connected(security, closing), connected(security, closing)
        dead.close()
        with pytest.raises((BrokenPipeError, ssl.SSLError)):
            broken.send(b"a task")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)

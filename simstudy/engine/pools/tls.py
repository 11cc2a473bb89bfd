"""Keep one broken TLS connection from breaking the others of its thread.

After a system error, such as a write to a worker that has died, Python leaves that error in the
thread's queue of OpenSSL 3.4 or later (CPython's gh-148594). The next read that has to wait then
fails with it, on whatever connection, and Dask drops a healthy worker.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any


@cache
def isolate_connections() -> None:
    """For all of this process, since a client that the user made has its connections already."""
    for name in ("do_handshake", "read", "send"):
        setattr(ssl.SSLSocket, name, _clearing_errors(getattr(ssl.SSLSocket, name)))


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # Python empties the queue as it refuses this.
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call

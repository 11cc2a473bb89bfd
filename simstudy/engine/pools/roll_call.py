"""Tell the Dask workers that answer from those that are connected but have fallen silent.

A suspended job keeps its connections. A long call silences no worker, as it runs in a sandbox.
Dask's own `worker-ttl` is not used: it is not ours to set on a user's cluster, it ends workers that
would wake, and it takes all of them for dead when the scheduler itself has been suspended.
"""

import time
from collections.abc import Mapping
from typing import Any

SILENCE_SECONDS = 45.0
# A census costs the scheduler a little for each worker, so a large cluster has fewer.
CENSUS_SECONDS, _CENSUS_SECONDS_PER_WORKER = 1.0, 0.005


class RollCall:
    """The workers of a cluster, by their addresses.

    Attributes
    ----------
    threads, names
        Of the workers that answer.
    silent
        Those whose heartbeats the scheduler has missed for `SILENCE_SECONDS`.
    """

    def __init__(self) -> None:
        self.threads: dict[str, int] = {}
        self.names: list[str] = []
        self.silent: set[str] = set()
        self._clock, self._called = 0.0, time.monotonic()
        self._heard: dict[str, tuple[float, float]] = {}  # By the scheduler's clock, and by ours.

    def __contains__(self, address: str) -> bool:
        return address in self._heard

    @property
    def interval(self) -> float:
        """The seconds from one update to the next."""
        return max(CENSUS_SECONDS, _CENSUS_SECONDS_PER_WORKER * len(self.threads))

    def update(self, workers: Mapping[str, Mapping[str, Any]]) -> None:
        """Take in the "workers" of `Client.scheduler_info`."""
        now = time.monotonic()
        # A long step counts for little, since this process may have been suspended.
        self._clock += min(now - self._called, SILENCE_SECONDS / 4)
        self._called = now
        earlier, self._heard = self._heard, {}
        for address, worker in workers.items():
            if address in earlier and earlier[address][0] == worker["last_seen"]:
                self._heard[address] = earlier[address]
            else:
                self._heard[address] = worker["last_seen"], self._clock
        self.silent = {
            address
            for address, (_, heard) in self._heard.items()
            if self._clock - heard > SILENCE_SECONDS
        }
        self.threads = {
            at: each["nthreads"] for at, each in workers.items() if at not in self.silent
        }
        self.names = [str(workers[address]["name"]) for address in self.threads]

"""Start the processes that a run needs, when it first needs them."""

import sys
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from simstudy.design.cells import Design
from simstudy.design.fingerprint.libraries import library_versions
from simstudy.design.fingerprint.reach import is_installed
from simstudy.engine.pools.local import ChildProcess, Pool, ThisProcess
from simstudy.engine.pools.shipping import pack
from simstudy.engine.schedule.options import Options, available_cpus
from simstudy.engine.schedule.progress import say
from simstudy.errors import InputError

# Less work than this is done sooner by the pilot's process than by a cluster yet to start.
_WORTH_A_CLUSTER_SECONDS = 3.0


class Workers(ExitStack):
    """A process of our own for the pilot and for small jobs, and a Dask cluster for the rest."""

    def __init__(self, design: Design, options: Options, out: Path) -> None:
        super().__init__()
        self._design, self._options = design, options
        reaches = design.exact.reaches
        libraries = {name for reach in reaches for name in reach.libraries}
        own = {name.partition(".")[0] for reach in reaches for name in reach.modules}
        self.versions = library_versions(libraries | own)
        # The user's own code is sent to the workers, unless it is installed.
        self._sent = {name for name in own if name not in sys.modules or not is_installed(name)}
        self._spare: ThisProcess | ChildProcess | None = None
        # Only another process can be stopped in the middle of a call.
        self.in_this_process = options.workers == 0 and not (options.timeout or options.max_time)
        self._near: ThisProcess | ChildProcess | None = None
        self._far: Pool | None = None
        self._profile = None
        if options.cluster is not None:
            from simstudy.engine.pools.profile import Profile

            self._profile = Profile.read(options.cluster, out)

    @property
    def near(self) -> Pool:
        """The pool that starts soonest."""
        if self._near is None:
            self._near = self._start(here=self.in_this_process)
        return self._near

    @property
    def spare(self) -> Pool:
        """A pool that shares nothing with the near one: a new process, if the study can be sent."""
        if self._spare is None:
            self._spare = self._start(here=self.in_this_process and not self.can_send())
        return self._spare

    def close_spare(self) -> None:
        if self._spare is not None:
            self._spare.close()
            self._spare = None

    def can_send(self) -> bool:
        try:
            return bool(self._packed)
        except InputError:
            return False

    def leave_this_process(self) -> None:
        """From now on, compute in a child process."""
        self.in_this_process = False
        self._close_near()

    def _start(self, *, here: bool) -> ThisProcess | ChildProcess:
        pool = (
            ThisProcess(self._design) if here else ChildProcess(self._packed, self._options.timeout)
        )
        return self.enter_context(closing(pool))

    def _close_near(self) -> None:
        if self._near is not None:
            self._near.close()
            self._near = None

    def needs_cluster(self, seconds_left: float) -> bool:
        options = self._options
        if options.workers is not None:
            return options.workers > 0
        if self._far or options.client or options.scheduler or options.cluster:
            return True
        return seconds_left > _WORTH_A_CLUSTER_SECONDS and self._cpus > 1

    @property
    def far(self) -> Pool:
        """The Dask cluster."""
        self._close_near()
        if self._far is None:
            self._far = self._connect()
        return self._far

    @cached_property
    def _packed(self) -> bytes:
        return pack(self._design)

    @cached_property
    def _cpus(self) -> int:
        return available_cpus()

    def _connect(self) -> Pool:
        from simstudy.engine.pools import clusters
        from simstudy.engine.pools.dask_pool import DaskPool

        options, tend = self._options, None
        if options.client is not None:
            client = options.client
        elif options.scheduler is not None:
            client = self.enter_context(clusters.existing_cluster(options.scheduler))
        elif self._profile is not None:
            from simstudy.engine.pools.batch_jobs import batch_cluster

            client, tend = self.enter_context(batch_cluster(self._profile, say))
        else:
            client = self.enter_context(clusters.local_cluster(options.workers or self._cpus))
        foreign = options.client is not None or options.scheduler is not None
        needed = {name: each for name, each in self.versions.items() if name not in self._sent}
        pool = DaskPool(client, self._packed, needed, options.timeout, tend, foreign=foreign)
        if foreign:
            self.callback(pool.release)
        return pool

"""Start the processes that a run needs, when it first needs them."""

from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from simstudy.design.cells import Design
from simstudy.engine.options import Options, available_cpus
from simstudy.engine.pools import ChildProcess, Pool, ThisProcess
from simstudy.engine.progress import say
from simstudy.engine.shipping import pack
from simstudy.store.provenance import library_versions

# Less work than this is done sooner by the pilot's process than by a cluster yet to start.
_WORTH_A_CLUSTER_SECONDS = 3.0


class Workers(ExitStack):
    """A process of our own for the pilot and for small jobs, and a Dask cluster for the rest."""

    def __init__(self, design: Design, options: Options, out: Path) -> None:
        super().__init__()
        self._design, self._options = design, options
        reaches = design.all_reaches
        self.versions = library_versions(name for reach in reaches for name in reach.libraries)
        self._near: ThisProcess | ChildProcess | None = None
        self._far: Pool | None = None
        self._profile = None
        if options.cluster is not None:
            from simstudy.engine.profile import Profile

            self._profile = Profile.read(options.cluster, out)

    @property
    def near(self) -> Pool:
        """The pool that starts soonest."""
        options = self._options
        if self._near is None:
            # Only another process can be stopped in the middle of a call.
            if options.workers == 0 and options.timeout is None and options.max_time is None:
                self._near = ThisProcess(self._design)
            else:
                self._near = ChildProcess(self._packed, options.timeout)
            self.enter_context(closing(self._near))
        return self._near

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
        if self._near is not None:
            self._near.close()
            self._near = None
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
        from simstudy.engine import clusters
        from simstudy.engine.dask_pool import DaskPool

        options, tend = self._options, None
        if options.client is not None:
            client = options.client
        elif options.scheduler is not None:
            client = self.enter_context(clusters.existing_cluster(options.scheduler))
        elif self._profile is not None:
            from simstudy.engine.batch_jobs import batch_cluster

            client, tend = self.enter_context(batch_cluster(self._profile, say))
        else:
            client = self.enter_context(clusters.local_cluster(options.workers or self._cpus))
        pool = DaskPool(client, self._packed, self.versions, options.timeout, tend)
        if options.client is not None or options.scheduler is not None:
            self.callback(pool.release)
        return pool

"""Choose where a run computes, and start the processes when it first needs them."""

import sys
import time
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from simstudy.console import say
from simstudy.design.fingerprint.libraries import library_versions
from simstudy.design.fingerprint.reach import is_installed
from simstudy.design.program import Program
from simstudy.engine.pools import open_files
from simstudy.engine.pools.children import Launcher
from simstudy.engine.pools.local import Pool, Sandboxes, ThisProcess
from simstudy.engine.pools.processes import available_cpus
from simstudy.engine.pools.shipping import Shipment, pack
from simstudy.engine.worker.tasks import Outcome, Task
from simstudy.errors import InputError
from simstudy.options import Options

# Sandboxes start sooner than Dask, and do a run that has less than this to go. The first costs are
# swollen by compiling, so that is judged after a moment's work.
_WORTH_A_CLUSTER_SECONDS, _SETTLING_SECONDS = 10.0, 1.5
# No job is queued for a study that fails at once; but a slow pilot is no work for a login node.
_LONGEST_LOCAL_PILOT_SECONDS = 5.0


class Workers(ExitStack):
    """A run's pools: one on this machine, and a Dask cluster if the run calls for it.

    Attributes
    ----------
    versions
        Of the libraries that the study uses.
    in_this_process
        Whether the local pool is the calling thread.
    """

    def __init__(self, program: Program, options: Options, out: Path) -> None:
        super().__init__()
        self._program, self._options = program, options
        libraries = {name for reach in program.reaches for name in reach.libraries}
        own = {name.partition(".")[0] for reach in program.reaches for name in reach.modules}
        self.versions = library_versions(libraries | own) | program.foreign_versions
        # The user's own code is sent to the workers, unless it is installed.
        self._sent = {name for name in own if name not in sys.modules or not is_installed(name)}
        self._sent |= program.foreign_versions.keys()  # A worker's R checks its own.
        # Only another process can be stopped in the middle of a call.
        self.in_this_process = options.n_workers == 0 and not (options.timeout or options.max_time)
        self._local: ThisProcess | Sandboxes | None = None
        self._spare: ThisProcess | Sandboxes | None = None
        self._cluster: Pool | None = None
        self._launcher: Launcher | None = None
        self._profile = None
        if options.cluster is not None:
            from simstudy.engine.pools.profile import Profile

            self._profile = Profile.read(Path(options.cluster), out)
            open_files.require_room(self._profile.n_workers, open_files.PER_REMOTE_WORKER)
        elif options.n_workers:
            open_files.require_room(options.n_workers, open_files.PER_LOCAL_WORKER)
        self._foreign = options.client is not None or options.scheduler is not None
        self._by_default = not options.names_a_place

    @property
    def pool(self) -> Pool:
        """Where new tasks go."""
        return self._cluster or self.local

    @property
    def local(self) -> ThisProcess | Sandboxes:
        if self._local is None:
            count = self._cpus if self._by_default else 1
            self._local = self._start(count, here=self.in_this_process)
        return self._local

    @property
    def spare(self) -> Pool:
        """A pool that shares nothing with the others: a new process, if the study can be sent."""
        if self._spare is None:
            self._spare = self._start(1, here=self.in_this_process and not self.can_send())
        return self._spare

    @property
    def in_flight(self) -> int:
        return sum(pool.in_flight for pool in (self._local, self._cluster) if pool)

    def collect(self, patience: float) -> list[tuple[Task, Outcome]]:
        """From the pool in use, and from a local one that is finishing its last tasks."""
        finished = []
        if self._cluster is not None and self._local is not None:
            finished = self._local.collect(0)
            if not self._local.in_flight:
                self._close_local()
                self._close_launcher()
        return finished + self.pool.collect(0 if finished else patience)

    def should_move(self, seconds_left: float, seconds_so_far: float, piloting: bool) -> bool:
        """Whether it is time for a cluster. The seconds so far count from the first result."""
        if self._cluster is not None or self._options.n_workers == 0:
            return False
        if self._profile is not None:
            return not piloting or time.monotonic() > self._end_of_local_pilot
        if not self._by_default:
            return True
        if self._program.foreign:  # Each worker would have to start R and its packages again.
            return False
        is_long = seconds_left > _WORTH_A_CLUSTER_SECONDS * self._cpus
        return is_long and seconds_so_far > _SETTLING_SECONDS and self._cpus > 1

    def move_to_cluster(self) -> None:
        from simstudy.engine.pools import clusters, tls
        from simstudy.engine.pools.dask_pool import DaskPool

        tls.isolate_connections()
        options, tend = self._options, None
        if options.client is not None:
            client = options.client
        elif options.scheduler is not None:
            client = self.enter_context(clusters.existing_cluster(str(options.scheduler)))
        elif self._profile is not None:
            from simstudy.engine.pools.batch_cluster import batch_cluster

            client, tend = self.enter_context(batch_cluster(self._profile, say))
        else:
            client = self.enter_context(clusters.local_cluster(options.n_workers or self._cpus))
            tend = clusters.Replacer(client.cluster).tend
        needed = {name: each for name, each in self.versions.items() if name not in self._sent}
        shipment = Shipment(self._packed, needed, options.timeout_seconds)
        pool = DaskPool(client, shipment, tend)
        if self._foreign:
            self.callback(pool.release)
        self._cluster = pool

    def warm_up(self) -> None:
        """Have the local workers' libraries imported meanwhile, if they are likely to be needed."""
        if self._by_default:
            self._launch()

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
        self._close_local()

    def _start(self, count: int, *, here: bool) -> ThisProcess | Sandboxes:
        if here:
            if self._program.survey().remembers:
                self.can_send()  # Pack it now, before calls leave anything in the user's objects.
            return self.enter_context(closing(ThisProcess(self._program)))
        pool = Sandboxes(self._launch(), count, self._options.timeout_seconds)
        return self.enter_context(closing(pool))

    def _launch(self) -> Launcher:
        if self._launcher is None:
            self._launcher = self.enter_context(closing(Launcher(self._packed)))
        return self._launcher

    def _close_local(self) -> None:
        if self._local is not None:
            self._local.close()
            self._local = None

    def _close_launcher(self) -> None:
        if self._launcher is not None and self._spare is None:
            self._launcher.close()
            self._launcher = None

    @cached_property
    def _end_of_local_pilot(self) -> float:
        return time.monotonic() + _LONGEST_LOCAL_PILOT_SECONDS

    @cached_property
    def _packed(self) -> bytes:
        return pack(self._program)

    @cached_property
    def _cpus(self) -> int:
        return open_files.make_room(available_cpus(), open_files.PER_LOCAL_WORKER)

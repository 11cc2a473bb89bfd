"""Start a private Dask scheduler in this process, with workers in a batch system's jobs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import dask.config
from distributed import Client, Scheduler, Security, SpecCluster

from simstudy.engine.pools.batch_jobs import Jobs
from simstudy.engine.pools.clusters import SCHEDULER_OPTIONS, SETTINGS, quiet
from simstudy.engine.pools.profile import KEY_FILES, Profile
from simstudy.errors import InputError
from simstudy.scratch import scratch_folder


@contextmanager
def batch_cluster(
    profile: Profile, say: Callable[[str], None]
) -> Iterator[tuple[Client, Callable[[list[str]], None]]]:
    """A client, and `Jobs.tend`, which must be called regularly."""
    security = Security.temporary()
    for folder in (profile.keys_folder, profile.logs):
        folder.mkdir(parents=True, exist_ok=True)
    with (
        scratch_folder(".keys-", profile.keys_folder) as keys,
        dask.config.set(SETTINGS),
        quiet(),
        _scheduler(profile, security) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        secrets = security.get_tls_config_for_role("worker")
        for flag, name in KEY_FILES.items():
            (path := keys / name).touch(mode=0o600)
            path.write_text(secrets[flag.replace("-", "_")], encoding="ascii")
        script = partial(profile.script, cluster.scheduler_address, keys)
        with closing(Jobs(profile, script, say)) as jobs:
            yield client, jobs.tend


def _scheduler(profile: Profile, security: Security) -> SpecCluster:
    where = profile.scheduler_options
    if "host" not in where:
        where = {"interface": profile.options.get("interface")} | where
    options = where | SCHEDULER_OPTIONS | {"security": security, "protocol": "tls://"}
    try:
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
        )
    except RuntimeError as error:
        raise InputError(
            f"{profile.path}: {error}. Check `interface` and `scheduler_options`."
        ) from error

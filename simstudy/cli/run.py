"""The commands that take a study's file."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from simstudy.errors import InputError, UnfinishedError

Size = Parameter(group="Size")
Place = Parameter(group="Where it runs")
Care = Parameter(group="Limits and stored results")


def run(
    file: str,
    /,
    *,
    out: Path | None = None,
    seed: int | None = None,
    replications: Annotated[int | None, Size] = None,
    mcse: Annotated[list[str] | None, Size] = None,
    min_replications: Annotated[int, Size] = 100,
    max_replications: Annotated[int, Size] = 1_000_000,
    workers: Annotated[int | None, Place] = None,
    cluster: Annotated[Path | None, Place] = None,
    dry_run: Annotated[bool, Place] = False,
    scheduler: Annotated[str | None, Place] = None,
    shard: Annotated[str | None, Place] = None,
    timeout: Annotated[str | None, Care] = None,
    max_time: Annotated[str | None, Care] = None,
    keep: Annotated[bool, Care] = False,
    redo: Annotated[str | None, Care] = None,
    retry_failed: Annotated[bool, Care] = False,
) -> None:
    """Run a study, or whatever of it is still missing.

    Parameters
    ----------
    file
        A .toml, a .py that defines `study`, or a bundled name such as consistency or subscores.
    out
        The folder for the results; by default, results/ and the file's stem.
    seed
        With none here or in the file, one is drawn at the first run, and reused.
    replications
        For each condition.
    mcse
        MEASURE=SE: give each condition the replications that it needs for this Monte Carlo SE.
    min_replications
        The fewest that --mcse may choose.
    max_replications
        The most that --mcse may choose.
    workers
        Local Dask workers; 0 runs in this process. By default, one a CPU if the work is worth it.
    cluster
        A profile for Slurm, PBS, SGE, LSF or HTCondor.
    dry_run
        Print the profile's job script, and stop.
    scheduler
        The address or scheduler file of a running Dask cluster.
    shard
        Such as 3/16: compute only that share, for `simstudy merge` to join.
    timeout
        Stop any one call after this long (seconds, 90m or 01:30:00), and record it as failed.
    max_time
        Stop the run cleanly after this long.
    keep
        Accept results stored by older code, if replaying some gives the same values.
    redo
        Recompute chosen conditions: "n=100", "n=10|20, method=welch" or all.
    retry_failed
        Run the failed replications again.
    """
    from simstudy.loading import load

    study = load(file)
    if dry_run:
        if cluster is None:
            raise InputError("--dry-run prints a cluster's job script. Add --cluster PROFILE.")
        from simstudy.engine.pools.profile import Profile

        print(Profile.read(cluster, out or study.out).example_script())
        return
    results = study.run(
        replications, seed=seed, out=out, mcse=_targets(mcse or []),
        min_replications=min_replications, max_replications=max_replications,
        workers=workers, cluster=cluster, scheduler=scheduler, shard=shard, timeout=timeout,
        max_time=max_time, keep=keep, redo=redo, retry_failed=retry_failed,
    )  # fmt: skip
    if shard is None and not results.finished:
        raise UnfinishedError


def plan(file: str, /, *, replications: int | None = None, workers: int | None = None) -> None:
    """Check a design, show its settings, and estimate what a run will need.

    Parameters
    ----------
    file
        As for `simstudy run`.
    replications
        For each condition.
    workers
        The number of workers to estimate the wall time for.
    """
    from simstudy.loading import load

    print(load(file).plan(replications, workers=workers))


def new(name: Path, /, *, source: Annotated[str, Parameter(name="--from")] = "ttest") -> None:
    """Write a small working study to edit: NAME.py and NAME.toml.

    Parameters
    ----------
    name
        The new files' name, without a suffix.
    source
        The bundled study to copy: ttest, consistency, subscores or calibration_error.
    """
    from simstudy.studies.scaffold import copy_study

    code, conditions = copy_study(source, name)
    print(f"Wrote {code} and {conditions}. Try: simstudy run {conditions}")


def replay(
    folder: Path,
    condition: str | None = None,
    /,
    *,
    replication: int | None = None,
    method: str | None = None,
    debug: bool = False,
    study: str | None = None,
) -> None:
    """Run one replication again with the same data, and print every step's value.

    Parameters
    ----------
    folder
        A run's folder.
    condition
        Such as "n=100, model=probit". With no condition or replication, the first failure.
    replication
        Numbered from 0.
    method
        Run only this method and its steps.
    debug
        Open the debugger where it fails, or else at the start of the method.
    study
        The study's file, if it has moved.
    """
    import traceback

    from simstudy.loading import load
    from simstudy.store.store import Store

    manifest = Store(folder).read_manifest()
    if (file := study or manifest.file) is None or not (study or Path(file).is_file()):
        cause = f"The study's file is no longer at {file}" if file else "The run had no study file"
        raise InputError(f"{cause}. Give it with --study, or use study.replay(...) in Python.")
    print(f"The study is {file}.")
    chosen: str | dict[str, object] | None = condition
    if condition is None and replication is None:
        from simstudy.results import open

        failures = open(folder).failures
        if method is not None:
            failures = failures[failures["method"] == method]
        if failures.empty:
            raise InputError('Nothing failed. Choose what to replay: "n=100" --replication 7.')
        first = failures.iloc[:1].to_dict("records")[0]
        chosen, replication = {name: first[name] for name in manifest.factors}, first["replication"]
        print(f"The first failure: {first['method']} at {chosen}, replication {replication}.")
    values = load(file).replay(chosen, replication or 0, method=method, out=folder, debug=debug)
    for name, value in values.items():
        if isinstance(value, BaseException):
            frames = value.__traceback__ and value.__traceback__.tb_next
            print(
                f"{name} raised:\n{''.join(traceback.format_exception(type(value), value, frames))}"
            )
        else:
            print(f"{name} = {value!r}")


def _targets(given: list[str]) -> dict[str, float]:
    pairs = [each.partition("=") for text in given for each in text.split(",")]
    try:
        return {name.strip(): float(target) for name, _, target in pairs}
    except ValueError:
        raise InputError(f"--mcse {' '.join(given)}: write it like type_1_error=0.002.") from None

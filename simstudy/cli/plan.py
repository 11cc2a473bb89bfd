"""`simstudy plan`."""

from typing import Annotated

from cyclopts import Parameter


def plan(
    file: str,
    /,
    *,
    replications: int | None = None,
    workers: int | None = None,
    methods: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
) -> None:
    """Check a design, show its settings, and estimate what a run from scratch will need.

    Parameters
    ----------
    file
        As for `simstudy run`.
    replications
        For each condition.
    workers
        The number of workers to estimate the wall time for.
    methods
        Try and count only these.
    """
    from simstudy.loading import load

    print(load(file).plan(replications, workers=workers, methods=methods))

"""One replication's share of a step's value, in a study with batches.

A length does not show which axis holds the replications: a design matrix that they all share may
happen to have as many rows as the batch has replications. So the value is compared with a *probe*,
which the same step gave for another batch size. The axis whose length follows is the one to cut.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd


class UncuttableError(Exception):
    """Says why a value cannot be told apart into its replications."""


# The keys that lead to an array or a list, and the number of its axis that holds the replications.
Axes = dict[tuple[Any, ...], int]


def probe_size(size: int) -> int:
    """Even if `size` is, for pairs; and smaller, for steps that look their data up."""
    return size - 2 if size > 3 else size + 2


def find_axes(value: Any, probe: Any, size: int) -> Axes:
    """Both are as `datasets.plain` gives them. Without a probe, only a lone array can be cut."""
    if probe is not None and (axes := dict(_that_follow(value, probe, size, ()))):
        return axes
    leaves = dict(_leaves(value, ()))
    fitting = [path for path, shape in leaves.items() if shape[0] == size]
    if not fitting:
        raise UncuttableError(f"Its value has no axis of the batch's length, {size:,}.")
    if len(leaves) > 1:
        raise UncuttableError(
            "Which of its arrays hold the batch's replications cannot be told. Have it take their "
            f"length from the parameter batch_size, so that it also works for {probe_size(size):,}."
        )
    return {fitting[0]: 0}


def share(value: Any, axes: Axes, number: int, path: tuple[Any, ...] = ()) -> Any:
    """What has no axis for the replications serves all of them."""
    if path in axes:
        if isinstance(value, list):
            return value[number]
        place = [number] if isinstance(value, pd.DataFrame | pd.Series) else number
        index = (*[slice(None)] * axes[path], place)
        return value.iloc[index] if isinstance(value, pd.DataFrame | pd.Series) else value[index]
    if isinstance(value, dict):
        return {key: share(part, axes, number, (*path, key)) for key, part in value.items()}
    if isinstance(value, list):
        return [share(part, axes, number, (*path, k)) for k, part in enumerate(value)]
    return value


def _that_follow(
    value: Any, probe: Any, size: int, path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], int]]:
    if isinstance(value, dict) and isinstance(probe, dict) and value.keys() == probe.keys():
        for key in value:
            yield from _that_follow(value[key], probe[key], size, (*path, key))
    elif isinstance(value, list) and isinstance(probe, list) and len(value) == len(probe):
        for k, pair in enumerate(zip(value, probe, strict=True)):
            yield from _that_follow(*pair, size, (*path, k))
    elif isinstance(value, dict) or _shape(value) != _shape(probe):
        pairs = enumerate(zip(_shape(value), _shape(probe), strict=False))
        following = [axis for axis, (own, other) in pairs if own == size != other]
        # An axis of random length, as up to the last event, may differ by chance.
        exact = [axis for axis in following if _shape(probe)[axis] == probe_size(size)]
        if len(found := exact or following) != 1:
            what = f'The part "{"_".join(map(str, path))}"' if path else "Its value"
            raise UncuttableError(
                f"{what} changes with the batch size, but has no one axis of that length, "
                f"{size:,}. Give it a leading axis for the replications."
            )
        yield path, found[0]


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], tuple[int, ...]]]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _leaves(part, (*path, key))
    elif shape := _shape(value):
        yield path, shape


def _shape(value: Any) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list) else np.shape(value)

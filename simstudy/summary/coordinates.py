"""Give arrays from a store the labels of its grid, its methods and their outputs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from simstudy.design.settings import Label
from simstudy.summary.keywords import guarded
from simstudy.summary.stored import Stored


def labelled_dataset(stored: Stored, variables: Mapping[str, tuple[Any, ...]]) -> xr.Dataset:
    """Variables with the labels of the grid, the methods and the outputs."""
    manifest = stored.manifest
    coords: dict[str, Any] = {k: _coordinate(labels) for k, labels in manifest.factors.items()}
    if manifest.conditions.explicit:
        columns = zip(coords.items(), manifest.conditions.positions.T, strict=True)
        coords = {name: ("condition", labels[at]) for (name, labels), at in columns}
        for name in manifest.factors if manifest.conditions.layout.attrs() else ():
            # Chance decides which level comes first in a sample, so keep the user's order.
            if (listed := _coordinate(manifest.factors[name])).dtype.kind == "U":
                coords[name] += ({"levels": json.dumps(listed.tolist())},)
        coords["condition"] = np.arange(len(manifest))
    coords["method"] = manifest.visible
    used = {dim for dims, *_ in variables.values() for dim in dims}
    coords |= {dim: _coordinate(labels) for dim, labels in stored.labels.items() if dim in used}
    factors = json.dumps(list(manifest.factors))
    attrs = {"study": manifest.name, "seed": str(manifest.seed), "factors": factors}
    attrs |= manifest.conditions.layout.attrs()
    return guarded(xr.Dataset(dict(variables), coords, attrs))


def _coordinate(labels: Sequence[Label]) -> Any:
    """Labels of one type; if they mix numbers, text or truth values, text."""
    kinds = {float if type(label) is int else type(label) for label in labels}
    return np.array(list(map(str, labels)) if len(kinds) > 1 else labels)

"""What a summary tells of its design and its measures."""

import json

import xarray as xr

from simstudy.summary.tidy import factor_names, levels

_FEW_LEVELS = 12


def sampled_factors(summary: xr.Dataset) -> dict[str, str]:
    """How each factor of a sampled design was drawn: "linear", "log" or "listed"."""
    return dict(json.loads(summary.attrs.get("sampled", "{}")))


def aliases_of(summary: xr.Dataset) -> list[str]:
    """A fraction's chains of effects that it cannot tell apart, such as "a:b = c:e"."""
    return list(json.loads(summary.attrs.get("aliases", "[]")))


def is_scattered(summary: xr.Dataset) -> bool:
    """Whether the conditions are a sample, or cases of which several factors have many levels."""
    if "condition" not in summary.dims:
        return False
    numeric = [name for name in factor_names(summary) if summary[name].dtype.kind in "iuf"]
    counts = [len(levels(summary[name])[1]) for name in numeric]
    many = [count for count in counts if count > _FEW_LEVELS]
    sparse = len(many) > 1 and many[0] * many[1] > 4 * summary.sizes["condition"]
    return sparse or bool(sampled_factors(summary))


def is_rate(summary: xr.Dataset, measure: str) -> bool:
    """Whether a measure is a share of the replications, or a difference of such."""
    return bool(summary[measure].attrs.get("rate"))

"""Make `.sel(method="welch")` an error on our Datasets, where xarray would select nothing.

`method`, `tolerance` and `drop` are options of xarray's `sel`, which ignores any that it has no use
for. A subclass cannot catch this: `xr.where` and `xr.merge` return plain objects, and `xr.testing`
refuses to compare a subclass with one. So `Dataset.sel`, which an array's `sel` calls too, gets a
check in front. It applies only to data with our mark, which travels with the coordinates.
"""

from functools import cache, wraps
from typing import Any

import xarray as xr

from simstudy.errors import InputError

_MARK = "simstudy"
_INEXACT_MATCHES = ("nearest", "pad", "ffill", "backfill", "bfill")


def guarded(dataset: xr.Dataset) -> xr.Dataset:
    """Mark a Dataset, and so all that is derived from it. The mark is never saved or compared."""
    _install()
    for coordinate in dataset.coords.variables.values():
        coordinate.encoding[_MARK] = True
    return dataset


@cache
def _install() -> None:
    original = xr.Dataset.sel

    @wraps(original)
    def sel(self: xr.Dataset, *arguments: Any, **keywords: Any) -> xr.Dataset:
        if any(_MARK in each.encoding for each in self.coords.variables.values()):
            _check(self, keywords.get("method"), keywords.get("tolerance"), keywords.get("drop"))
        return original(self, *arguments, **keywords)

    xr.Dataset.sel = sel  # type: ignore[method-assign, assignment]


def _check(data: xr.Dataset, method: Any, tolerance: Any, drop: Any) -> None:
    if method is not None:
        if not isinstance(method, str) or method not in _INEXACT_MATCHES:
            raise _refusal("method", method)
        if tolerance is None and "method" in data.indexes and method in data.indexes["method"]:
            raise _refusal("method", method, " For xarray's inexact match, give a tolerance too.")
    elif tolerance is not None and "tolerance" in data.coords:
        raise _refusal("tolerance", tolerance)
    if drop is not None and "drop" in data.dims:
        is_level = not isinstance(drop, bool) or (drop and data["drop"].dtype == bool)
        if is_level:
            raise _refusal("drop", drop)


def _refusal(name: str, value: Any, more: str = "") -> InputError:
    level = f'"{value}"' if isinstance(value, str) else repr(value)
    return InputError(
        f".sel({name}={level}) does not select: xarray takes `{name}` for an option of its own. "
        f'Use a dict, with any other levels in it too: .sel({{"{name}": {level}}}).{more}'
    )

"""Find the levels that a declaration names in a summary."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.design.settings import Label
from simstudy.design.variants import methods_named
from simstudy.errors import suggest
from simstudy.report.numbers import is_number, label_text
from simstudy.report.specs import AnySpec, Spec
from simstudy.summary.tidy import dimension_names, levels, measure_names


def select(data: xr.Dataset, spec: Spec) -> xr.Dataset:
    """The levels in `spec.select` that exist, in its order. Every dimension stays one."""
    for name, wanted in spec.select.items():
        if name not in data.coords or not data[name].dims:
            continue
        codes, labels = levels(data[name])
        if not (found := _found(name, list(labels), wanted)):
            first = label_text(wanted[0] if isinstance(wanted, list) else wanted)
            spec.refuse(f'{name} has no level "{first}". {suggest(first, map(label_text, labels))}')
        positions = np.concatenate([np.flatnonzero(codes == code) for code in found])
        data = data.isel({data[name].dims[0]: positions})
    return data


def fitted(summary: xr.Dataset, spec: AnySpec) -> AnySpec:
    """A declaration fitted to the design as it now is.

    A name that is no longer a factor is dropped. So is a list in `select` that has no level left,
    and all the levels are then shown.
    """
    for name in spec.measure_names:
        if name not in measure_names(summary):
            spec.refuse(f'the summary has no measure "{name}".')
    known = [*dimension_names(summary, spec.measure_names), "measure"]
    chosen = {
        name: wanted
        for name, wanted in spec.select.items()
        if name in known
        and (
            name == "measure"
            or not isinstance(wanted, list)
            or _found(name, list(levels(summary[name])[1]), wanted)
        )
    }
    places: dict[str, Any] = {
        place: tuple(name for name in getattr(spec, place) if name in known)
        for place in spec.places
    }
    caption = spec.caption
    for name in {*spec.placed, *spec.select} - set(known):
        caption = caption.replace(f"{{{name}}}", "(held constant)")
    return replace(spec, select=chosen, caption=caption, **places)


def method_position(summary: xr.Dataset, spec: Spec, method: Label) -> int:
    """Where a method stands in a summary's "method" dimension."""
    methods = summary["method"].to_numpy().tolist() if "method" in summary.dims else []
    if len(methods) < 2:
        spec.refuse("it compares methods, so it needs at least two.")
    if not (found := matches(methods, method)):
        spec.refuse(f'there is no method "{method}". {suggest(str(method), methods)}')
    return found[0]


def _found(name: str, labels: list[Any], wanted: Label | list[Label]) -> list[int]:
    wanted = wanted if isinstance(wanted, list) else [wanted]
    if name == "method":  # A varied method's name stands for all its levels.
        wanted = [*methods_named(map(label_text, wanted), map(label_text, labels))]
    return list(dict.fromkeys(code for level in wanted for code in matches(labels, level)))


def matches(labels: list[Any], level: Label) -> list[int]:
    """Where a level is. It may be typed as text, and a computed number may be off by rounding."""
    if exact := [i for i, label in enumerate(labels) if label == level]:
        return exact
    text = label_text(level)
    if spelt := [i for i, label in enumerate(labels) if label_text(label) == text]:
        return spelt
    number = pd.to_numeric(text, errors="coerce")
    scale = max(
        (abs(label) for label in labels if is_number(label) and np.isfinite(label)), default=0
    )
    return [
        i
        for i, label in enumerate(labels)
        if is_number(label) and abs(label - number) <= 1e-14 * scale
    ]

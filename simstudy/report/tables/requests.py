"""What a user asks of a run's `table`: some measures, all of them, or a declared table."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from simstudy.design.choices import parse_choice
from simstudy.errors import InputError, suggest
from simstudy.report.choosing import fitted
from simstudy.report.specs import TableSpec
from simstudy.summary.tidy import measure_names


def requested_table(
    summary: xr.Dataset,
    declared: Mapping[str, Mapping[str, Any]],
    names: str | Sequence[str] | None,
    options: Mapping[str, Any],
) -> TableSpec:
    """A measure's name wins over a declared table's. The options change what was declared."""
    measures = measure_names(summary)
    if names is None and not measures:
        raise InputError("The run has no measures. Add one to the study, and run it again.")
    if isinstance(options.get("select"), str):
        labels = {str(name): each.to_numpy().tolist() for name, each in summary.coords.items()}
        options = {**options, "select": parse_choice(options["select"], labels)}
    spec = TableSpec.parse("table", {"measures": measures if names is None else names})
    if spec.formula:
        return TableSpec.parse("metamodel", spec.to_data() | dict(options))
    if len(spec.measures) != 1 or (name := spec.measures[0]) in measures:
        return TableSpec.parse("table", spec.to_data() | dict(options))
    if name not in declared:
        hint = suggest(name, [*measures, *declared])
        raise InputError(f'The run has no measure or table "{name}". {hint}')
    return fitted(summary, TableSpec.parse(name, declared[name])).changed(options)

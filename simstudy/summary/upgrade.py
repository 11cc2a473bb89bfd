"""Read the measures that simstudy 0.1.0 left in a folder, and keep only what was right."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from simstudy.design.digest import digest, file_digest
from simstudy.summary.kinds import CUSTOM, REJECTION_RATE
from simstudy.summary.measure import Measure
from simstudy.summary.netcdf import read_netcdf
from simstudy.summary.stored import Stored


def upgraded(stored: Stored, measure: Measure) -> Measure | None:
    """A stored measure in today's form, or None if the folder no longer tells what was meant.

    0.1.0 stored an alpha that was a name as the measure's truth, where truth= could overwrite it.
    """
    if measure.kind is not REJECTION_RATE or "alpha" in measure.options:
        return measure
    if not isinstance(name := measure.truth, str) or not _is_alpha(stored, name):
        return None
    return replace(measure, truth=None, options={**measure.options, "alpha": name})


def _is_alpha(stored: Stored, name: str) -> bool:
    levels = [np.asarray(each) for each in stored.manifest.truths.get(name, ())]
    if not all(((each > 0) & (each < 1)).all() for each in levels):
        return False
    code = "\n".join(text for run in stored.store.records[-1:] for text in run.source.values())

    def given_as(option: str) -> bool:
        return bool(re.search(rf"""\b{option}\s*=\s*["']{re.escape(name)}["']""", code))

    return given_as("alpha") or not given_as("truth")


def saved_custom_values(
    stored: Stored, measures: Mapping[str, Measure], path: Path, stamp: Path
) -> dict[str, xr.DataArray]:
    """The variables of custom measures in a summary that 0.1.0 made from just these rows.

    Their functions are not stored, so they cannot be computed again. Left out are those for which
    0.1.0 chose other replications: it applied `where` to each method alone.
    """
    names = [
        name
        for name, each in measures.items()
        if each.kind is CUSTOM
        and not (each.where and (each.common or each.truth in stored.manifest.methods))
    ]
    with suppress(OSError):
        if names and stamp.read_text() == digest(_old_state(stored), file_digest(path)):
            saved = read_netcdf(path)
            return {name + end: saved[name + end] for name in names for end in ("", "_mcse", "_n")}
    return {}


def _old_state(stored: Stored) -> str:
    design: dict[str, Any] = json.loads(stored.store.manifest_path.read_bytes())
    design |= {"file": None, "tables": {}, "figures": {}}
    text = json.dumps(design, separators=(",", ":"))
    return digest("0.1.0", text, stored.row_counts(), sorted(stored.writers))

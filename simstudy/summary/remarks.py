"""What a reader must be told of how a measure treated each method. A summary carries it."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from simstudy.summary.formulas import Arrays
from simstudy.summary.kinds import RANK
from simstudy.summary.measure import Measure


class Remarks:
    """Gathers, over a measure's cells, the methods that lack something that it reads."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._lacking: dict[Any, list[str]] = {}
        self._normal: set[Any] = set()
        self._others: dict[Any, str] = {}

    def lacks(self, method: Any, outputs: Sequence[str]) -> None:
        self._lacking[method] = list(outputs)

    def add(self, method: Any, remark: str) -> None:
        """A remark that takes the place of any other on the method."""
        self._others[method] = remark

    def on(self, method: Any) -> list[str]:
        """The remark that was added on a method, if any, as a sentence."""
        return [f'The method "{method}" {self._others[method]}.'] if method in self._others else []

    def saw(self, method: Any, outputs: Arrays, *, normal: bool) -> None:
        """Some cells of a method. An output is lacking until one of them has a value for it."""
        needed = self._measure.required
        blank = self._lacking.get(method, list(needed.values()))
        found = [
            name
            for role, name in needed.items()
            if name in blank and not np.isnan(outputs[role]).all()
        ]
        self._lacking[method] = [name for name in blank if name not in found]
        if normal:
            self._normal.add(method)

    def attrs(self, exempt: Collection[Any] = ()) -> dict[str, Any]:
        """The attributes of the measure's variable in a summary."""
        measure = self._measure
        remarks = {
            str(method): f"has no {measure.outputs['df']}, so its intervals are normal"
            for method in sorted(self._normal, key=str)
        }
        for method, outputs in self._lacking.items():
            if outputs and method not in exempt:
                remarks[str(method)] = f"has no {' or '.join(outputs)}, so it is left out"
        remarks |= {str(method): remark for method, remark in self._others.items()}
        drops_failures = measure.kind is RANK and measure.common
        attrs = {
            "where": measure.where,
            "common": int(measure.common),
            "counts_failures": int(measure.kind.counts_failures and not drops_failures),
            "remarks": json.dumps(remarks) if remarks else None,
        }
        return {key: value for key, value in attrs.items() if value}


def method_remarks(
    summary: xr.Dataset, titles: Mapping[str, str], method_texts: Mapping[str, str]
) -> list[str]:
    """A sentence for each remark on the summary's methods, in the measures that have titles."""
    if "method" not in summary.coords:
        return []
    shown = [str(method) for method in np.atleast_1d(summary["method"].to_numpy())]
    measures = defaultdict(list)
    for name, title in titles.items():
        for method, remark in json.loads(summary[name].attrs.get("remarks", "{}")).items():
            if method in shown:
                measures[f'"{method_texts.get(method, method)}" {remark}'].append(title)
    return [f"In {', '.join(names)}: the method {text}." for text, names in measures.items()]

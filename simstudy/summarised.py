"""A folder's summary: the saved one while it is up to date, and else one from the store."""

import warnings
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import xarray as xr

from simstudy.store.manifest import Manifest
from simstudy.store.store import Store
from simstudy.summary import counts, upgrade
from simstudy.summary.estimates import Functions, summarise_store
from simstudy.summary.keywords import guarded
from simstudy.summary.kinds import CUSTOM
from simstudy.summary.measure import Measure
from simstudy.summary.netcdf import read_netcdf
from simstudy.summary.stamp import SummaryStamp
from simstudy.summary.stored import Stored
from simstudy.summary.tidy import measure_names


class Summarised:
    """The part of `Results` that knows the measures, and gives their values."""

    def __init__(
        self, manifest: Manifest, store: Store, functions: Functions | None = None
    ) -> None:
        self._manifest = manifest
        self.name = manifest.name
        self.seed = manifest.seed
        self.folder = store.folder.parent
        self._stored = Stored(manifest, store)
        self._files_read: dict[str, str] = {}  # By the measures' own functions.
        self._functions = functions or {}
        self._measures: dict[str, Measure] = {}
        # A SimDesign script's Summarise gives measures whose names are known only once it has run.
        self._declared = {k: v for k, v in manifest.measures.items() if v["kind"] != "simdesign"}
        self._summarise = [v for k, v in manifest.measures.items() if k not in self._declared]
        for name, data in self._declared.items():
            if current := upgrade.upgraded(self._stored, Measure.from_data(data)):
                self._measures[name] = current

    @cached_property
    def summary(self) -> xr.Dataset:
        """Each measure with its `_mcse` and `_n`, and the counts of replications."""
        if self._saved_summary is not None:
            return self._saved_summary
        if lacking := self._lacking_code():
            warnings.warn(f"{lacking} They are left out.", stacklevel=3)
        measures = {name: each for name, each in self._measures.items() if self._computable(name)}
        runs_code = self._functions or self._summarise
        with self._stamp.noting_files(self._files_read) if runs_code else nullcontext():
            summary = summarise_store(self._stored, measures, self._functions, self._counts)
            for declared in self._summarise:
                from simstudy.r.summarising import with_summarise

                summary = with_summarise(summary, self._stored, declared)
        for name, saved in self._saved_custom_values.items():
            summary[name].values = saved.to_numpy()
        return summary

    @property
    def _stamp(self) -> SummaryStamp:
        return SummaryStamp(self._stored, self.folder)

    @cached_property
    def _counts(self) -> dict[str, Any]:
        return counts.count(self._stored)

    @cached_property
    def _saved_summary(self) -> xr.Dataset | None:
        """summary.nc, if it was made from just the rows, measures and files that there are now."""
        with suppress(OSError):
            if self._stamp.holds():
                self._files_read = self._stamp.files()
                return guarded(read_netcdf(self._stamp.summary))
        return None

    @cached_property
    def _saved_custom_values(self) -> dict[str, xr.DataArray]:
        codeless = {k: each for k, each in self._measures.items() if k not in self._functions}
        files = self._stamp.summary, self._stamp.path
        return upgrade.saved_custom_values(self._stored, codeless, *files)

    def _described_measures(self) -> dict[str, Measure]:
        of_summarise = Measure(CUSTOM, options={"description": "a value of the script's Summarise"})
        names = measure_names(self.summary) if self._summarise else []
        return dict.fromkeys(names, of_summarise) | self._measures

    def _computable(self, name: str) -> bool:
        if name not in self._measures:
            return False
        if self._measures[name].kind is not CUSTOM:
            return True
        return name in self._functions or name in self._saved_custom_values

    def _lacking_code(self) -> str | None:
        names = [name for name in self._declared if not self._computable(name)]
        if not names:
            return None
        file = self._manifest.file or "FILE"
        return (
            f"The saved summary is out of date, and some measures ({', '.join(names)}) need "
            f'the study\'s code: run `simstudy report "{self.folder}" --study "{file}"`, or pass '
            "study= to simstudy.open."
        )

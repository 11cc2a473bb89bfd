"""Everything that a run leaves in its folder, beside the store."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.locks import HDF5_LOCK

from simstudy.atomic import replacing
from simstudy.errors import InputError
from simstudy.report.csvfile import write_csv
from simstudy.report.defaults import default_figures, default_tables
from simstudy.report.folder import REPORT, OutputFolder
from simstudy.report.numbers import label_text
from simstudy.report.run_page import run_page
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.report.tables.make import make_table
from simstudy.report.tables.model import Table
from simstudy.report.view import AnySpec, pieces
from simstudy.summary.measure import Measure
from simstudy.summary.tidy import tidy
from simstudy.summary.used import UsedValues

_LISTED_BY_0_1_0 = "store/outputs.json"
_STAMP = "store/outputs.stamp"
ALWAYS_WRITTEN = ("summary.nc", "summary.csv", REPORT)


@dataclass(frozen=True)
class RunOutputs:
    """
    Attributes
    ----------
    failures
        A row for each distinct error or warning: method, kind, error, message, count, traceback.
    design, provenance
        Rows to show in the report. The provenance's "source" is the study's code.
    """

    name: str
    summary: xr.Dataset
    measures: Mapping[str, Measure]
    tables: Sequence[TableSpec]
    figures: Sequence[FigureSpec]
    replications: Callable[[Measure], UsedValues] | None
    failures: pd.DataFrame
    design: Mapping[str, str]
    provenance: Mapping[str, str]


def are_current(folder: Path, stamp: str) -> bool:
    """Whether the outputs were written in full with this stamp, and are all still there."""
    paths = [folder / name for name in (_STAMP, *ALWAYS_WRITTEN, *_output_folder(folder).earlier)]
    return all(path.is_file() for path in paths) and paths[0].read_bytes() == stamp.encode()


def write_outputs(folder: Path, run: RunOutputs, stamp: str = "") -> list[str]:
    """Write the summary, tables, figures and report, and remove our own that are out of date.

    A declared table or figure that cannot be made, or would replace a user's file, is left out.
    The reasons are returned.
    """
    files = _output_folder(folder)
    files.claim(ALWAYS_WRITTEN)
    (folder / _STAMP).unlink(missing_ok=True)
    _write_netcdf(run.summary.drop_vars("seconds"), folder / "summary.nc")
    write_csv(tidy(run.summary), folder / "summary.csv")

    stems = _Stems(files)
    problems: list[str] = []
    tables: list[Table] = []
    declared = _fitted(run.summary, run.tables, problems)
    for summary, table_spec in declared if run.tables else default_tables(run.summary):
        suffixes = [".md", ".tex", ".csv", *([".docx"] if table_spec.word else [])]
        try:
            tables.append(table := make_table(summary, table_spec))
            stem = stems.claim("tables", table_spec.name, suffixes)
        except InputError as error:
            problems.append(str(error))
            continue
        for suffix in suffixes:
            table.save(stem.with_name(stem.name + suffix))
    figures = list(_write_figures(run, stems, problems))
    page = run_page(
        run.name, run.summary, run.measures, tables, figures, run.failures, problems,
        design=run.design, provenance=run.provenance,
    )  # fmt: skip
    page.save(folder / REPORT)
    files.remove_stale()
    if not problems:
        with replacing(folder / _STAMP) as partial:
            partial.write_bytes(stamp.encode())
    return problems


def _write_netcdf(summary: xr.Dataset, path: Path) -> None:
    # netCDF cannot hold numbers and words in one array.
    mixed = {
        name: (labels.dims, [label_text(label) for label in labels.to_numpy()])
        for name, labels in summary.coords.variables.items()
        if labels.dtype == object and not all(isinstance(label, str) for label in labels.to_numpy())
    }
    # `to_netcdf` would import Dask's scheduler, and with a client open, ask it for a lock.
    with replacing(path) as partial, H5NetCDFStore.open(str(partial), "w", lock=HDF5_LOCK) as file:
        summary.assign_coords(mixed).dump_to_store(file)


def _write_figures(
    run: RunOutputs, stems: "_Stems", problems: list[str]
) -> Iterator[tuple[bytes, str]]:
    declared = _fitted(run.summary, run.figures, problems)
    for summary, spec in declared if run.figures else default_figures(run.summary):
        from simstudy.report.figures.make import (
            make_figure,  # matplotlib takes half a second to load
        )
        from simstudy.report.figures.style import save_figure

        try:
            figure = make_figure(summary, spec, run.replications, run.measures)
            stem = stems.claim("figures", spec.name, [".pdf", ".png"])
        except InputError as error:
            problems.append(str(error))
            continue
        yield save_figure(figure, stem), figure.caption


def _fitted(
    summary: xr.Dataset, specs: Iterable[AnySpec], problems: list[str]
) -> Iterator[tuple[xr.Dataset, AnySpec]]:
    for spec in specs:
        try:
            yield from ((summary, piece) for piece in pieces(summary, spec))
        except InputError as error:
            problems.append(str(error))


def _output_folder(path: Path) -> OutputFolder:
    try:
        listed = [*ALWAYS_WRITTEN, *json.loads((path / _LISTED_BY_0_1_0).read_bytes())]
    except (OSError, ValueError):
        listed = []
    return OutputFolder(path, "run", unrecorded=listed)


class _Stems:
    """Gives each table and figure files of its own, even where letter case makes no difference."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder
        self._taken: set[str] = set()

    def claim(self, subfolder: str, name: str, suffixes: Sequence[str]) -> Path:
        stem = wanted = f"{subfolder}/" + re.sub(r"[^\w .-]|^\W", "_", name)
        number = 1
        while stem.casefold() in self._taken:
            number += 1
            stem = f"{wanted}_{number}"
        self._taken.add(stem.casefold())
        self._folder.claim(stem + suffix for suffix in suffixes)
        return self._folder.path / stem

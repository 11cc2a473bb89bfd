"""Everything that a run leaves in its folder, beside the store."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import xarray as xr

from simstudy.atomic import replacing
from simstudy.design.digest import digest, file_digest
from simstudy.design.grid import apart
from simstudy.errors import InputError
from simstudy.imports import import_quickly
from simstudy.report.background import in_background
from simstudy.report.csvfile import write_csv
from simstudy.report.defaults import default_figures, default_tables
from simstudy.report.figures import FOR_FIGURES, write_files
from simstudy.report.figures.tools import note_tools
from simstudy.report.folder import REPORT, OutputFolder
from simstudy.report.numbers import label_text
from simstudy.report.run_page import closing_sections, run_page
from simstudy.report.specs import AnySpec, FigureSpec, TableSpec
from simstudy.report.tables.make import make_table
from simstudy.report.tables.model import Table
from simstudy.report.view import pieces
from simstudy.summary.measure import TIMINGS, Measure
from simstudy.summary.netcdf import write_netcdf
from simstudy.summary.tidy import tidy

_LISTED_BY_0_1_0 = "store/outputs.json"
_STAMP = "store/outputs.stamp"
ALWAYS_WRITTEN = ("summary.nc", "summary.csv", REPORT)
_UNFINISHED = "unfinished run"
_PARTIAL = (
    "These are partial results, written at {} while the run went on. The files in tables/ and "
    "figures/, and methods.md, are written only when it ends."
)


@dataclass(frozen=True)
class RunOutputs:
    """All that a run's outputs are made from.

    Attributes
    ----------
    summary
        Its measures carry their sources, for the tables and figures that read replications.
    failures
        A row for each distinct error or warning: method, kind, error, message, count, traceback.
    design, provenance
        Rows to show in the report. The provenance's "source" is the study's code.
    is_partial
        Whether the run goes on. Tables and figures then stand only in the report, which says so.
    """

    name: str
    summary: xr.Dataset
    measures: Mapping[str, Measure]
    tables: Sequence[TableSpec]
    figures: Sequence[FigureSpec]
    failures: pd.DataFrame
    design: Mapping[str, str]
    provenance: Mapping[str, str]
    is_partial: bool = False


class _Drawing(NamedTuple):
    """A finished figure, with the contents of its files by suffix."""

    name: str
    caption: str
    files: dict[str, bytes]


def are_current(folder: Path, stamp: str) -> bool:
    """Whether the outputs were written in full with this stamp, and are all still there."""
    paths = [folder / name for name in (_STAMP, *ALWAYS_WRITTEN, *run_folder(folder).earlier)]
    return all(path.is_file() for path in paths) and paths[0].read_bytes() == _sealed(folder, stamp)


def _sealed(folder: Path, stamp: str) -> bytes:
    """A stamp that shows damage to the summary or the report. A table may be polished by hand."""
    return digest(stamp, *(file_digest(folder / name) for name in ALWAYS_WRITTEN)).encode()


def write_outputs(
    folder: Path, run: RunOutputs, stamp: str = "", meanwhile: Callable[[], object] = lambda: None
) -> list[str]:
    """Write the summary, tables, figures and report, and remove our own that are out of date.

    A declared table or figure that cannot be made, or would replace a user's file, is left out.
    The reasons are returned. `meanwhile` is other work, to do while the figures are drawn.
    """
    files = run_folder(folder)
    files.claim(ALWAYS_WRITTEN)
    (folder / _STAMP).unlink(missing_ok=True)
    stems = None if run.is_partial else _Stems(files)
    problems: list[str] = []
    table_plans = _plans(run.summary, run.tables, default_tables, problems)
    figure_plans = _plans(run.summary, run.figures, default_figures, problems)

    # Another core draws the first half of the figures, while this one does all the rest.
    half = math.ceil(len(figure_plans) / 2)
    draw_first_half = partial(_draw, run, figure_plans[:half])
    with in_background(draw_first_half) if half else nullcontext(draw_first_half) as first_half:
        _write_summary(run, folder)
        tables = list(_write_tables(table_plans, stems, problems))
        closing = closing_sections(run.summary, run.failures, run.provenance)
        meanwhile()
        second_half = _draw(run, figure_plans[half:])
        if figure_plans and not run.is_partial:
            note_tools(folder, "run")
        figures = list(_write_figures(first_half() + second_half, stems, problems))
        # The fork ends in its own time, while the page is written.
        name, warnings = run.name, problems
        if run.is_partial:
            now = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
            name, warnings = f"{name} (partial)", [_PARTIAL.format(now), *problems]
        page = run_page(name, run.summary, run.measures, run.design, warnings, tables, figures)
        page.extend(closing)
        page.save(folder / REPORT)

    if not run.is_partial:
        files.remove_stale()
        if not problems:
            with replacing(folder / _STAMP) as path:
                path.write_bytes(_sealed(folder, stamp))
    return problems


def _write_summary(run: RunOutputs, folder: Path) -> None:
    summary, frame = run.summary.drop_vars(TIMINGS), tidy(run.summary)
    if run.is_partial:
        summary = summary.assign_attrs(partial=_UNFINISHED)
        frame[apart("partial", frame.columns)] = _UNFINISHED
    _write_netcdf(summary, folder / "summary.nc")
    write_csv(frame, folder / "summary.csv")


def _write_netcdf(summary: xr.Dataset, path: Path) -> None:
    # netCDF cannot hold numbers and words in one array.
    mixed = {
        name: (labels.dims, [label_text(label) for label in labels.to_numpy()])
        for name, labels in summary.coords.variables.items()
        if labels.dtype == object and not all(isinstance(label, str) for label in labels.to_numpy())
    }
    write_netcdf(summary.assign_coords(mixed), path)


def _plans(
    summary: xr.Dataset,
    declared: Sequence[AnySpec],
    defaults: Callable[[xr.Dataset], Iterable[tuple[xr.Dataset, AnySpec]]],
    problems: list[str],
) -> list[tuple[xr.Dataset, AnySpec]]:
    """Each table or figure to make, with the part of the summary that it is made from."""
    if not declared:
        return list(defaults(summary))
    plans = []
    for spec in declared:
        try:
            plans += [(summary, piece) for piece in pieces(summary, spec)]
        except InputError as error:
            problems.append(str(error))
    return plans


def _write_tables(
    plans: Iterable[tuple[xr.Dataset, TableSpec]], stems: "_Stems | None", problems: list[str]
) -> Iterator[Table]:
    for summary, spec in plans:
        suffixes = [".md", ".tex", ".csv", *([".docx"] if spec.word else [])]
        try:
            yield (table := make_table(summary, spec))
            if stems is None:
                continue
            stem = stems.claim("tables", spec.name, suffixes)
        except InputError as error:
            problems.append(str(error))
            continue
        for suffix in suffixes:
            table.save(stem.with_name(stem.name + suffix))


def _draw(
    run: RunOutputs, plans: Sequence[tuple[xr.Dataset, FigureSpec]]
) -> list[_Drawing | InputError]:
    """Each figure, or the reason why it cannot be made. No file is written."""
    if not plans:
        return []
    import_quickly(*FOR_FIGURES)
    from simstudy.report.figures.make import make_figure
    from simstudy.report.figures.style import render

    drawings: list[_Drawing | InputError] = []
    for summary, spec in plans:
        try:
            figure = make_figure(summary, spec, run.measures)
        except InputError as error:
            drawings.append(error)
        else:
            drawings.append(_Drawing(spec.name, figure.caption, render(figure)))
    return drawings


def _write_figures(
    drawings: Iterable[_Drawing | InputError], stems: "_Stems | None", problems: list[str]
) -> Iterator[tuple[bytes, str]]:
    """Gives each PNG with its caption, for the report."""
    for drawing in drawings:
        if isinstance(drawing, InputError):
            problems.append(str(drawing))
            continue
        try:
            if stems is not None:
                stem = stems.claim("figures", drawing.name, list(drawing.files))
                write_files(stem, drawing.files)
        except InputError as error:
            problems.append(str(error))
            continue
        yield drawing.files[".png"], drawing.caption


def run_folder(path: Path) -> OutputFolder:
    """The folder of a run's outputs, which 0.1.0 may have written."""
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

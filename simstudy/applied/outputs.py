"""The files that an analysis saves."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from simstudy.report.csvfile import write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def paths_among(*inputs: object) -> tuple[Path, ...]:
    """The inputs that are files, which the results must not replace."""
    return tuple(Path(each).resolve() for each in inputs if isinstance(each, str | PathLike))


def file_names(tables: Iterable[str], figures: Iterable[str] = ()) -> list[str]:
    """The files that `write_files` makes of tables and figures with these names."""
    return [
        *(f"{name}.csv" for name in tables),
        *(f"figures/{name}{suffix}" for name in figures for suffix in (".pdf", ".png")),
    ]


def write_files(
    folder: Path, tables: Mapping[str, pd.DataFrame], figures: Mapping[str, "Figure"]
) -> dict[str, bytes]:
    """Write the tables and figures, and return each figure's PNG for the report."""
    images = {}
    # Millions of rows take as long to write as the figures take to draw.
    with ThreadPoolExecutor(1) as beside:
        written = [
            beside.submit(write_csv, tables[name], folder / f"{name}.csv") for name in tables
        ]
        for name, figure in figures.items():
            from simstudy.report.figures.style import save_figure  # matplotlib is slow to load

            images[name] = save_figure(figure, folder / "figures" / name)
        for table in written:
            table.result()
    return images

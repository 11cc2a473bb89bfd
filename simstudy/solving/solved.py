"""What `Study.solve` returns, and the files that it writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.design.grid import apart
from simstudy.report.csvfile import write_csv
from simstudy.report.figures.tools import note_tools
from simstudy.report.folder import OutputFolder
from simstudy.report.page import Page
from simstudy.report.tables.model import Table
from simstudy.solving.answer import ABOVE, BELOW, NO_VALUES, NOT_MONOTONE, SOLVED
from simstudy.solving.question import Question
from simstudy.solving.rounds import Row
from simstudy.summary.keywords import guarded
from simstudy.summary.measure import Measure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = "solution.html"
_TABLES = [f"tables/solution{suffix}" for suffix in (".md", ".tex", ".docx")]
_FILES = [
    "solution.csv",
    "points.csv",
    PAGE,
    *_TABLES,
    "figures/solution.pdf",
    "figures/solution.png",
]
_COLUMNS = ("crossing", "low", "high", "value", "n_replications", "status", "n_failed")
_BLANKS = {"n_replications": 0, "status": "", "n_failed": 0}
_MANY_FAILURES = 0.05
_MOST_PRINTED = 60


class Solved:
    """The value of a setting at which a measure meets a target, by condition and method."""

    def __init__(
        self,
        name: str,
        seed: int,
        folder: Path,
        question: Question,
        measure: Measure,
        rows: list[Row],
        on_methods: Sequence[str] = (),
    ) -> None:
        self._on_methods = on_methods
        self.name, self.seed, self.folder = name, seed, folder
        self._question, self._measure, self._rows = question, measure, rows
        self._keys = [
            {**question.labels(row.condition), "method": row.method, **row.element} for row in rows
        ]
        self._names = {each: apart(each, self._keys[0]) for each in _COLUMNS}

    @cached_property
    def frame(self) -> pd.DataFrame:
        """What solution.csv holds: a row for each other condition and method."""
        frame = pd.DataFrame(map(self._answer, self._rows), columns=_COLUMNS)
        if self._question.axis.unit:
            frame["value"] = frame["value"].astype("Int64")
        return pd.concat([pd.DataFrame(self._keys), frame.rename(columns=self._names)], axis=1)

    @cached_property
    def solution(self) -> xr.Dataset:
        """The same over the other factors, or "condition" if they are no grid, and "method"."""
        keys, others = pd.DataFrame(self._keys), self._question.others.conditions
        coords: dict[str, Any] = {}
        if others.explicit:
            for k, (name, labels) in enumerate(others.factors.items()):
                coords[name] = "condition", pd.Index(labels).to_numpy()[others.positions[:, k]]
            keys = keys.drop(columns=list(others.factors))
            keys.insert(0, "condition", [row.condition for row in self._rows])
        levels = {"condition": range(len(others)), **others.factors}
        indexes = {dim: pd.Index(levels.get(dim, keys[dim].unique())) for dim in keys}
        places = tuple(index.get_indexer(keys[dim]) for dim, index in indexes.items())
        variables = {}
        for column, name in self._names.items():
            blank = _BLANKS.get(column, np.nan)
            kind = object if column == "status" else type(blank)
            values = np.full([len(index) for index in indexes.values()], blank, dtype=kind)
            values[places] = self.frame[name].to_numpy(dtype=kind, na_value=blank)
            variables[name] = list(indexes), values
        coords |= {dim: index.to_numpy() for dim, index in indexes.items()}
        return guarded(xr.Dataset(variables, coords))

    @cached_property
    def points(self) -> pd.DataFrame:
        """What points.csv holds: the measure at each value that each search tried."""
        setting, measure = self._question.setting, self._question.measure
        frames = [
            pd.DataFrame(
                {
                    **keys,
                    setting: row.points.setting.astype(int if self._question.axis.unit else float),
                    measure: row.points.value,
                    f"{measure}_mcse": row.points.mcse,
                    "n_replications": row.n_done,
                    "n_failed": row.n_failed,
                }
            )
            for keys, row in zip(self._keys, self._rows, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def remarks(self) -> list[str]:
        """A sentence for each kind of row that needs a second look, and a run's on the methods."""
        counts = Counter(text for row in self._rows for text in self._doubts(row))
        on_rows = [f"In {n:,} of {len(self._rows):,} row(s), {text}" for text, n in counts.items()]
        return [*on_rows, *self._on_methods]

    def table(self) -> Table:
        """A table to print or `.save()`."""
        question, names = self._question, self._names
        frame = self.frame.set_index(list(self._keys[0]))
        half_widths = (frame[names["high"]] - frame[names["low"]]).dropna() / 2
        finest = half_widths[half_widths > 0].min()
        digits = int(np.clip(1 - np.floor(np.log10(finest)), 1, 8)) if finest > 0 else None
        shown = {
            names["value"]: question.setting if question.axis.unit else None,
            names["crossing"]: "Crossing" if question.axis.unit else question.setting,
            names["low"]: "Low",
            names["high"]: "High",
            names["n_replications"]: "Replications",
            names["n_failed"]: "Failed" if frame[names["n_failed"]].any() else None,
            names["status"]: "Status" if (frame[names["status"]] != SOLVED).any() else None,
        }
        headings = {column: heading for column, heading in shown.items() if heading}
        notes = ["Low and High bound a 95% Monte Carlo interval for the crossing."]
        if question.axis.unit:
            whole = (
                "whole number" if question.axis.unit == 1 else f"multiple of {question.axis.unit}"
            )
            notes.append(
                f"{question.setting} is the nearest {whole} that is estimated to meet the target."
            )
        frame = frame[list(headings)].rename(columns=headings)
        return Table.from_frame(frame, caption=self._title, notes=notes, digits=digits)

    def figure(self) -> "Figure":
        """The measure at each value that was tried, with the target and the crossings."""
        from simstudy.solving.figure import draw_curves

        return draw_curves(self._question, self._rows)

    def save(self, failures: pd.DataFrame, facts: dict[str, str]) -> None:
        from simstudy.report.figures.style import save_figure

        folder = claim_outputs(self.folder)
        write_csv(self.frame, self.folder / "solution.csv")
        write_csv(self.points, self.folder / "points.csv")
        table, figure = self.table(), self.figure()
        for name in _TABLES:
            table.save(self.folder / name)
        page = Page(f"{self.name}: {self._title}")
        for remark in self.remarks:
            page.warning(remark)
        page.table(table)
        caption = getattr(figure, "caption", "")
        page.figure(save_figure(figure, self.folder / "figures" / "solution"), caption)
        note_tools(self.folder, "solve")
        if len(failures):
            page.heading("Failures and warnings")
            page.table(Table.from_frame(failures))
        page.heading("Provenance")
        page.facts({key: value for key, value in facts.items() if key != "source"})
        page.save(self.folder / PAGE)
        folder.remove_stale()

    def __repr__(self) -> str:
        if len(self._rows) > _MOST_PRINTED:
            return f"{self._title}: {len(self._rows):,} rows, in {self.folder / 'solution.csv'}"
        return self.table().to_text()

    def _repr_html_(self) -> str:
        return self.table().to_html()

    @property
    def _title(self) -> str:
        question = self._question
        return f"Where {question.measure} reaches {question.target:g}, by {question.setting}"

    def _doubts(self, row: Row) -> Iterator[str]:
        axis, setting, answer = self._question.axis, self._question.setting, row.answer
        assert answer is not None
        if answer.status in (ABOVE, BELOW) and not answer.is_precise:
            yield (
                f"the measure does not cross the target from {axis.low:g} to {axis.high:g}, and "
                f"shows no trend. The status assumes that it rises with {setting}; if it falls, "
                "any crossing lies on the other side."
            )
        elif answer.status in (ABOVE, BELOW):
            yield (
                f"the measure does not cross the target from {axis.low:g} to {axis.high:g}. A "
                "search over a wider range reuses the replications."
            )
        elif answer.status == NOT_MONOTONE and answer.is_precise:
            yield (
                f"the measure both rises and falls with {setting}, as the power of an exact test "
                "does. The figure shows where. Run the values that matter as a grid."
            )
        elif answer.status == NOT_MONOTONE:
            yield f"the measure shows no clear trend with {setting}, so no crossing can be placed."
        elif answer.status == NO_VALUES and len(row.points.usable) > 1:
            yield (
                f"the measure has no value at some {setting}, and the crossing may lie there. "
                "points.csv says where."
            )
        elif answer.status == NO_VALUES:
            yield "the measure has too few values to search by."
        elif not answer.is_precise:
            yield "the interval is wider than the tolerance. Raise max_replications."
        n_unused = max(row.n_failed.sum(), (row.n_done - row.points.n).sum())
        if n_unused > _MANY_FAILURES * row.n_done.sum():
            yield (
                f"over {_MANY_FAILURES:.0%} of the replications failed or gave no value, and the "
                "answer rests on the others. points.csv says where."
            )

    def _answer(self, row: Row) -> tuple[Any, ...]:
        answer = row.answer
        assert answer is not None
        # Further digits differ between CPUs.
        crossing, low, high = (
            float(f"{x:.8g}") for x in (answer.crossing, answer.low, answer.high)
        )
        value = self._question.nearest_that_meets(crossing, answer.sign, self._measure)
        n_done, n_failed = int(row.n_done.sum()), int(row.n_failed.sum())
        return crossing, low, high, value, n_done, answer.status, n_failed


def claim_outputs(path: Path) -> OutputFolder:
    folder = OutputFolder(path, "solve")
    folder.claim(_FILES)
    return folder

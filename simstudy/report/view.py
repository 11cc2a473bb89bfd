"""The cells that a table or figure shows, and the words for them."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.arrays import BoolArray, IntArray
from simstudy.report.choosing import fitted, matches, select
from simstudy.report.notes import by_method, progress_notes, selection_notes, span
from simstudy.report.numbers import aligned_texts, is_number, label_text
from simstudy.report.specs import AnySpec, Spec
from simstudy.summary.tidy import NUMBERS, dimension_names, measure_names, tidy

Key = tuple[int, ...]  # a level of each of some dimensions, by its code

_MOST_PIECES = 200
_BLANK = 1 << 62  # stands in for a count of 0 while cells are listed


class View:
    """The part of a summary that one table or figure shows.

    Attributes
    ----------
    cells
        As from `tidy`, after the spec's `select`, `average` and `largest`.
    selected
        The summary after the spec's `select`.
    varying
        The dimensions that have several levels with results; "measure" is one.
    """

    def __init__(self, summary: xr.Dataset, spec: Spec, *, blanks: bool = False) -> None:
        """`blanks` keeps the cells whose replications were run, but gave the measure no value."""
        known = {name: dimension_names(summary, [name]) for name in measure_names(summary)}
        spec.check(known, settings=())
        self.spec = spec
        self.selected = selected = select(_only(summary, spec.measure_names), spec)
        cells = tidy(_with_blanks(selected) if blanks else selected, spec.measure_names)
        cells["n_replications"] %= _BLANK
        self._measures = list(spec.measure_names)
        if "measure" in spec.select:
            chosen = np.atleast_1d(spec.select["measure"])
            self._measures = [name for name in self._measures if name in chosen]
            cells = cells[cells["measure"].isin(chosen)]
        if cells.empty:
            problem = f"{' and '.join(spec.measure_names)} has no results in the chosen cells."
            titles = {name: name for name in self._measures}
            why = selection_notes(selected, titles, {})
            spec.refuse(" ".join([problem, *why]))
        self.dimensions = [*dimension_names(selected, spec.measure_names), "measure"]
        self.cells = _without_unused_levels(cells, self.dimensions)
        self._methods = list(self.cells["method"].cat.categories) if "method" in cells else []
        self._counts = cells["n_replications"][~is_exact(cells) & (cells["n_replications"] > 0)]
        self._reductions = [*self._reduce("average"), *self._reduce("largest")]
        self.varying = self._varying()
        self._texts = {name: self._level_texts(name) for name in self.dimensions}
        self._plain = {name for name, texts in self._texts.items() if all(map(_is_words, texts))}

    def only(self, cells: BoolArray) -> Self:
        """A view of some of the cells."""
        view = copy.copy(self)
        view.cells = _without_unused_levels(self.cells[cells], self.dimensions)
        view.varying = view._varying()
        view._texts = {name: view._level_texts(name) for name in self.dimensions}
        return view

    def place(self, option: str) -> list[str]:
        """The dimensions that an option of the spec names."""
        return [name for name in getattr(self.spec, option) if name in self.dimensions]

    def unplaced(self) -> list[str]:
        """Dimensions that vary and have no place yet. One table or figure is not split."""
        free = [name for name in self.varying if name not in self.spec.placed]
        return [name for name in self.place("split") if name in self.varying] + free

    def codes(self, name: str) -> IntArray:
        return np.asarray(self.cells[name].array.codes)

    def labels(self, name: str) -> list[Any]:
        return list(self.cells[name].cat.categories)

    def groups(self, names: Sequence[str]) -> tuple[IntArray, list[Key]]:
        """The combinations of levels that occur, in order, and the one that each cell has."""
        ids = np.zeros(len(self.cells), int)
        first = np.zeros(1, int)
        for name in names:
            combined = ids * (len(self.labels(name)) + 1) + self.codes(name) + 1
            _, first, ids = np.unique(combined, return_index=True, return_inverse=True)
        keys = np.array([self.codes(name)[first] for name in names]).reshape(-1, len(first))
        return ids, [tuple(key) for key in keys.T.tolist()]

    def title(self, name: str) -> str:
        """What a factor or a measure is called."""
        return self.spec.labels.get(name, name)

    def text(self, name: str, code: int) -> str:
        return self._texts[name][code] if code >= 0 else ""

    def rename(self, name: str, texts: Mapping[str, str]) -> None:
        """Replace the texts of some of a dimension's levels."""
        self._texts[name] = [texts.get(text, text) for text in self._texts[name]]

    def is_plain(self, name: str) -> bool:
        """Whether the levels are words that need no factor's name beside them."""
        return name in self._plain or name in ("method", "measure")

    def suits_an_axis(self, name: str) -> tuple[bool, bool, int]:
        """A key to sort dimensions by: best are numbers with many levels."""
        return name != "method", all(map(is_number, self.labels(name))), len(self.labels(name))

    def named(self, names: Sequence[str], key: Key, separator: str = ", ") -> str:
        """Levels in words that stand alone: "welch, n = 10"."""
        return separator.join(
            ("" if self.is_plain(name) else f"{self.title(name)} = ") + self.text(name, code)
            for name, code in zip(names, key, strict=True)
            if code >= 0
        )

    def caption(self, default: str) -> str:
        """The spec's caption, with {factor} replaced by the levels shown."""
        caption = self.spec.caption or default
        for name in self.dimensions:
            caption = caption.replace(f"{{{name}}}", ", ".join(self._texts[name]))
        return caption

    def notes(self) -> list[str]:
        """What a reader must know: the levels held fixed, and which replications were used."""
        shown = set(self.spec.placed) - set(self.spec.split)
        shown |= {name for name in self.dimensions if f"{{{name}}}" in self.spec.caption}
        fixed = [
            f"{self.title(name)} = {self.text(name, self.codes(name)[0])}"
            for name in self.dimensions[:-1]
            if name not in self.varying and name not in shown
        ]
        notes = [f"For {', '.join(fixed)}."] if fixed else []
        notes += self._reductions
        if len(self._counts):
            notes.append(f"Replications: {span(self._counts)} for each value.")
        titles = {name: self.title(name) for name in self._measures}
        method_texts = self.spec.levels.get("method", {})
        notes += selection_notes(self.selected, titles, method_texts)
        if "n_failed" in self.selected.data_vars and self._methods:
            counts = self.selected[["n_failed", "n_done", "n_planned"]]
            if "method" in counts.dims:
                # A method that always failed has no cells, so only the note can tell of it.
                failed, done = (by_method(counts, name) for name in ("n_failed", "n_done"))
                lost = (failed == done).all(axis=1) & failed.any(axis=1)
                counts = counts.isel({"method": lost | np.isin(counts["method"], self._methods)})
            counted = any("counts_failures" in self.selected[m].attrs for m in self._measures)
            notes += progress_notes(counts, method_texts, counted=counted)
        return notes

    def _varying(self) -> list[str]:
        return [name for name in self.dimensions if len(np.unique(self.codes(name))) > 1]

    def _level_texts(self, name: str) -> list[str]:
        labels = self.labels(name)
        texts = [self.title(m) for m in labels] if name == "measure" else aligned_texts(labels)
        for level, text in self.spec.levels.get(name, {}).items():
            for position in matches(labels, level):
                texts[position] = text
        return texts

    def _reduce(self, how: str) -> list[str]:
        if not (names := self.place(how)):
            return []
        self.dimensions = [name for name in self.dimensions if name not in names]
        ids, _ = self.groups(self.dimensions)
        cells = self.cells.drop(columns=names).reset_index(drop=True)
        # A cell with no result is taken first, so that it is never hidden by the others.
        largest = cells["value"].abs().fillna(np.inf).groupby(ids).idxmax()
        self.cells = cells.loc[largest]
        over = " and ".join(map(self.title, names))
        if how == "largest":
            return [f"Each value is the one farthest from zero over {over}."]
        sizes = np.bincount(ids)
        self.cells = self.cells.assign(
            value=np.bincount(ids, cells["value"]) / sizes,
            mcse=np.bincount(ids, cells["mcse"]) / sizes,
            n_replications=cells["n_replications"].groupby(ids).min().to_numpy(),
        )
        return [f"Values are averaged over {over}, and their Monte Carlo SEs are upper bounds."]


def is_exact(cells: pd.DataFrame) -> pd.Series:
    """Cells of a method that draws nothing."""
    return (cells["mcse"] == 0) & (cells["n_replications"] == 1)


def pieces(summary: xr.Dataset, spec: AnySpec) -> Iterator[AnySpec]:
    """A declaration, fitted, as one spec for each level of its `split`."""
    spec = fitted(summary, spec)
    if not spec.split or not spec.measure_names:
        yield spec
        return
    view = View(summary, spec)
    _, keys = view.groups(spec.split)
    if len(keys) > _MOST_PIECES:
        spec.refuse(
            f"split would make {len(keys):,} files; the most is {_MOST_PIECES}. Use select."
        )
    for key in keys:
        one = {
            n: view.labels(n)[code] for n, code in zip(spec.split, key, strict=True) if code >= 0
        }
        words = [v if isinstance(v, str) else f"{name}_{label_text(v)}" for name, v in one.items()]
        suffix = re.sub(r"[^\w.-]+", "_", "_".join(words)).strip("_.")[:80]
        yield replace(spec, name=f"{spec.name}_{suffix}", select={**spec.select, **one})


def _only(summary: xr.Dataset, measures: Sequence[str]) -> xr.Dataset:
    """Without the other measures, which would take time to select from."""
    others = set(measure_names(summary)) - set(measures)
    return summary.drop_vars([name + suffix for name in others for suffix in NUMBERS.values()])


def _with_blanks(summary: xr.Dataset) -> xr.Dataset:
    """Make `tidy` list the cells that were run, but have no value at any element of an output."""
    if "n_done" not in summary:
        return summary
    done, counts = summary["n_done"].variable, {}
    for name in measure_names(summary):
        n = summary[f"{name}_n"].variable
        applies = n.any([dim for dim in done.dims if dim != "method"])
        empty = ~n.any([dim for dim in n.dims if dim not in done.dims])
        counts[f"{name}_n"] = n + _BLANK * ((done > 0) & empty & applies)
    return summary.assign(counts)


def _without_unused_levels(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    return cells.assign(**{name: cells[name].array.remove_unused_categories() for name in names})


def _is_words(text: str) -> bool:
    return not re.fullmatch(r"[\W\d_e]*\d[\W\d_]*|\W*|true|false|yes|no|-?inf", text)

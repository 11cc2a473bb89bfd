"""What `analyse_subscores` returns."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.applied.outputs import check_outputs
from simstudy.applied.readers.cells import tidy
from simstudy.applied.readers.parameters import parameter_columns, score_columns
from simstudy.applied.subscores.profiles import Profile, write_profiles
from simstudy.applied.subscores.tables import Shares, summary_table
from simstudy.design.digest import file_digest
from simstudy.errors import InputError, suggest
from simstudy.irt import Items
from simstudy.report.csvfile import write_csv
from simstudy.report.tables.model import Table

_FRAMES = ("flags", "subscales", "forms", "by_length", "by_ability")
_PROFILE_PAGES = "profiles/person-*.html"
_TABLE = "tables/summary"


def output_names(calibrated: bool) -> list[str]:
    """The files that `save` writes and that could be someone's input."""
    tables = [*_FRAMES, _TABLE, *(["items"] if calibrated else [])]
    return [*(f"{name}.csv" for name in tables), "report.html"]


@dataclass(frozen=True, eq=False, repr=False)
class SubscoreAnalysis:
    """Print it for a summary, or `save` it. docs/subscores.md explains every column.

    Attributes
    ----------
    flags, subscales, forms
        A row for each person and subscale; for each subscale; for each form and subscale.
    by_length, by_ability
        Null rates by subscale length, and the number of flags by ability quintile.
    items
        The estimates, or None where a bank was given.
    level
        The level at which each tail is tested.
    misfit
        A warning if Rasch items were used although their misfit raises flags. Otherwise empty.
    """

    flags: pd.DataFrame
    subscales: pd.DataFrame
    forms: pd.DataFrame
    by_length: pd.DataFrame
    by_ability: pd.DataFrame
    items: Items | None
    level: float
    against_standard: bool
    facts: Mapping[str, str]
    misfit: str
    notes: tuple[str, ...]
    shares: Shares
    inputs: tuple[Path, ...]

    def table(self) -> Table:
        """Added value beside real and null flag rates, laid out as the CPI paper's Table 2."""
        return summary_table(self.subscales.set_index("subscale"), "Added value and flag rates")

    def profile(self, person: object) -> Profile:
        """One person's results, by their id or else their row number."""
        return self.profile_at(self._positions([person])[0])

    def profile_at(self, position: int) -> Profile:
        n_subscales = len(self.subscales)
        rows = slice(position * n_subscales, (position + 1) * n_subscales)
        own = {name: np.asarray(column[rows]) for name, column in self._columns.items()}
        return Profile.of(
            own, *self.shares.of(position, own["score"]), self.level, self.against_standard
        )

    def save(self, out: Path | str, profiles: Iterable[object] | str = ()) -> None:
        """Write the tables, figures and report, and a page for each of `profiles`, or for "all"."""
        from simstudy.applied.subscores.report import write_report

        folder = Path(out)
        check_outputs(folder, output_names(self.items is not None), self.inputs)
        chosen = self._chosen(profiles)
        frames = {name: getattr(self, name) for name in _FRAMES}
        if self.items is not None:
            frames["items"] = pd.DataFrame(
                parameter_columns(self.items) | score_columns(self.items)
            )
        flags_path = folder / "flags.csv"
        earlier_flags = (
            file_digest(flags_path)
            if any(folder.glob(_PROFILE_PAGES)) and flags_path.is_file()
            else None
        )
        # Millions of flags take as long to write as the figures take to draw.
        with ThreadPoolExecutor(1) as beside:
            written = beside.map(
                lambda name: write_csv(frames[name], folder / f"{name}.csv"), frames
            )
            table = self.table()
            for suffix in (".md", ".tex", ".csv"):
                table.save(folder / f"{_TABLE}{suffix}")
            write_report(self, folder)
            list(written)
        if earlier_flags and earlier_flags != file_digest(flags_path):
            for page in folder.glob(_PROFILE_PAGES):  # They would contradict the new flags.
                page.unlink()
        write_profiles(((at + 1, self.profile_at(at)) for at in chosen), folder / "profiles")

    def __repr__(self) -> str:
        width = min(shutil.get_terminal_size().columns, 100)
        facts = [
            textwrap.fill(f"{name:<6} {text}", width, subsequent_indent=" " * 7)
            for name, text in self.facts.items()
        ]
        notes = [textwrap.fill(f"- {note}", width, subsequent_indent="  ") for note in self.notes]
        warning = textwrap.fill(f"Warning: {self.misfit}", width) if self.misfit else ""
        parts = [warning, "\n".join(facts), self.table().to_text(), "\n".join(notes)]
        return "\n\n".join(filter(None, parts))

    @cached_property
    def _columns(self) -> dict[str, Any]:
        """Arrays, which are far quicker to slice than the frame is."""
        names = ("person", "subscale", "n_items", "flag", "low_possible", "high_possible")
        score = self.flags["score"].to_numpy(dtype=float, na_value=np.nan)
        return {"score": score, **{name: self.flags[name].values for name in names}}

    def _chosen(self, profiles: Iterable[object] | str) -> Iterable[int]:
        names = [profiles] if isinstance(profiles, str | int) else list(profiles)
        if names == ["all"]:
            return range(len(self.flags) // len(self.subscales))
        return self._positions(names) if names else ()

    def _positions(self, names: Iterable[object]) -> list[int]:
        persons = np.asarray(self._columns["person"][:: len(self.subscales)]).tolist()
        known = {str(person): position for position, person in enumerate(persons)}
        whole = map(tidy, names)
        parts = [tidy(p) for name in whole for p in ([name] if name in known else name.split(","))]
        for name in parts:
            if name not in known:
                hint = suggest(name, list(known)[:1000])
                raise InputError(f'There is no person "{name}" to write a profile for. {hint}')
        return [known[name] for name in dict.fromkeys(parts)]

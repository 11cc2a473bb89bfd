"""What a subscore analysis found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.readers.cells import tidy
from simstudy.applied.subscores.profiles import PersonProfile, Yardstick
from simstudy.applied.subscores.tables import OddPatterns, Shares, summary_table
from simstudy.errors import InputError, suggest
from simstudy.irt import Items
from simstudy.report.tables.model import Table


@dataclass(frozen=True, eq=False, repr=False)
class SubscoreResults:
    """The tables and remarks, from which the report is made. docs/subscores.md has the columns.

    Attributes
    ----------
    flags, subscales, forms
        A row for each person and subscale; for each subscale; for each form and subscale.
    by_length, by_ability
        Null rates by subscale length, and the number of flags by ability quintile.
    item_fit, item_pairs
        S-X2, infit and outfit for each item, and Q3 for each pair.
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
    reversed_from: Mapping[str, int]
    level: float
    yardstick: Yardstick
    odd_patterns: OddPatterns
    checks: ItemChecks
    facts: Mapping[str, str]
    misfit: str
    notes: tuple[str, ...]
    shares: Shares
    inputs: tuple[Path, ...]

    @property
    def item_fit(self) -> pd.DataFrame:
        return self.checks.item_fit

    @property
    def item_pairs(self) -> pd.DataFrame:
        return self.checks.item_pairs

    @property
    def persons(self) -> Any:
        """An array of each person's id, or else their row number."""
        return self._columns["person"][:: len(self.subscales)]

    def table(self) -> Table:
        """Added value beside real and null flag rates, laid out as the CPI paper's Table 2."""
        return summary_table(self.subscales.set_index("subscale"), "Added value and flag rates")

    def profile(self, person: object) -> PersonProfile:
        """One person's results, by their id or else their row number."""
        return self.profile_at(self.positions([person])[0])

    def profile_at(self, position: int) -> PersonProfile:
        n_subscales = len(self.subscales)
        rows = slice(position * n_subscales, (position + 1) * n_subscales)
        own = {name: np.asarray(column[rows]) for name, column in self._columns.items()}
        return PersonProfile.of(
            own, *self.shares.of(position, own["score"]), self.level, self.yardstick
        )

    @cached_property
    def examples(self) -> dict[str, PersonProfile]:
        """Someone with a strength and a weakness, and someone with no flag, of middling ability.

        They go unnamed, since a report travels further than the data do.
        """
        flags, n_subscales = self.flags, len(self.subscales)
        low, high, taken = (
            (marked & flags["reported"]).to_numpy().reshape(-1, n_subscales).any(axis=1)
            for marked in (flags["flag"] == "L", flags["flag"] == "H", flags["n_items"] > 0)
        )
        ability = flags["ability"][::n_subscales].clip(-1e6, 1e6)
        distance = (ability - ability.median()).abs().fillna(1e9).to_numpy()
        kinds = [low & high if (low & high).any() else low | high, taken & ~low & ~high]
        people = [np.where(kind, distance, np.inf).argmin() for kind in kinds if kind.any()]
        return {f"Examinee {n}": self.profile_at(int(at)) for n, at in enumerate(people, start=1)}

    @cached_property
    def _columns(self) -> dict[str, Any]:
        """Arrays, which are far quicker to slice than the frame is."""
        names = ("person", "subscale", "n_items", "flag", "low_possible", "high_possible")
        score = self.flags["score"].to_numpy(dtype=float, na_value=np.nan)
        return {"score": score, **{name: self.flags[name].values for name in (*names, "reported")}}

    def positions(self, names: Iterable[object]) -> list[int]:
        """Where people stand in the data, from 0. A name may be several, with commas."""
        known = {
            str(person): position
            for position, person in enumerate(np.asarray(self.persons).tolist())
        }
        whole = map(tidy, names)
        parts = [tidy(p) for name in whole for p in ([name] if name in known else name.split(","))]
        for name in parts:
            if name not in known:
                hint = suggest(name, list(known)[:1000])
                raise InputError(f'There is no person "{name}" to write a profile for. {hint}')
        return [known[name] for name in dict.fromkeys(parts)]

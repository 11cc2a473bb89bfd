"""One person's results, in words for that person."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import jinja2
import numpy as np

from simstudy.arrays import FloatArray
from simstudy.proportions import wilson_interval


class Area(NamedTuple):
    """A subscale that the person took. `share` is of its points, with a band of 1 SE each way."""

    name: str
    n_items: int
    flag: str
    low_possible: bool
    high_possible: bool
    share: float
    band: tuple[float, float]


@dataclass(frozen=True)
class PersonProfile:
    """Print it for the words alone, or show it in a notebook."""

    person: str
    areas: tuple[Area, ...]
    overall_share: float
    level: float
    against_standard: bool

    @classmethod
    def of(
        cls,
        rows: Mapping[str, np.ndarray],
        shares: FloatArray,
        overall_share: float,
        level: float,
        against_standard: bool,
    ) -> Self:
        """From the person's rows of the flags table."""
        names = ("subscale", "n_items", "flag", "low_possible", "high_possible")
        columns = zip(*(rows[name].tolist() for name in names), shares.tolist(), strict=True)
        areas = tuple(
            Area(name, n, flag, low, high, share, _band(share, n))
            for name, n, flag, low, high, share in columns
            if n
        )
        return cls(str(rows["person"][0]), areas, overall_share, level, against_standard)

    @property
    def headings(self) -> dict[str, str]:
        """What each flag is called."""
        if self.against_standard:
            return {"L": "Below the standard", "NS": "No clear difference", "H": "Above it"}
        return {"L": "Lower than expected", "NS": "As expected", "H": "Higher than expected"}

    @property
    def sentences(self) -> list[str]:
        """What the flags mean for this person."""
        if not self.areas:
            return ["No answers of yours were recorded in these areas."]
        low, high = (_joined(a.name for a in self.areas if a.flag == flag) for flag in "LH")
        if self.against_standard:
            than = "someone who just meets the standard is expected to"
            neither = "In no area was your result clearly above or below the standard."
        else:
            than = "your overall result would lead us to expect"
            neither = "You did about as well in every area as " + than + "."
        said = []
        if high:
            said.append(f"In {high}, you did better than {than}.")
        if low:
            said.append(f"In {low}, you did less well than {than}.")
        if not said:
            said.append(neither)
        elif any(area.flag == "NS" for area in self.areas):
            said.append("Elsewhere, any difference is small enough to be chance.")
        return [*said, self._advice(low)]

    def _advice(self, low: str) -> str:
        if low:
            return f"If you study further, give extra time to {low}, without dropping the rest."
        return "If you study further, cover every area, in line with its share of the test."

    def to_html(self) -> str:
        return _template().render(profile=self)

    def __str__(self) -> str:
        lines = [f"{area.name}: {self.headings[area.flag].lower()}" for area in self.areas]
        return "\n".join([*lines, "", *self.sentences])

    def _repr_html_(self) -> str:
        return self.to_html()


def page_names(persons: Mapping[int, str]) -> dict[int, str]:
    """A file for each person's page, by their position in the data."""
    names, used = {}, set()
    for position, person in persons.items():
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", person)[:60]
        # No two people may share a file, even on a disk that ignores letter case.
        if name != person or name.lower() in used:
            name += f".{position + 1}"
        used.add(name.lower())
        names[position] = f"profiles/person-{name}.html"
    return names


def _band(share: float, n_items: int) -> tuple[float, float]:
    low, high = wilson_interval(share, n_items, z=1)
    return float(low), float(high)


def _joined(names: Iterable[str]) -> str:
    *others, last = [*names] or [""]
    return f"{', '.join(others)} and {last}" if others else last


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("simstudy.applied")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["percent"] = lambda share, digits=1: f"{share:z.{digits}%}"
    return environment.get_template("profile.html")

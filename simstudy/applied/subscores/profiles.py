"""One person's results, in words for that person."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import jinja2
import numpy as np

from simstudy.arrays import FloatArray
from simstudy.proportions import wilson_interval
from simstudy.words import joined


class Yardstick(NamedTuple):
    """What a subscore is compared with, in the words of an examinee's page."""

    headings: dict[str, str]
    """What each flag is called."""
    than: str
    """It completes "you did better than"."""
    no_flag: str
    explanation: str


OWN_RESULT = Yardstick(
    {"L": "Lower than expected", "NS": "As expected", "H": "Higher than expected"},
    "your overall result would lead us to expect",
    "You did about as well in every area as your overall result would lead us to expect.",
    "Each area is compared with your own overall result, not with other people or a pass mark. An "
    "area can be “higher than expected” and still need work, or “lower than expected” and still be "
    "good.",
)
STANDARD = Yardstick(
    {"L": "Below the standard", "NS": "No clear difference", "H": "Above it"},
    "someone who just meets the standard is expected to",
    "In no area was your result clearly above or below the standard.",
    "Each area is compared with what someone who just meets the standard would score on the same "
    "questions.",
)
NORM_GROUP = Yardstick(
    {"L": "Below the group", "NS": "No clear difference", "H": "Above it"},
    "an average member of the comparison group is expected to",
    "In no area was your result clearly above or below the comparison group's average.",
    "Each area is compared with what an average member of the comparison group would score on the "
    "same questions.",
)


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
    yardstick: Yardstick
    withheld: tuple[str, ...]
    """The subscales that the person took, but that are too short to report."""

    @classmethod
    def of(
        cls,
        rows: Mapping[str, np.ndarray],
        shares: FloatArray,
        overall_share: float,
        level: float,
        yardstick: Yardstick,
    ) -> Self:
        """From the person's rows of the flags table."""
        names = ("subscale", "n_items", "flag", "low_possible", "high_possible")
        columns = zip(*(rows[name].tolist() for name in names), shares.tolist(), strict=True)
        taken = [
            Area(name, n, flag, low, high, share, _band(share, n))
            for name, n, flag, low, high, share in columns
            if n
        ]
        withheld = tuple(rows["subscale"][(rows["n_items"] > 0) & ~rows["reported"]].tolist())
        areas = tuple(area for area in taken if area.name not in withheld)
        return cls(str(rows["person"][0]), areas, overall_share, level, yardstick, withheld)

    @property
    def headings(self) -> dict[str, str]:
        """What each flag is called."""
        return self.yardstick.headings

    @property
    def sentences(self) -> list[str]:
        """What the flags mean for this person."""
        if not self.areas and not self.withheld:
            return ["No answers of yours were recorded in these areas."]
        low, high = (joined(a.name for a in self.areas if a.flag == flag) for flag in "LH")
        than, said = self.yardstick.than, []
        if high:
            said.append(f"In {high}, you did better than {than}.")
        if low:
            said.append(f"In {low}, you did less well than {than}.")
        if self.areas and not said:
            said.append(self.yardstick.no_flag)
        elif any(area.flag == "NS" for area in self.areas):
            said.append("Elsewhere, any difference is small enough to be chance.")
        if self.withheld:
            said.append(f"There are too few questions to report on {joined(self.withheld)}.")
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


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("simstudy.applied")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["percent"] = lambda share, digits=1: f"{share:z.{digits}%}"
    return environment.get_template("profile.html")

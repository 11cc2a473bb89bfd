"""The declaration of a figure."""

# ruff: noqa: RUF009  (the calls in the defaults return dataclass fields)

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from simstudy.design.keys import is_list, is_number, is_text, key
from simstudy.design.settings import Label
from simstudy.report.specs.common import Names, Spec, flag_key, is_label, texts_key

_OF_THE_SUMMARY = ("lines", "scatter", "nested_loop", "heatmap", "versus")
_OF_REPLICATIONS = ("zipper", "distribution", "paired", "bland_altman")
FIGURE_KINDS = (*_OF_THE_SUMMARY, *_OF_REPLICATIONS)


def _pair(example: str, accepts: Callable[..., bool]) -> Any:
    return key(
        example, lambda pair: is_list(pair, is_number) and len(pair) == 2 and accepts(*pair), ()
    )


@dataclass(frozen=True, kw_only=True)
class FigureSpec(Spec):
    noun = "figure"
    places = ("split", "x", "y", "by", "rows", "columns", "largest", "average")
    # The kinds that read each option, where not all do.
    _KINDS: ClassVar[Mapping[str, Names]] = {
        "x": ("lines", "scatter", "nested_loop", "heatmap", "distribution"),
        "y": ("heatmap",),
        "by": ("lines", "scatter", "nested_loop", "versus", "distribution"),
        "columns": ("lines", "scatter", "heatmap", "versus", *_OF_REPLICATIONS),
        "band": ("lines",),
        "log": ("lines", "scatter", "nested_loop", "versus", "distribution"),
        "largest": _OF_THE_SUMMARY,
        "average": _OF_THE_SUMMARY,
        "reference": (*_OF_THE_SUMMARY, "paired", "bland_altman"),
    }

    kind: str = key(f"one of {', '.join(FIGURE_KINDS)}", FIGURE_KINDS.__contains__, "lines")
    measure: Names = texts_key()
    x: Names = texts_key()
    y: Names = texts_key()
    by: Names = texts_key()
    reference: Label = key("the name of a method", is_label, "")
    band: str = key("the name of a measure", is_text, "")
    band_width: float = key("a positive number", lambda v: is_number(v) and v > 0, 2)
    intervals: bool = flag_key(True)
    target: float | None = key("a number", is_number, None)
    limits: tuple[float, ...] = _pair("[lowest, highest]", lambda low, high: low < high)
    log: Names = texts_key('"x", "y", a measure, or a list of these')
    share_y: bool = flag_key(True)
    size: tuple[float, ...] = _pair(
        "[width, height] in inches, from 1 to 50", lambda *size: 1 <= min(size) <= max(size) <= 50
    )

    @property
    def measure_names(self) -> Names:
        return tuple(dict.fromkeys([*self.measure, *([self.band] if self.band else [])]))

    def is_logged(self, measure: str) -> bool:
        """Whether a measure's values are on a log scale."""
        return "y" in self.log or (measure in self.log and measure != "x")

    def _check_alone(self) -> None:
        super()._check_alone()
        for name in set(self.log) - {"x", "y", *self.measure}:
            self.refuse(f'"log" names "{name}", but must be "x", "y" or one of its measures.')
        if not self.measure:
            self.refuse('name what it shows, as in measure = "bias".')
        for option, kinds in self._KINDS.items():
            if getattr(self, option) and self.kind not in kinds:
                self.refuse(f"{option} is for {', '.join(kinds)} figures, not {self.kind}.")
        if self.band and self.reference != "":
            self.refuse("a difference from a reference has no band. Remove one of the two.")
        one_measure = self.band or self.kind in ("heatmap", *_OF_REPLICATIONS)
        if one_measure and len(self.measure) > 1:
            self.refuse("it can show only one measure. Declare a figure for each.")

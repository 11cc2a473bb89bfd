"""What a calibration of a user's responses found."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.irt.calibration import Calibration


@dataclass(frozen=True, eq=False, repr=False)
class FitResults:
    """The tables and remarks, from which the report is made."""

    items: pd.DataFrame
    scores: pd.DataFrame
    summed_scores: pd.DataFrame
    fit: pd.DataFrame
    distribution: pd.DataFrame
    checks: ItemChecks
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    calibration: Calibration
    source: str
    inputs: tuple[Path, ...]

    @property
    def item_fit(self) -> pd.DataFrame:
        return self.checks.item_fit

    @property
    def item_pairs(self) -> pd.DataFrame:
        return self.checks.item_pairs

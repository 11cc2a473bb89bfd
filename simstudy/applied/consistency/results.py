"""What a consistency analysis found."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.consistency.model import ConsistencyModel
from simstudy.arrays import FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class ConsistencyResults:
    """The tables and remarks, from which the report and the figures are made."""

    marginal: pd.DataFrame
    conditional: pd.DataFrame
    differences: pd.DataFrame | None
    dif_effect: pd.DataFrame | None
    dif_ranges: pd.DataFrame | None
    every_cut: pd.DataFrame
    by_score: pd.DataFrame
    ability_ranges: pd.DataFrame
    distribution: pd.DataFrame
    items: pd.DataFrame
    dif: pd.DataFrame | None
    linkings: pd.DataFrame | None
    fit: pd.DataFrame | None
    checks: ItemChecks | None
    scores: pd.DataFrame | None
    observed: pd.DataFrame | None
    retest: pd.DataFrame | None
    agreement: pd.DataFrame | None
    diagnosis: pd.DataFrame | None
    cuts: FloatArray
    level: float
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    model: ConsistencyModel
    source: str
    inputs: tuple[Path, ...]

    @property
    def groups_with_roc(self) -> list[str]:
        """Those whose diagnoses give both a sensitivity and a specificity."""
        if self.diagnosis is None:
            return []
        best_cuts = self.diagnosis.set_index("group")["best_cut"]
        return [group for group in self.model.groups if pd.notna(best_cuts[group])]

    @property
    def item_fit(self) -> pd.DataFrame | None:
        return None if self.checks is None else self.checks.item_fit

    @property
    def item_pairs(self) -> pd.DataFrame | None:
        return None if self.checks is None else self.checks.item_pairs

"""Set our Table 1 of the consistency paper beside the printed one.

Usage: python scripts/compare_table1.py [FOLDER], after `simstudy run consistency`.
"""

import sys
from pathlib import Path

import pandas as pd

import simstudy
from simstudy.report.numbers import NumberFormat
from simstudy.report.tables.model import Table

FACTORS = ["n_items", "n_categories", "n_draws"]
MEASURES = ["relative_difference", "empirical_sd"]
TABLE_1 = {
    "scenario": "invariant",
    "group": "pooled",
    "weighting": "uniform",
    "method": "simulation",
}

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results/consistency")
printed = pd.read_csv(Path(__file__).with_name("table1_printed.csv"), index_col=FACTORS)
summary = simstudy.open(folder).summary[MEASURES].sel(TABLE_1)
ours = summary.to_dataframe(dim_order=FACTORS)[MEASURES].reindex(printed.index)

both = pd.concat({"ours": ours, "printed": printed}, names=["source"])
text = both.map(NumberFormat(3, leading_zero=False))
cells = text["relative_difference"] + " [" + text["empirical_sd"] + "]"
wide = cells.unstack(["n_categories", "n_draws"]).swaplevel().sort_index()
wide.columns = pd.MultiIndex.from_tuples((f"{k} categories", f"{n} draws") for k, n in wide.columns)
gaps = (ours - printed).abs().max()
table = Table.from_frame(
    wide.rename_axis(["Items", "Source"]),
    caption="Table 1 of Gonzalez et al. (2021), reproduced and as printed",
    notes="Each cell: relative difference [empirical SD]. The largest gaps between the two are "
    f"{gaps['relative_difference']:.4f} and {gaps['empirical_sd']:.4f}.",
)
for suffix in (".md", ".tex", ".csv"):
    table.save(folder / "tables" / f"table1_beside_printed{suffix}")
print(table)

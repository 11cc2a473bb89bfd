"""Table 2 and Figures 1 to 3 of Feinberg and von Davier (2020), on SIMULATED tests.

The paper's data are not public. These tests have its sizes, and abilities whose spread and
correlations were chosen to resemble the reliabilities and correlations that it prints.

    python scripts/subscores_operational.py [FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

import simstudy
from simstudy.applied.subscores import figures
from simstudy.applied.subscores.tables import null_rates, summary_table
from simstudy.irt import Items, simulate_responses
from simstudy.report.csvfile import write_csv
from simstudy.report.figures.style import save_figure
from simstudy.subscores import Sitting, compare, exact_rule, point_rule

SEED = 2020
DECIMALS = 6  # in the CSV files, whose last digits would differ between CPUs
ALPHA = 0.10  # .05 a tail, the level at which the paper's printed rates arise
SUBSCALES = "ABCDEF"
# "AB" counts the items of a form that are in both A and B: Test 1's lengths sum to 319, not 300.
TEST_1 = {
    "blueprint": {"A": 60, "AB": 10, "B": 58, "C": 45, "D": 17, "E": 38, "EF": 9, "F": 63},
    "correlations": [0.98, 0.98, 0.96, 0.89, 0.96, 0.98],
    "n_items": 2278,
    "n_forms": 10,
    "n_persons": 5832,
    "ability_sd": 0.52,
}
TEST_2 = {
    "blueprint": {"A": 64, "B": 21, "C": 28, "D": 27, "E": 27, "F": 26},
    "correlations": [0.75, 0.94, 1.0, 0.98, 0.97, 0.88],
    "n_items": 193,
    "n_forms": 1,
    "n_persons": 316,
    "ability_sd": 0.75,
}
LENGTHS = (5, 10, 20, 50, 100, 200, 500, 1000, 2000)


def simulate(
    rng: np.random.Generator,
    blueprint: dict[str, int],
    correlations: list[float],
    n_items: int,
    n_forms: int,
    n_persons: int,
    ability_sd: float,
) -> tuple[pd.DataFrame, dict[str, list[str]], Items]:
    """Responses with blanks, the subscales and the bank. Each form follows the blueprint."""
    per_form = np.array(list(blueprint.values()))
    ends = np.rint(n_items * per_form.cumsum() / per_form.sum()).astype(int)
    pools = np.split(np.arange(n_items), ends[:-1])
    on_form = np.zeros((n_forms, n_items), dtype=bool)
    for form, taken in enumerate(on_form):
        for pool, count in zip(pools, per_form, strict=True):
            taken[np.roll(pool, -(form * len(pool) // n_forms))[:count]] = True
    kinds = np.repeat(list(blueprint), [len(pool) for pool in pools])

    bank, loadings = Items("rasch", b=rng.normal(size=n_items)), np.array(correlations)
    general, own = rng.normal(size=(n_persons, 1)), rng.normal(size=(n_persons, len(loadings)))
    theta = 1 + ability_sd * (loadings * general + np.sqrt(1 - loadings**2) * own)
    scores = simulate_responses(rng, bank, theta, [SUBSCALES.index(kind[0]) for kind in kinds])
    taken = on_form[np.arange(n_persons) % n_forms]
    responses = pd.DataFrame(np.where(taken, scores, np.float32("nan")), columns=bank.names)
    subscales = {
        name: [item for item, kind in zip(bank.names, kinds, strict=True) if name in kind]
        for name in SUBSCALES
    }
    return responses, subscales, bank


def null_by_length(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Null rates on unidimensional tests of four equal subscales, much as Test 1's longest are."""
    rows: dict[str, list[pd.DataFrame]] = {}
    for length in LENGTHS:
        membership = np.repeat(np.eye(4, dtype=bool), length, axis=1)
        bank = Items("rasch", b=np.tile(ndtri((np.arange(length) + 0.5) / length), 4))
        theta = rng.normal(1, TEST_1["ability_sd"], size=2 * TEST_1["n_persons"])
        sitting = Sitting.from_bank(bank, simulate_responses(rng, bank, theta))
        for name, (own, rule) in {
            "Point rule, estimated ability": (sitting, point_rule),
            "Point rule, true ability": (replace(sitting, abilities=theta), point_rule),
            "Exact rule": (sitting, exact_rule),
        }.items():
            # People are independent, so each is a replication for the Monte Carlo SE.
            rates = null_rates(compare(own, membership, rule).flags(ALPHA / 2).T[:, None])
            rows.setdefault(name, []).append(pd.DataFrame({"n_items": length, **rates}))
    return {name: pd.concat(own, ignore_index=True) for name, own in rows.items()}


def main(folder: Path) -> None:
    streams = np.random.default_rng(SEED).spawn(3)
    analyses = {}
    for name, design, rng in zip(("Test 1", "Test 2"), (TEST_1, TEST_2), streams, strict=False):
        responses, subscales, bank = simulate(rng, **design)
        analyses[name] = simstudy.analyse_subscores(
            responses, subscales, parameters=bank, alpha=ALPHA, seed=SEED
        )

    rows = {name: analysis.subscales.set_index("subscale") for name, analysis in analyses.items()}
    caption = "Value-added ratios and flag rates on two simulated tests, each tail tested at .05"
    table = summary_table(pd.concat(rows, names=["test"]), caption)
    for suffix in (".md", ".tex"):
        table.save(folder / "tables" / f"table2_simulated{suffix}")
    write_csv(table.frame.round(DECIMALS), folder / "tables" / "table2_simulated.csv")

    curves = null_by_length(streams[2])
    frame = pd.concat(curves, names=["rule"]).reset_index(level=0)
    write_csv(frame.round(DECIMALS), folder / "tables" / "figure1_simulated.csv")
    for number, figure in enumerate(
        [
            figures.length_figure(curves, ALPHA / 2),
            figures.ability_figure({name: own.by_ability for name, own in analyses.items()}),
            figures.profile_figure(analyses["Test 2"].examples),
        ],
        start=1,
    ):
        figure.supxlabel("Simulated data", x=0.99, ha="right", size=7, style="italic")
        save_figure(figure, folder / "figures" / f"figure{number}_simulated")
    print(f"{table}\n\nThe table and figures are in {folder}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "results/subscores_operational"))

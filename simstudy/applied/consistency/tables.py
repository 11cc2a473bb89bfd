"""The tables in a consistency analysis's summary and report, and how they word their cells."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from simstudy.applied.calibration.report import p_value
from simstudy.applied.calibration.tables import where
from simstudy.applied.consistency.comparisons import ESTIMATORS
from simstudy.applied.consistency.model import ACCOUNTED, IGNORED
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.arrays import FloatArray
from simstudy.report.numbers import NumberFormat, percent
from simstudy.report.tables.model import Table

INDICES = {
    "consistency": "Consistency",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "kappa": "Kappa",
    "positive_rate": "Screened positive",
}
_DIF_EFFECTS = {"consistency": "Effect of DIF", "positive_rate": "Effect of DIF on that"}
_DIF = {IGNORED: "DIF ignored", ACCOUNTED: "DIF accounted for"}
number = NumberFormat(3, leading_zero=False)


def class_names(cuts: FloatArray) -> list[str]:
    bounds = np.ceil(cuts).astype(int).tolist()
    middle = [in_runs(range(low, high)) for low, high in pairwise(bounds)]
    return [f"under {bounds[0]}", *middle, f"{bounds[-1]} or more"]


def whole_population(analysis: ConsistencyResults) -> pd.DataFrame:
    rows = where(analysis.marginal, estimator="analytic", weighting="population")
    return rows.set_index(["dif", "group"])


def doubtful_scores(analysis: ConsistencyResults, group: str) -> pd.DataFrame:
    return where(analysis.by_score, dif=analysis.model.best, group=group, rescreen=True)


def indices_table(analysis: ConsistencyResults) -> Table:
    """A column for each group, so that more groups make the summary no longer."""
    population = whole_population(analysis).loc[analysis.model.best]
    rows = {}
    for index, label in INDICES.items():
        known = population.dropna(subset=index)
        rows[label] = {group: estimate_text(row, index) for group, row in known.iterrows()}
        rows |= _comparisons(analysis, index)
    if analysis.observed is not None and len(analysis.cuts) == 1:
        observed = analysis.observed[: len(population)].query("n > 0")
        rows["Observed positive"] = {row["group"]: _rate(row) for _, row in observed.iterrows()}
    doubtful = {group: doubtful_scores(analysis, group)["score"] for group in population.index}
    rows["Screen again at"] = {
        group: in_runs(scores) if len(scores) else "no score" for group, scores in doubtful.items()
    }
    notes = [
        "Accuracy refers to the true score, not to a diagnosis, as do any sensitivity and "
        "specificity.",
        f"Screen again at scores that a retest confirms less than {percent(analysis.level)} of the "
        "time.",
    ]
    if analysis.model.has_dif:
        notes.append("The effect of DIF is the value with DIF accounted for, less that without.")
    if analysis.model.calibrations:
        notes.insert(0, "Brackets hold 95% intervals.")
    if analysis.model.flexible is not None:
        notes.insert(1, "The estimates take the trait to be normal. The intervals do not.")
    frame = pd.DataFrame(list(rows.values()), list(rows), list(population.index)).dropna(how="all")
    return Table.from_frame(
        frame.rename_axis("Index"), caption="Over the whole population", notes=notes
    )


def _comparisons(analysis: ConsistencyResults, index: str) -> dict[str, dict[str, str]]:
    """The rows under an index: its gap to the reference group's, and what DIF does to it."""
    compared = {}
    if index == "consistency" and analysis.differences is not None:
        compared["Gap to the first group"] = where(analysis.differences, dif=analysis.model.best)
    if index in _DIF_EFFECTS and analysis.model.has_dif and analysis.dif_effect is not None:
        compared[_DIF_EFFECTS[index]] = analysis.dif_effect
    return {
        label: {
            row["group"]: difference_text(row)
            for _, row in where(frame, weighting="population", index=index).iterrows()
            if pd.notna(row["difference"])
        }
        for label, frame in compared.items()
    }


def _rate(observed: pd.Series) -> str:
    """The interval stands in for a rate that blanks leave unknown."""
    rate = observed["positive_rate"]
    return estimate_text(observed, "positive_rate") if np.isnan(rate) else number(rate)


def linkings_table(linkings: pd.DataFrame) -> Table:
    labels = {"linking": "Anchors", "group": "Group", "latent_mean": "Mean θ", "latent_sd": "SD"}
    labels |= {index: INDICES[index] for index in ("consistency", "sensitivity", "specificity")}
    shown = linkings[list(labels)].dropna(axis=1, how="all").rename(columns=labels)
    sets = linkings.groupby("linking")["anchors"].first().str.replace(",", ", ")
    return Table.from_frame(
        shown.set_index(["Anchors", "Group"]),
        caption="How much the results depend on the anchors",
        notes=[
            *(f"Anchors {number}: {anchors}." for number, anchors in sets.items()),
            "The other results use the first set. What changes between sets is not settled.",
        ],
        digits={"Mean θ": 2, "SD": 2} | dict.fromkeys(INDICES.values(), 3),
    )


def dif_table(dif: pd.DataFrame) -> Table:
    labels = {"chi2": "χ²", "p_adjusted": "Adjusted p", "flagged": "DIF", "group": "Group"}
    labels |= {"signed_difference": "Points", "effect_size": "Effect size"}
    tests = dif.set_index("item").drop(columns="unsigned_difference")
    tests[["p", "p_adjusted"]] = tests[["p", "p_adjusted"]].map(p_value)
    return Table.from_frame(
        tests.rename_axis("Item").rename(columns=labels),
        caption="Likelihood-ratio tests of DIF",
        notes=[
            "An item has DIF when its Benjamini-Hochberg adjusted p is under .05.",
            "Points: how much higher the group scores on the item than members of the reference "
            "group with the same trait. The group is the one that differs most.",
            "Effect size: the mean size of that gap, in SDs of the item's score.",
        ],
        digits=2,
    )


def differences_table(differences: pd.DataFrame) -> Table:
    rows = where(differences, index="consistency")
    rows = rows[(rows["weighting"] == "population") | (rows["estimator"] == "simulation")]
    sources = {"parameters": "the item parameters", "monte_carlo": "simulation noise alone"}
    frame = pd.DataFrame(
        {
            "Group": rows["group"],
            "Interval carries": rows["uncertainty"].map(sources),
            "Difference": rows.apply(difference_text, axis=1),
        }
    )
    return Table.from_frame(
        frame.set_index(["Group", "Interval carries"]),
        caption=f"Consistency minus that of group {rows['reference'].iloc[0]}",
        notes="The second is the paper's Monte Carlo interval, on its weighted 41 points. It "
        "narrows with more draws, whatever the sample size, so judge by the first.",
    )


def by_score_table(analysis: ConsistencyResults) -> Table:
    rows = where(analysis.by_score, dif=analysis.model.best)
    near = [*rows.loc[rows["rescreen"], "score"], *np.ceil(analysis.cuts)]
    rows = rows[rows["score"].map(lambda score: np.abs(np.subtract(near, score)).min() <= 2)]
    cells = rows.assign(
        Result=np.array(class_names(analysis.cuts))[rows["class"]],
        text=rows["same_class"].map(lambda share: _chance(share, analysis.level))
        + np.where(rows["rescreen"], ": screen again", ""),
    ).rename(columns={"score": "Score"})
    wide = cells.pivot(index=["Score", "Result"], columns="group", values="text")
    wide = wide.reindex(columns=list(analysis.model.groups))
    if wide.shape[1] == 1:
        wide.columns = ["Same result on a retest"]
    return Table.from_frame(
        wide.reset_index("Result"), caption="The chance that a retest gives the same result"
    )


def estimators_table(analysis: ConsistencyResults) -> Table:
    frame = analysis.marginal.replace({"dif": _DIF, "estimator": ESTIMATORS})
    frame = frame.rename(columns=str.capitalize)
    stub = (
        ["Group", "Dif", "Estimator"] if len(analysis.model.groups) > 1 else ["Group", "Estimator"]
    )
    wide = frame.pivot_table("Consistency", stub, "Weighting", sort=False)
    labels = {"population": "Population", "sample": "Sample", "density": "MCCd", "uniform": "MCCp"}
    wide = wide[[name for name in labels if name in wide]]
    order = {"Group": list(analysis.model.groups), "Dif": [*_DIF.values()]}
    order["Estimator"] = [*ESTIMATORS.values()]
    wide = wide.sort_index(key=lambda level: level.map(order[level.name].index))
    return Table.from_frame(
        wide.rename(columns=labels).rename_axis(index={"Dif": "Model"}),
        caption="Marginal consistency by each estimator",
        notes=[
            "Report the analytic estimate for the population, the integral over the whole group. "
            "Sample is the mean over these people. MCCd and MCCp are the paper's weighted and "
            "unweighted means over 41 points from θ = -2 to 2.",
            "Rudner's estimator classifies an estimate of the trait, not the summed score, and is "
            "too low when many people have no symptoms. Livingston and Lewis's and the "
            "nonparametric one use no item response model.",
        ],
        digits=3,
        apa=True,
    )


def observed_table(observed: pd.DataFrame) -> Table:
    labels = {"n": "People", "n_complete": "With all answers", "mean": "Mean", "sd": "SD"}
    frame = observed.set_index("group").rename_axis("Group")
    shown = frame[list(labels)].rename(columns=labels)
    shown["At or above the cut"] = [
        estimate_text(row, "positive_rate") for _, row in frame.iterrows()
    ]
    shown["The model's share"] = frame["model_positive_rate"].map(number, na_action="ignore")
    shown["Coefficient alpha"] = [estimate_text(row, "alpha") for _, row in frame.iterrows()]
    if "mean_difference" in frame:
        shown["Mean, less the first group's"] = _in_points(frame, "mean_difference")
    return Table.from_frame(
        shown,
        caption="Summed scores",
        notes="The mean, the SD and alpha are of those with all answers. The share at or above "
        "the cut is of everyone, and its interval allows for blanks that could change a class.",
        digits=2,
    )


def retest_table(retest: pd.DataFrame) -> Table:
    frame = retest.set_index("group").rename_axis("Group")
    shown = pd.DataFrame({"People": frame["n"]})
    for name in ("consistency", "correlation"):
        shown[name.capitalize()] = [estimate_text(row, name) for _, row in frame.iterrows()]
    return Table.from_frame(
        shown.assign(Kappa=frame["kappa"]),
        caption="Two administrations",
        notes="Of people who answered every item both times, with 95% intervals. Remembered "
        "answers raise these values, and real change lowers them.",
        digits=3,
        apa=True,
    )


def administrations_table(retest: pd.DataFrame) -> Table:
    frame = retest.set_index("group").rename_axis("Group")
    shown = {}
    for time in ("first", "second"):
        heading, alpha = time.capitalize(), f"alpha_{time}"
        shown[heading, "Mean"], shown[heading, "SD"] = frame[f"mean_{time}"], frame[f"sd_{time}"]
        shown[heading, "Alpha"] = frame.apply(estimate_text, axis=1, name=alpha)
    shown["Change", "Mean"] = _in_points(frame, "mean_change")
    shown["Change", "p"] = frame["mean_change_p"].map(p_value, na_action="ignore")
    return Table.from_frame(
        pd.DataFrame(shown),
        caption="Summed scores at each administration",
        notes="Of the same people. The change is the second less the first, with a paired t test.",
        digits=2,
    )


def srmsr_table(fit: pd.DataFrame, groups: Iterable[str]) -> Table:
    by_group = {name: fit[f"srmsr_{name}"].tolist() for name in groups}
    frame = pd.DataFrame.from_dict(by_group, orient="index", columns=fit["model"].tolist())
    return Table.from_frame(
        frame.rename_axis("Group"),
        caption="SRMSR in each group",
        notes="The configural model lets every item differ by group, the invariant model none, and "
        "the partial model those with DIF. Chance alone makes SRMSR larger in a small group.",
        digits=3,
    )


def _in_points(frame: pd.DataFrame, name: str) -> pd.Series:
    """A difference in summed score with its limits, for each row that has one."""
    numbers = frame[[name, f"{name}_low", f"{name}_high"]].dropna(subset=name)
    texts = [
        f"{value:z.2f}" + ("" if np.isnan(low) else f" [{low:z.2f}, {high:z.2f}]")
        for value, low, high in numbers.values
    ]
    return pd.Series(texts, numbers.index, dtype=object)


def in_spans(ranges: pd.DataFrame) -> str:
    """Ranges of ability, as in "from 0.20 to 0.85 and above 3.10"."""
    return " and ".join(
        _span(low, high) for low, high in ranges[["theta_low", "theta_high"]].values
    )


def _span(low: float, high: float) -> str:
    if np.isinf(low):
        return "throughout" if np.isinf(high) else f"below {high:z.2f}"
    return f"above {low:z.2f}" if np.isinf(high) else f"from {low:z.2f} to {high:z.2f}"


def estimate_text(row: pd.Series, name: str) -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"])


def difference_text(row: pd.Series) -> str:
    return with_interval(row["difference"], row["low"], row["high"])


def with_interval(value: float, low: float, high: float) -> str:
    text = "unknown" if np.isnan(value) else number(value)
    return text if np.isnan(low) else f"{text} [{number(low)}, {number(high)}]"


def _chance(share: float, level: float) -> str:
    """A whole percent, unless rounding would lift a share that is under the level up to it."""
    if share < level <= round(share, 2):
        return f"{np.floor(1000 * share) / 10:.1f}%"
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def in_runs(numbers: "pd.Series | range") -> str:
    """As in "3 to 7, 12"."""
    values = np.array(numbers)
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)

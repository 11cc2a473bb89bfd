"""The simulation study of Gonzalez, Georgeson, Pelham & Fouladi (2021).

How close does the simulation estimator of classification consistency come to the analytic one?
The design is in conditions/consistency.toml.
"""

from typing import Any

import numpy as np

import simstudy
from simstudy import InputError, measures
from simstudy.arrays import FloatArray
from simstudy.consistency import (
    Population,
    analytic_classes,
    checked_cuts,
    conditional_consistency,
    density_weights,
    simulated_classes,
)
from simstudy.errors import real_number, whole_number
from simstudy.irt import Items

study = simstudy.Study("consistency", batch_size=100)


@study.step
def groups(
    n_items: int,
    loadings: list[float],
    thresholds: list[float],
    cut: float,
    focal_mean: float = 0.0,
    focal_variance: float = 1.0,
    dif_items: int = 0,
    dif_loading_ratio: float = 0.5,
    dif_threshold_shift: float = 0.5,
) -> list[Population]:
    """Equally spaced loadings. In the focal group, the largest have DIF."""
    n_items = whole_number("n_items", n_items, 1, 2000)
    if not isinstance(loadings, list | tuple) or len(loadings) != 2:
        raise InputError(f"Give loadings as [lowest, highest], not {loadings!r}.")
    lowest, highest = sorted(real_number("Each of loadings", each, 0, 1) for each in loadings)
    loading = np.linspace(lowest, highest, n_items)
    reference = Items.from_loadings(loading, thresholds)
    checked_cuts(reference, cut)

    has_dif = np.arange(n_items) >= n_items - whole_number("dif_items", dif_items, 0, n_items)
    focal = Items.from_loadings(
        loading * np.where(has_dif, real_number("dif_loading_ratio", dif_loading_ratio, 0), 1),
        thresholds + real_number("dif_threshold_shift", dif_threshold_shift) * has_dif[:, None],
    )
    sd = real_number("focal_variance", focal_variance, 0) ** 0.5
    return [Population(reference), Population(focal, real_number("focal_mean", focal_mean), sd)]


@study.step
def z(n_points: int = 41, z_limit: float = 2.0) -> FloatArray:
    """Where consistency is probed, in SDs from each group's mean."""
    steps = np.linspace(-1, 1, whole_number("n_points", n_points, 2, 1000))
    return (real_number("z_limit", z_limit, 0) * steps).round(10)


@study.step
def draws_per_group(n_draws: int) -> int:
    if whole_number("n_draws", n_draws, 2, 1_000_000) % 2:
        raise InputError(f"n_draws is {n_draws}, but half go to each group. Give an even number.")
    return int(n_draws) // 2


def estimates(classes: list[FloatArray], groups: list[Population], z: FloatArray) -> dict[str, Any]:
    """Consistency from each group's class probabilities; identical groups are also pooled."""
    reference, focal = classes
    pooled = (reference + focal) / (2 if groups[0] == groups[1] else np.nan)
    conditional = conditional_consistency(np.stack([reference, focal, pooled], axis=-3))
    marginal = np.stack([conditional.mean(axis=-1), conditional @ density_weights(z)], axis=-1)
    return {"conditional": conditional, "marginal": marginal}


estimator = study.method(
    dims={"conditional": ("group", "z"), "marginal": ("group", "weighting")},
    coords={"group": ["reference", "focal", "pooled"], "weighting": ["uniform", "density"], "z": z},
)


@estimator
def analytic(groups: list[Population], z: FloatArray, cut: float) -> dict[str, Any]:
    """Lee (2010): the recursion gives the distribution of the summed score."""
    return estimates([analytic_classes(g.items, g.theta(z), cut) for g in groups], groups, z)


@estimator
def simulation(
    rng: np.random.Generator,
    batch_size: int,
    groups: list[Population],
    z: FloatArray,
    cut: float,
    draws_per_group: int,
) -> dict[str, Any]:
    """Gonzalez & Pelham (2021): draw every item response, and sum."""
    classes = [
        simulated_classes(rng, g.items, g.theta(z), cut, draws_per_group, batch_size)
        for g in groups
    ]
    return estimates(classes, groups, z)


for output, prefix in {"marginal": "", "conditional": "conditional_"}.items():
    study.measure(output, measures.mean(output))
    study.measure(
        f"{prefix}relative_difference",
        measures.relative_bias(output, truth="analytic"),
        methods=["simulation"],
    )
    study.measure(f"{prefix}empirical_sd", measures.empirical_sd(output), methods=["simulation"])

MARGINAL = ["relative_difference", "empirical_sd"]
CONDITIONAL = [f"conditional_{name}" for name in MARGINAL]
LABELS = {
    "scenario": "Scenario",
    "group": "Group",
    "n_items": "Items",
    "n_categories": "Categories",
    "n_draws": "Draws per θ",
    "z": "θ (SDs from the mean)",
    "conditional": "Conditional consistency",
    **dict(zip(MARGINAL + CONDITIONAL, 2 * ["Relative difference", "Empirical SD"], strict=True)),
}
AS_TABLE_1: dict[str, Any] = {
    "columns": ["n_categories", "n_draws"],
    "labels": LABELS,
    "digits": 3,
    "apa": True,
}
POOLED = {"scenario": ["invariant"], "group": ["pooled"]}
BY_GROUP = {"group": ["reference", "focal"]}

study.table(
    "table1",
    MARGINAL,
    rows="n_items",
    select=POOLED | {"weighting": "uniform"},
    caption="Marginal consistency by simulation, against the analytic value",
    **AS_TABLE_1,
)
study.table(
    "marginal",
    MARGINAL,
    rows=["group", "n_items"],
    split="scenario",
    select=BY_GROUP | {"weighting": "uniform"},
    caption="Marginal consistency by simulation in each group: scenario {scenario}",
    **AS_TABLE_1,
)
study.table(
    "conditional",
    CONDITIONAL,
    rows=["group", "z", "n_items"],
    split="scenario",
    select={"z": [-2, -1, 0, 1, 2]},
    caption="Conditional consistency by simulation, at selected abilities: scenario {scenario}",
    **AS_TABLE_1,
)
for name, (difference, sd) in {"marginal": MARGINAL, "conditional": CONDITIONAL}.items():
    study.table(
        f"criteria_{name}",
        [difference, sd],
        rows=["scenario", "group", "n_items"],
        largest="weighting" if name == "marginal" else "z",
        criteria={difference: {"min": -0.05, "max": 0.05}, sd: {"max": 0.025}},
        caption=f"Where {name} consistency meets the paper's criteria",
        **AS_TABLE_1,
    )
study.figure(
    "figure3",
    "lines",
    "conditional",
    x="z",
    by="method",
    band="conditional_empirical_sd",
    rows=["n_categories", "n_items"],
    columns="n_draws",
    select=POOLED | {"n_items": [7, 11]},
    labels=LABELS,
    caption="Conditional consistency by the two estimators",
)

"""How often are fair items flagged for DIF, and biased ones found, as more items are biased?

Compares the one pass of Gonzalez, Georgeson, Pelham and Fouladi (2021) with purified anchors.
"""

from collections.abc import Sequence

import numpy as np

import simstudy
from simstudy import measures
from simstudy.arrays import BoolArray, IntArray
from simstudy.irt import Items, simulate_responses
from simstudy.irt.dif import analyse_dif

study = simstudy.Study("dif")


@study.step
def items(
    rng: np.random.Generator, n_items: int, slope: float, thresholds: Sequence[float]
) -> Items:
    """A new screener, whose slopes and locations vary about those given."""
    locations = rng.normal(0, 0.5, (n_items, 1))
    return Items("grm", a=slope * rng.lognormal(0, 0.25, n_items), b=locations + thresholds)


@study.step
def biased(n_items: int, share_biased: float) -> BoolArray:
    return np.arange(n_items) < round(share_biased * n_items)


@study.step
def groups(n_groups: int, n_per_group: int) -> IntArray:
    return np.repeat(np.arange(n_groups), n_per_group)


@study.step
def responses(
    rng: np.random.Generator,
    items: Items,
    biased: BoolArray,
    n_groups: int,
    n_per_group: int,
    focal_mean: float,
    shift: float,
    slope_ratio: float,
) -> IntArray:
    """The last group has its own mean, and its own version of the biased items."""
    focal_items = items.replace(
        a=np.where(biased, slope_ratio * items.a, items.a), b=items.b + shift * biased[:, None]
    )
    others = simulate_responses(rng, items, rng.normal(size=(n_groups - 1) * n_per_group))
    focal = simulate_responses(rng, focal_items, rng.normal(focal_mean, 1, n_per_group))
    return np.vstack([others, focal])


def flag_rates(
    responses: IntArray, groups: IntArray, items: Items, biased: BoolArray, procedure: str
) -> dict[str, float]:
    """The shares of the fair items and of the biased ones that are flagged."""
    dif = analyse_dif(responses, "grm", groups, procedure=procedure)
    flagged = np.isin(items.names, [test.item for test in dif.tests if test.flagged])
    return {
        "fair_flagged": flagged[~biased].mean(),
        "biased_flagged": flagged[biased].mean() if biased.any() else np.nan,
    }


for procedure in ("one-pass", "purified"):
    study.method(flag_rates, name=procedure, bind={"procedure": procedure})
study.measure("error_rate", measures.mean("fair_flagged"))
study.measure("power", measures.mean("biased_flagged"))

LABELS = {
    "share_biased": "Share of items biased",
    "n_per_group": "People a group",
    "error_rate": "Fair items flagged",
    "power": "Biased items flagged",
}
study.table(
    "flags",
    ["error_rate", "power"],
    rows=["share_biased", "n_per_group"],
    columns=["measure", "method"],
    digits=3,
    apa=True,
    labels=LABELS,
    caption="The share of items flagged for DIF, by how the anchors are found",
)
study.figure(
    "flags",
    "lines",
    ["error_rate", "power"],
    x="share_biased",
    by="method",
    columns="n_per_group",
    labels=LABELS,
    caption="The share of items flagged for DIF, as more items are biased one way",
)

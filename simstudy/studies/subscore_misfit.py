"""Is a subscale flagged when it only breaks the Rasch model, and still when it truly differs?

Compares the Rasch JML of Feinberg and von Davier (2020) with a model chosen to fit.
"""

import numpy as np
import pandas as pd

import simstudy
from simstudy import measures
from simstudy.irt import Items, simulate_responses

study = simstudy.Study("subscore_misfit")


@study.step
def subscales(n_subscales: int, length: int) -> dict[str, list[str]]:
    """The names of each subscale's items. Subscale 1 is the odd one out."""
    return {str(s): [f"s{s}_{j}" for j in range(length)] for s in range(1, n_subscales + 1)}


@study.step
def responses(
    rng: np.random.Generator,
    subscales: dict[str, list[str]],
    n_persons: int,
    common_slope: float,
    slope: float,
    guessing: float,
    correlation: float,
) -> pd.DataFrame:
    """The odd subscale has its own slope and guessing, and perhaps its own ability."""
    names = [name for own in subscales.values() for name in own]
    odd = np.isin(names, subscales["1"])
    items = Items(
        "3pl", a=np.where(odd, slope, common_slope), b=rng.normal(size=len(names)), c=guessing * odd
    )
    common, specific = rng.normal(size=(2, n_persons))
    own = correlation * common + np.sqrt(1 - correlation**2) * specific
    scores = simulate_responses(rng, items, np.column_stack([common, own]), odd.astype(int))
    return pd.DataFrame(scores, columns=names)


def flag_rates(
    responses: pd.DataFrame, subscales: dict[str, list[str]], model: str
) -> dict[str, float]:
    """Percentages on the odd subscale. The weakest fifth are those with the lowest totals."""
    analysis = simstudy.analyse_subscores(responses, subscales, model=model, permutations=0)
    flags = analysis.flags.query("subscale == '1'")["flag"].to_numpy()
    totals = responses.to_numpy().sum(axis=1)
    weakest = totals <= np.quantile(totals, 0.2)
    return {
        "flagged": 100 * np.mean(flags != "NS"),
        "weakest_high": 100 * np.mean(flags[weakest] == "H"),
        "kept_rasch": 100.0 if analysis.facts["Items"].startswith("Rasch") else 0.0,
    }


LABELS = {
    "scenario": "The odd subscale",
    "flagged": "Flagged",
    "weakest_high": "H in the weakest fifth",
    "kept_rasch": "Tests kept as Rasch",
}
OUTPUTS = ["flagged", "weakest_high", "kept_rasch"]
for model in ("rasch", "auto"):
    study.method(flag_rates, name=model, bind={"model": model})
for output in OUTPUTS:
    study.measure(output, measures.mean(output))

study.table(
    "flags",
    OUTPUTS,
    rows=["scenario"],
    columns=["measure", "method"],
    digits=1,
    labels=LABELS,
    caption="Percent of people flagged on one subscale, by how the items are calibrated",
)
study.figure(
    "flags",
    "lines",
    ["flagged", "weakest_high"],
    x="scenario",
    by="method",
    labels=LABELS,
    caption="Percent of people flagged on one subscale. On the first three, every flag is false",
)

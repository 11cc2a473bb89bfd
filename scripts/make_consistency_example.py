"""Simulate the screener that `simstudy example` hands out."""

from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.applied.readers.parameters import parameter_columns
from simstudy.irt import Items, simulate_responses

FOLDER = Path(__file__).parents[1] / "simstudy" / "applied" / "examples"

rng = np.random.default_rng(2021)
items = Items(
    "grm",
    a=rng.uniform(1.2, 2.4, 12).round(2),
    b=(rng.uniform(-0.6, 0.6, (12, 1)) + np.array([0, 1, 1.9])).round(2),
    names=[f"q{number}" for number in range(1, 13)],
)
# At the same level of the trait, women endorse q3 and q8 more readily.
biased = items.replace(b=items.b - 0.7 * np.isin(items.names, ["q3", "q8"])[:, None])

female = rng.random(600) < 0.55
theta = rng.normal(0.2 * female)
people = pd.DataFrame(
    {
        "id": [f"sim{number:03}" for number in range(1, 601)],
        "sex": np.where(female, "female", "male"),
        "age": rng.integers(18, 80, 600),
    }
)


def administration() -> pd.DataFrame:
    as_women, as_men = (simulate_responses(rng, each, theta) for each in (biased, items))
    answers = pd.DataFrame(np.where(female[:, None], as_women, as_men), columns=items.names)
    return people.join(answers)


def with_criteria(first: pd.DataFrame) -> pd.DataFrame:
    """With a second screener whose trait correlates .8 with the first's, and a diagnosis."""
    second = Items("grm", a=2.0, b=np.add.outer(np.linspace(-0.4, 0.6, 7), [0, 1, 1.9]))
    answers = simulate_responses(rng, second, rng.normal(0.8 * theta, 0.6))
    frame = first.join(pd.DataFrame(answers, columns=[f"w{number}" for number in range(1, 8)]))
    return frame.assign(interview=np.where(rng.normal(theta, 0.5) > 1, "yes", "no"))


first, second = administration(), administration()
for name, frame in {
    "screener": first,
    "screener_retest": second.drop(columns=["sex", "age"]).head(200),
    "screener_validation": with_criteria(first),
    "screener_items": pd.DataFrame(parameter_columns(items)),
}.items():
    frame.to_csv(FOLDER / f"{name}.csv", index=False, lineterminator="\n")

"""Write the simulated testing programme that ships as an example for `simstudy subscores`."""

from pathlib import Path

import numpy as np
import pandas as pd

from simstudy.irt import Items, simulate_responses
from simstudy.report.csvfile import write_csv

FOLDER = Path(__file__).parents[1] / "simstudy" / "applied" / "examples"
# Each subscale's length, and its correlation with the general ability.
SUBSCALES = {"Number": (20, 0.97), "Algebra": (18, 0.95), "Geometry": (16, 0.6), "Data": (6, 0.95)}
N_PERSONS, N_PRETEST, N_LONG = 400, 2, 60


def main() -> None:
    rng = np.random.default_rng(2020)
    lengths, loadings = map(np.array, zip(*SUBSCALES.values(), strict=True))
    dimension = np.repeat(np.arange(len(lengths)), lengths)
    names = [f"q{number}" for number in range(1, len(dimension) + 1)]
    b = rng.normal(scale=0.8, size=len(names)).round(2)
    general, own = rng.normal(size=(N_PERSONS, 1)), rng.normal(size=(N_PERSONS, len(lengths)))
    theta = 0.2 + 1.1 * (loadings * general + np.sqrt(1 - loadings**2) * own)
    scores = simulate_responses(rng, Items("rasch", b=b), theta, dimension)
    persons = pd.Index([f"S{number:03}" for number in range(1, N_PERSONS + 1)], name="person")
    wide = pd.DataFrame(scores, persons, names)

    letters, key = np.array(list("ABCD")), rng.integers(4, size=len(names))
    choices = letters[(key + (1 - scores) * rng.integers(1, 4, size=scores.shape)) % 4]
    choices[(scores == 0) & (rng.random(scores.shape) < 0.03)] = "X"
    raw = pd.DataFrame(choices, persons, names)
    for number in range(1, N_PRETEST + 1):
        raw[f"new{number}"] = rng.choice(letters, N_PERSONS)

    # Two forms, each of which leaves out another third of the items.
    taken = np.arange(len(names)) % 3 != np.arange(N_LONG)[:, None] % 2
    long = wide[:N_LONG].where(taken).rename_axis(columns="item").stack().dropna().astype(int)

    frames = {
        "programme": wide.reset_index(),
        "programme_map": {"item": names, "subscale": np.array(list(SUBSCALES))[dimension]},
        "programme_bank": {"item": names, "model": "rasch", "b1": b},
        "programme_choices": raw.reset_index(),
        "programme_key": {"item": names, "key": letters[key]},
        "programme_long": long.rename("score").reset_index(),
    }
    for name, frame in frames.items():
        write_csv(pd.DataFrame(frame), FOLDER / f"{name}.csv")


if __name__ == "__main__":
    main()

"""How often S-X2 rejects items that fit, and one that does not, as the blanks vary.

It prints the table in docs/methods.md, in about a minute.
"""

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import calibrate
from simstudy.irt.item_fit import ItemFit, item_fit

N_PEOPLE, N_ITEMS, N_SAMPLES = 1000, 42, 200


def at_random(rng: np.random.Generator, chance: float | np.ndarray) -> np.ndarray:
    return rng.random((N_PEOPLE, N_ITEMS)) < chance


def in_booklets() -> np.ndarray:
    """Each booklet holds three of seven blocks, and each pair of blocks is in one booklet."""
    booklet, block = np.arange(N_PEOPLE)[:, None], np.arange(N_ITEMS)
    return ~np.isin((block - booklet) % 7, [0, 1, 3])


BLANKS = {
    "None": lambda rng, theta: at_random(rng, 0),
    "2% at random": lambda rng, theta: at_random(rng, 0.02),
    "10% at random": lambda rng, theta: at_random(rng, 0.1),
    "30% at random": lambda rng, theta: at_random(rng, 0.3),
    "12%, more from weak people": lambda rng, theta: at_random(
        rng, special.expit(-2.2 - 0.8 * theta[:, None])
    ),
    "Seven booklets of 18 items": lambda rng, theta: in_booklets(),
}


def one_sample(seed: int, blanks: str) -> ItemFit:
    """The first item is bent: under an ability of 0, weaker people do better on it."""
    rng = np.random.default_rng(seed)
    a, b = rng.lognormal(0.3, 0.25, N_ITEMS), rng.normal(0, 0.8, N_ITEMS)
    a[0], b[0] = 1.35, 0
    theta = rng.normal(size=N_PEOPLE)
    abilities = np.column_stack([theta, np.maximum(1.5 * theta, -0.3 * theta) - 0.8])
    measured = (np.arange(N_ITEMS) == 0).astype(int)
    responses = simulate_responses(rng, Items("2pl", a=a, b=b), abilities, measured)
    return item_fit(calibrate(np.where(BLANKS[blanks](rng, theta), np.nan, responses), "2pl"))


def main() -> None:
    print("| Blanks | Fitting items with p < .05 | Named | Bent item with p < .05 | Named |")
    print("|---|---|---|---|---|")
    for blanks in BLANKS:
        fits = [one_sample(seed, blanks) for seed in range(N_SAMPLES)]
        rejected = np.array([fit.p < 0.05 for fit in fits])
        named = np.array([fit.matters for fit in fits])
        print(
            f"| {blanks} | {rejected[:, 1:].mean():.1%} "
            f"| {named[:, 1:].sum()} of {named[:, 1:].size:,} "
            f"| {rejected[:, 0].mean():.0%} | {named[:, 0].mean():.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()

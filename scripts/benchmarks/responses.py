"""Time the response simulator against NumPy, and the recursion against fast-poibin."""

from importlib.util import find_spec

import numpy as np
from timing import best_time, print_header, print_row

from simstudy.irt import Items, score_distribution, simulate_responses, simulate_scores

rng = np.random.default_rng(2021)


def binary_items(n_items: int) -> Items:
    return Items("2pl", a=rng.lognormal(0, 0.25, n_items), b=rng.normal(size=n_items))


def summed_scores() -> None:
    """The consistency study's mix: 5 to 15 items, of two categories and of five."""
    tests = [
        Items.from_loadings(np.linspace(0.3, 0.7, n_items), thresholds)
        for n_items in range(5, 16)
        for thresholds in ([0.0], [-1.5, -0.5, 0.5, 1.5])
    ]
    theta, size = np.linspace(-2, 2, 41), (100, 125)
    n_responses = len(theta) * np.prod(size) * sum(map(len, tests))
    ours = best_time(
        lambda: [simulate_scores(rng, items, theta, size).shape for items in tests], 20
    )
    uniforms = np.empty(100_000)
    theirs = best_time(lambda: rng.random(out=uniforms), 200) / len(uniforms)
    print_row("One response, summed", "NumPy drawing one uniform", theirs, ours / n_responses, "5x")


def response_matrix() -> None:
    items, theta = binary_items(215), rng.normal(size=(1000, 4))
    subscale = np.repeat(range(4), [75, 60, 40, 40])

    def plain() -> np.ndarray:
        p = 1 / (1 + np.exp(-items.a * (theta[:, subscale] - items.b.T)))
        return rng.random(p.shape) < p

    ours = best_time(lambda: simulate_responses(rng, items, theta, subscale), 50)
    print_row("Responses, 1,000 x 215", "plain NumPy", best_time(plain, 50), ours, "2x")


def distributions() -> None:
    """The peer is handed the item probabilities, while our time includes computing them."""
    items, theta = binary_items(70), rng.normal(size=10_000)
    theirs = None
    if find_spec("fast_poibin"):
        from fast_poibin.pmf import calc_pmf_dp

        rows = np.ascontiguousarray(items.probabilities(theta)[..., 1])
        np.testing.assert_allclose(calc_pmf_dp(rows[0]), score_distribution(items, theta[0])[0])
        theirs = best_time(lambda: [calc_pmf_dp(row) for row in rows], 30)
    ours = best_time(lambda: score_distribution(items, theta), 30)
    print_row("Score distributions, 10,000 x 70", "fast-poibin", theirs, ours, "2x")


if __name__ == "__main__":
    if not find_spec("fast_poibin"):
        print("Skipped fast-poibin: pip install fast-poibin.")
    print_header()
    summed_scores()
    response_matrix()
    distributions()

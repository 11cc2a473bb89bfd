"""How often the intervals of `simstudy consistency` hold the truth (docs/methods.md).

Give the number of samples for each case of DIF, and for each correlation: by default 200 and 1,500.
"""

import sys
import warnings

import numpy as np
import pandas as pd

from simstudy.applied.calibration.tables import populations_of
from simstudy.applied.consistency.agreement import calibration_variance
from simstudy.applied.consistency.model import ACCOUNTED, fitted_model, ignoring_dif
from simstudy.applied.consistency.uncertainty import EFFECT, smooth_indices, uncertainty_of
from simstudy.consistency import Population, trait_correlation
from simstudy.consistency.indices import Indices
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import ConvergenceWarning, calibrate
from simstudy.proportions import Z_95

FIRST = Items(
    "grm",
    a=[1.7, 2.2, 1.3, 1.4, 1.6, 1.9, 2.0, 2.3],
    b=np.add.outer([-0.3, 0.3, -0.6, 0.6, -0.4, 0.4, -0.1, 0.1], [0, 0.8, 1.6]),
)
SECOND = Items("grm", a=np.linspace(1.5, 2.3, 6), b=np.add.outer(np.linspace(-0.4, 0.6, 6), [0, 1]))
BIASED = np.arange(8) < 2
CUTS = np.array([10.0])
COLUMNS = slice(len(Indices._fields))  # the indices over the whole population


def two_groups(rng: np.random.Generator, n: int, shift: float):
    """The model with equal items, for `n` people a group. The second's mean is -0.3."""
    focal = np.arange(2 * n) % 2
    theta = rng.normal(-0.3 * focal)[:, None] + shift * np.outer(focal, BIASED)
    return calibrate(simulate_responses(rng, FIRST, theta, np.arange(8)), "grm", groups=focal)


def dif_coverage(n: int, shift: float, n_samples: int) -> None:
    rng = np.random.default_rng([n, round(10 * shift)])
    # The model that ignores DIF is false, so only a huge sample gives the values that it tends to.
    equal = two_groups(rng, 200_000, shift)
    free = equal.freeing(BIASED).groups
    accounted = smooth_indices(populations_of(free), CUTS)
    ignored = smooth_indices(ignoring_dif(equal.groups, free), CUTS)
    truths = {ACCOUNTED: accounted, EFFECT: accounted - ignored}
    held, widths, n_missed = [], [], 0
    for _ in range(n_samples):
        model = fitted_model(two_groups(rng, n, shift), "normal", None, "purified")
        n_missed += not model.calibration.layout.freed[BIASED].all()
        found = uncertainty_of(model, CUTS)
        for name, truth in truths.items():
            se, low, high = found.get(name, [truth * np.nan] * 3)  # no interval counts as a miss
            for group, row in enumerate(((low <= truth) & (truth <= high))[:2, COLUMNS]):
                held.append((name, group, *row))
            if name == EFFECT:
                widths.append((high - low)[1, 0] / (2 * Z_95 * se[1, 0]))
    table = pd.DataFrame(held, columns=["estimate", "group", *Indices._fields])
    print(f"{n} a group, shift {shift}: a biased item was missed in {n_missed / n_samples:.0%}")
    print(table.groupby(["estimate", "group"]).mean().round(3).to_string())
    print(f"The effect's limits are {np.nanmean(widths):.2f} times ±1.96 SEs\n", flush=True)


def correlation_coverage(correlation: float, n_samples: int, n: int = 600) -> None:
    rng, found = np.random.default_rng(round(100 * correlation)), []
    for _ in range(n_samples):
        theta = rng.normal(size=n)
        other = rng.normal(correlation * theta, np.sqrt(1 - correlation**2))
        answers = simulate_responses(rng, FIRST, theta), simulate_responses(rng, SECOND, other)
        fits = [calibrate(each, "grm") for each in answers]
        variance = calibration_variance(fits[0], 0, fits[1], np.arange(n), np.ones(n))
        groups = [Population.of(fit.groups[0]) for fit in fits]
        found.append(trait_correlation(*groups, *answers, calibration_variance=variance))
    value, low, high = np.transpose(found)
    held = np.mean((low <= correlation) & (correlation <= high))
    print(
        f"Correlation {correlation}: held in {held:.1%}; mean {value.mean():.4f}, "
        f"SD {value.std():.4f}, half-width / 1.96 {np.mean(high - low) / 2 / Z_95:.4f}",
        flush=True,
    )


def main(n_for_dif: int = 200, n_for_correlation: int = 1500) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    for correlation in (0.6, 0.9):
        correlation_coverage(correlation, n_for_correlation)
    for n, shift in ((200, 0.5), (500, 0.5)):
        dif_coverage(n, shift, n_for_dif)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""The normal distribution of ability that the posterior rule assumes."""

from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt.forms import sum_over
from simstudy.subscores.distributions import NodeTable
from simstudy.subscores.sitting import Sitting

_MOST_FORMS = 5000  # with more, a sample of this many people is precise enough for a prior
# In logits. Totals that are all alike send the SD to 0; if all are extreme, to infinity.
_SD_LIMITS = np.array([0.02, 10.0])
_MOST_SDS = 36.0  # from the mean, where a normal density is about to underflow


class Prior(NamedTuple):
    mean: float
    sd: float

    def density(self, theta: FloatArray) -> FloatArray:
        """Up to a constant factor, and never quite 0."""
        return np.exp(-0.5 * np.minimum(((theta - self.mean) / self.sd) ** 2, _MOST_SDS**2))


def fit_prior(sitting: Sitting) -> Prior:
    """The mean and SD of ability that make the observed totals most likely, given the items."""
    if len(sitting.forms) > _MOST_FORMS:
        sitting = sitting.of(sitting.sample(len(sitting), _MOST_FORMS))
    least, most = (_SD_LIMITS / np.abs(sitting.items.a).mean()).tolist()
    finite = sitting.abilities[np.isfinite(sitting.abilities)]
    prior = (
        Prior(finite.mean(), min(max(finite.std(), least), most)) if finite.size else Prior(0, 1)
    )
    for _ in range(6):  # again on new nodes, while the fit strays from the prior that placed them
        start, nodes = prior, quadrature(sitting, prior)
        likelihoods, sizes = [], []
        for _, block in sitting.blocks():
            likelihoods.append(NodeTable(block, nodes).total_likelihood())
            sizes.append(np.bincount(block.score_groups[1]))
        likelihood, share = np.concatenate(likelihoods), np.concatenate(sizes) / len(sitting)
        for _ in range(2000):  # EM: the prior takes the mean and SD of the average posterior
            density = prior.density(nodes)
            posterior = density * ((share / (likelihood @ density)) @ likelihood)
            mean = float(posterior @ nodes)
            sd = min(max(float(posterior @ (nodes - mean) ** 2) ** 0.5, least), most)
            last, prior = prior, Prior(mean, sd)
            if abs(mean - last.mean) + abs(sd - last.sd) < 1e-6 * sd:
                break
        if 0.5 < prior.sd / start.sd < 1.1 and abs(prior.mean - start.mean) < start.sd / 2:
            break
    return prior


def quadrature(sitting: Sitting, prior: Prior) -> FloatArray:
    """Even steps that cover the posterior of everyone here, and resolve the narrowest one.

    Bounds place them, at a tenth of the cost of the search that `irt.quadrature` makes.
    """
    steepness = sitting.items.steepness
    information = sum_over(sitting.forms.items, steepness**2).max() / 4
    spacing = min((1.2 * information + 2 * prior.sd**-2) ** -0.5, 0.8 / steepness.max())
    # In SDs from the prior's mean. A posterior centred at a share r of the way to an ML ability of
    # z has an SD near sqrt(1 - r), so five such SDs end short of z + 7 / z, whatever r is.
    z = (sitting.abilities[np.isfinite(sitting.abilities)] - prior.mean) / prior.sd
    ends = np.array([z.min(initial=-4), z.max(initial=4)])
    pull = min(prior.sd * sum_over(sitting.forms.items, steepness).max() + 6, _MOST_SDS)
    low, high = np.clip(ends + 7 / ends, -pull, pull)
    return prior.mean + prior.sd * np.linspace(
        low, high, int((high - low) * prior.sd / spacing) + 2
    )

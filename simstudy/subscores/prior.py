"""The normal distribution of ability that the posterior rule assumes."""

from dataclasses import dataclass, field

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.irt.forms import sum_over
from simstudy.subscores.distributions import ItemSets, ScoreTable
from simstudy.subscores.sitting import Sitting

_MOST_FORMS = 5000  # with more, a sample of this many people is precise enough for a prior
# In logits. Totals that are all alike send the SD to 0; if all are extreme, to infinity.
_SD_LIMITS = np.array([0.02, 10.0])
_MOST_SDS = 36.0  # from the mean, where a normal density is about to underflow


class NodeTable:
    """Score distributions for every form of a sitting, at every node of a quadrature."""

    def __init__(self, sitting: Sitting, nodes: FloatArray) -> None:
        self.sitting, self.nodes = sitting, nodes
        forms, first = sitting.forms, sitting.score_groups[0]
        form, node = np.divmod(np.arange(len(forms) * len(nodes)), len(nodes))
        self._table = ScoreTable(sitting.pool, form, nodes[node])
        totals = self.distribution(forms.items[None])[0]
        likelihood = totals[forms.of_person[first], :, sitting.totals[first]] + 1e-300
        self.likelihood = likelihood / likelihood.max(axis=1, keepdims=True)
        """Proportional to P(total | ability), with shape (score group, node)."""

    def distribution(self, sets: ItemSets) -> FloatArray:
        """P(summed score), with shape (set, form, node, score)."""
        weights = self._table.weights(sets)
        weights *= 1 / (weights @ np.ones(weights.shape[2]))[:, :, None]
        return weights.reshape(len(sets), -1, len(self.nodes), weights.shape[2])


@dataclass(frozen=True)
class Prior:
    """A normal distribution of ability. `fitted_on` lets the posterior rule reuse a fit's work."""

    mean: float
    sd: float
    fitted_on: NodeTable | None = field(default=None, repr=False, compare=False)

    def density(self, theta: FloatArray) -> FloatArray:
        """Up to a constant factor, and never quite 0."""
        return np.exp(-0.5 * np.minimum(((theta - self.mean) / self.sd) ** 2, _MOST_SDS**2))

    def table_for(self, sitting: Sitting) -> NodeTable:
        if self.fitted_on is not None and self.fitted_on.sitting is sitting:
            return self.fitted_on
        return NodeTable(sitting, _nodes(sitting, self))


def fit_prior(sitting: Sitting) -> Prior:
    """The mean and SD of ability that make the observed totals most likely, given the items."""
    if len(sitting.forms) > _MOST_FORMS:
        sitting = sitting.one_each(sitting.sample(len(sitting), _MOST_FORMS))
    least, most = (_SD_LIMITS / np.abs(sitting.items.a).mean()).tolist()
    finite = sitting.abilities[np.isfinite(sitting.abilities)]
    prior = Prior(0, 1)
    if finite.size:
        prior = Prior(finite.mean(), min(max(finite.std(), least), most))
    for _ in range(6):  # again on new nodes, while the fit strays from the prior that placed them
        start, nodes = prior, _nodes(sitting, prior)
        likelihoods, sizes = [], []
        for _, block in sitting.blocks():
            table = NodeTable(block, nodes)
            likelihoods.append(table.likelihood)
            sizes.append(np.bincount(block.score_groups[1], block.weights))
        likelihood, share = np.concatenate(likelihoods), np.concatenate(sizes) / sitting.n_people
        for _ in range(2000):  # EM: the prior takes the mean and SD of the average posterior
            density = prior.density(nodes)
            posterior = density * ((share / (likelihood @ density)) @ likelihood)
            mean = float(posterior @ nodes)
            sd = min(max(float(posterior @ (nodes - mean) ** 2) ** 0.5, least), most)
            last, prior = prior, Prior(mean, sd)
            if abs(mean - last.mean) + abs(sd - last.sd) < 1e-6 * sd:
                break
        if 0.85 < prior.sd / start.sd < 1.05 and abs(prior.mean - start.mean) < start.sd / 5:
            return Prior(prior.mean, prior.sd, fitted_on=table)
    return prior


def _nodes(sitting: Sitting, prior: Prior) -> FloatArray:
    """Even steps that cover the posterior of everyone here, and resolve the narrowest one.

    Bounds place them, at a tenth of the cost of the search that `irt.quadrature` makes.
    """
    steepness = sitting.items.steepness
    # No item gives more information than a quarter of its steepness squared.
    information = sum_over(sitting.forms.items, steepness**2).max() / 4
    spacing = min((1.2 * information + 2 * prior.sd**-2) ** -0.5, 0.8 / steepness.max())
    # In SDs from the prior's mean. A posterior centred at a share r of the way to an ML ability of
    # z has an SD near sqrt(1 - r), so five such SDs end short of z + 7 / z, whatever r is.
    z = (sitting.abilities[np.isfinite(sitting.abilities)] - prior.mean) / prior.sd
    ends = np.array([z.min(initial=-4), z.max(initial=4)])
    # Nor can the likelihood, whose log has a bounded slope, pull a posterior further than this.
    pull = min(prior.sd * sum_over(sitting.forms.items, steepness).max() + 6, _MOST_SDS)
    low, high = np.clip(ends + 7 / ends, -pull, pull)
    n_nodes = int((high - low) * prior.sd / spacing) + 2
    return prior.mean + prior.sd * np.linspace(low, high, n_nodes)

"""One group's answers, and what the model then says of their abilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import BoolArray, FloatArray
from simstudy.irt.forms import Forms
from simstudy.irt.items import MISSING, Items
from simstudy.irt.likelihood import (
    Patterns,
    add_counts,
    log_table,
    posterior,
    posteriors_under,
    zero_table,
)
from simstudy.irt.quadrature import NodeRange
from simstudy.irt.shape import NORMAL, Shape

_MOST_FOR_A_DISTRIBUTION = 20_000  # rows
_N_STEPS = 15  # of EM. Many more would make the distribution ragged


@dataclass(frozen=True, eq=False)
class Takers:
    """People who answered some of `items`, and whose abilities have `weights` on `nodes`."""

    items: Items
    patterns: Patterns
    counts: FloatArray
    """How many people each row stands for."""
    nodes: FloatArray
    weights: FloatArray
    abilities: FloatArray | None = None
    """Each row's estimate, where that is to stand in for its posterior, as it does in JML."""

    @classmethod
    def of(
        cls,
        items: Items,
        patterns: Patterns,
        counts: ArrayLike = 1.0,
        mean: float = 0.0,
        sd: float = 1.0,
        shape: Shape = NORMAL,
    ) -> Self:
        """From categories as `Items.categories` gives them. Rows with no answer are dropped."""
        lengths = (patterns != MISSING).sum(axis=1)
        nodes = NodeRange.needed(items, mean, sd, [shape], int(lengths.max(initial=0))).nodes()
        sizes = np.full(len(patterns), counts, dtype=float)
        kept = lengths > 0
        return cls(items, patterns[kept], sizes[kept], nodes, shape.weights((nodes - mean) / sd))

    def part(self, rows: BoolArray, items: BoolArray) -> Self:
        """Some rows' answers to some items. Rows that are left with no answer are dropped."""
        if rows.all() and items.all():
            return self
        kept = self.items[items]
        patterns = self.patterns[:, items]
        rows = rows & (patterns != MISSING).any(axis=1)
        patterns = np.ascontiguousarray(patterns[rows])
        return type(self)(kept, patterns, self.counts[rows], self.nodes, self.weights)

    def with_own_distribution(self, start: FloatArray | None = None) -> Self:
        """With weights fitted to these people, who may be unlike those that the items came from.

        The fit starts from equal weights, unless there is a better guess.
        """
        rows = slice(None, None, 1 + len(self.patterns) // _MOST_FOR_A_DISTRIBUTION)
        likelihood = posterior(self.patterns[rows], self._logs)[0]
        share = self.counts[rows] / self.counts[rows].sum()
        weights = np.full(len(self.nodes), 1 / len(self.nodes)) if start is None else start
        for _ in range(_N_STEPS):
            weights = weights * ((share / (likelihood @ weights)) @ likelihood)
        return replace(self, weights=np.maximum(weights, 1e-12))

    @cached_property
    def n_answers(self) -> FloatArray:
        """How many people answered each item."""
        return np.asarray(np.einsum("p,pj->j", self.counts, self.patterns != MISSING))

    @cached_property
    def forms(self) -> Forms:
        return Forms.find(self.patterns)

    @cached_property
    def posterior_moments(self) -> tuple[FloatArray, FloatArray]:
        """Each row's posterior mean and variance of ability."""
        mean, square = np.empty((2, len(self.patterns)))
        for block, own in self.posteriors():
            mean[block], square[block] = own @ self.nodes, own @ self.nodes**2
        return mean, square - mean**2

    @cached_property
    def expected_counts(self) -> FloatArray:
        """The people at each node who gave each answer, laid out (category, item, node)."""
        counts = zero_table(self._logs.shape)
        for block, own in self.posteriors():
            patterns = np.ascontiguousarray(self.patterns[block])
            add_counts(patterns, own * self.counts[block, None], counts)
        return counts

    @cached_property
    def _logs(self) -> FloatArray:
        return log_table(self.items.probabilities(self.nodes).T)

    def posteriors(self) -> Iterator[tuple[slice, FloatArray]]:
        """Blocks of rows, each with its posteriors over the nodes."""
        return posteriors_under(self.weights, self.patterns, self._logs)

"""Share a sum of squares among terms that overlap, so that an inert one gets nothing.

Each term gets what it adds to those before it. The order is that of backward elimination: the
term that adds least to all the others comes last, and so on. The order of the factors in the
study plays no part.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simstudy.arrays import FloatArray
from simstudy.summary.terms import Term, Terms, parts_of

_CHANCE = 0.05  # in a sampled design, that any of several inert terms passes its test
_FEWEST_TO_TEST = 8  # degrees of freedom left; with fewer, a test would miss large effects
_DECIMALS = 11  # of a share; beyond them, terms are tied


class _Addition(NamedTuple):
    """What a term would add to a fit: the weights of its new columns, and their sum of squares."""

    weights: FloatArray
    gain: float

    @property
    def rank(self) -> int:
        return int(self.weights.shape[1])


class _Fit:
    """Least squares, a term at a time. Holds the products that the terms so far leave."""

    def __init__(self, terms: Terms, products: FloatArray, total: float) -> None:
        self._terms, self._gram, self._products = terms, terms.gram.copy(), products.copy()
        self.steps: dict[Term, _Addition] = {}
        self.left, self.n_free = total, terms.n_rows - 1

    def consider(self, term: Term) -> _Addition:
        at = self._terms.columns[term]
        weights = self._terms.whitening(self._gram[np.ix_(at, at)])
        return _Addition(weights, float(np.square(weights.T @ self._products[at]).sum()))

    def add(self, term: Term, step: _Addition) -> None:
        self.steps[term] = step
        if step.rank:
            at = self._terms.columns[term]
            loadings = self._gram[:, at] @ step.weights
            self._products -= loadings @ (step.weights.T @ self._products[at])
            self._gram -= loadings @ loadings.T
            self.left, self.n_free = max(self.left - step.gain, 0.0), self.n_free - step.rank


def attribute(terms: Terms, responses: FloatArray, n_responses: int) -> dict[Term, float]:
    """Each term's sum of squares, over centred responses of which `n_responses` are independent."""
    products, total = terms.products(responses), float(np.square(responses).sum())
    model = _forward(terms, _Fit(terms, products, total), n_responses)
    fit = _Fit(terms, products, total)
    for term in _backward(terms, products, model):
        fit.add(term, fit.consider(term))
    steps = {term: step for term, step in fit.steps.items() if step.rank}
    shares = {term: step.gain for term, step in steps.items()}
    if terms.sampled and fit.n_free:
        # Among scattered points, every parameter picks up some of what the model leaves.
        for term, step in steps.items():
            shares[term] = max(step.gain - step.rank * fit.left / fit.n_free, 0.0)
            by_chance = _p_value(step, fit.left, fit.n_free, n_responses) > _CHANCE / len(steps)
            if by_chance and fit.n_free >= _FEWEST_TO_TEST:
                shares[term] = 0.0
    if terms.last is not None and fit.n_free:
        shares[terms.last] = fit.left
    return shares


def _forward(terms: Terms, fit: _Fit, n_responses: int) -> dict[Term, _Addition]:
    """Choose a model: the lower orders first, and within each the term that explains most."""
    for size in sorted({len(term) for term in terms.columns}):
        waiting = [
            term
            for term in terms.columns
            if len(term) == size and all(part in fit.steps for part in parts_of(term))
        ]
        while waiting:
            steps = {term: fit.consider(term) for term in waiting}
            for term in waiting:
                if not steps[term].rank:
                    fit.add(term, steps.pop(term))
            candidates = list(steps)
            if terms.sampled and size > 1:
                candidates = [
                    term
                    for term, step in steps.items()
                    if _p_value(step, fit.left - step.gain, fit.n_free - step.rank, n_responses)
                    < _CHANCE / len(steps)
                ]
            if not candidates:
                break
            best = max(candidates, key=lambda t: round(steps[t].gain / steps[t].rank, _DECIMALS))
            fit.add(best, steps.pop(best))
            waiting = list(steps)
    return fit.steps


def _p_value(step: _Addition, left: float, n_free: int, n_responses: int) -> float:
    """Of the F test that a term adds nothing, given what a model with it leaves."""
    from scipy.special import betainc

    if n_free < 1 or round(step.gain, _DECIMALS) == 0:
        return 1.0
    kept = max(left, 0.0) / (left + step.gain)
    return float(betainc(n_free * n_responses / 2, step.rank * n_responses / 2, kept))


def _backward(terms: Terms, products: FloatArray, model: Mapping[Term, _Addition]) -> list[Term]:
    """The model's terms, the most needed first. An interaction comes after its parts."""
    # Columns that other terms determine are set aside, so that the coefficients are unique.
    weights = np.zeros((len(terms.gram), sum(step.rank for step in model.values())))
    places, start = {}, 0
    for term, step in model.items():
        places[term] = np.arange(start, start := start + step.rank)
        weights[np.ix_(terms.columns[term], places[term])] = step.weights
    inverse = np.linalg.inv(weights.T @ terms.gram @ weights)
    coefficients = inverse @ (weights.T @ products)

    def need(term: Term) -> float:
        """What the term adds to all the others, for each degree of freedom."""
        if not len(at := places[term]):
            return -1.0
        added = coefficients[at] * np.linalg.solve(inverse[np.ix_(at, at)], coefficients[at])
        return round(float(added.sum()) / len(at), _DECIMALS)

    removed = []
    while places:
        held = {part for term in places for part in parts_of(term)}
        removed.append(min((term for term in reversed(places) if term not in held), key=need))
        if len(at := places.pop(removed[-1])):
            shift = np.linalg.solve(inverse[np.ix_(at, at)], inverse[at]).T
            coefficients -= shift @ coefficients[at]
            inverse -= shift @ inverse[at]
    return removed[::-1]

"""Find items that run against the others."""

import numpy as np

from simstudy.arrays import FloatArray, IntArray

_POWER_STEPS = 40


def keying_statistics(item_scores: FloatArray) -> FloatArray:
    """For each item, a z statistic for its correlation with the rest: negative if reverse-keyed.

    The rest are first turned the way that most of them point. A plain sum of items keyed both
    ways would cancel out, and correlate with nothing.
    """
    scores = standardised(item_scores)
    return against_the_rest(item_scores, scores * directions(scores))


def against_the_rest(item_scores: FloatArray, parts: FloatArray) -> FloatArray:
    """For each item, a z statistic for its correlation with the sum of the other `parts`."""
    answered = ~np.isnan(item_scores)
    rest = (parts.sum(axis=1, keepdims=True) - parts) * answered
    products = np.einsum("ij,ij->j", standardised(item_scores), rest)
    correlations = products / np.linalg.norm(rest, axis=0).clip(1e-12)
    return np.asarray(correlations * np.sqrt(answered.sum(axis=0)))


def between_tests(first: FloatArray, second: FloatArray, groups: IntArray) -> tuple[float, float]:
    """The correlation of two tests' scores within groups, and its z statistic.

    Differences between the groups are left out, since they need not run the same way.
    """
    took_both = ~(np.isnan(first).all(axis=1) | np.isnan(second).all(axis=1))
    totals = np.column_stack([standardised(each).sum(axis=1) for each in (first, second)])
    totals, groups = totals[took_both], groups[took_both]
    for group in np.unique(groups):
        totals[groups == group] -= totals[groups == group].mean(axis=0)
    products = totals.T @ totals
    correlation = products[0, 1] / max(np.sqrt(products[0, 0] * products[1, 1]), 1e-12)
    return float(correlation), float(correlation * np.sqrt(len(totals)))


def standardised(item_scores: FloatArray) -> FloatArray:
    """Each item centred and scaled to length 1, with 0 where there is no answer."""
    answered = ~np.isnan(item_scores)
    centred = np.where(answered, item_scores, 0.0)
    centred -= answered * (centred.sum(axis=0) / answered.sum(axis=0).clip(1))
    return np.asarray(centred / np.linalg.norm(centred, axis=0).clip(1e-12))


def directions(scores: FloatArray) -> FloatArray:
    """Each item's sign in the first principal component of standardised scores. Most are +1."""
    # The power method needs no matrix of items by items, and a bank may have thousands.
    loadings = np.linspace(1.1, 1, scores.shape[1])
    for _ in range(_POWER_STEPS):
        loadings = scores.T @ (scores @ loadings)
        loadings /= max(np.abs(loadings).max(), 1e-300)
    signs = np.where(loadings < 0, -1.0, 1.0)
    majority = np.sign(signs.sum()) or signs[0]  # the first item settles a tie
    return np.asarray(signs * majority)


def coherence(scores: FloatArray) -> float:
    """The share of the variance of the sum of standardised scores that the items have in common."""
    return float(1 - np.square(scores).sum() / max(np.square(scores.sum(axis=1)).sum(), 1e-12))


def splits_in_two(item_scores: FloatArray) -> bool:
    """Whether two sets of items clearly run against each other, and cohere once one is turned.

    Chance alone gives such sets in the people that they were found in. So they are found in one
    half of the people, and judged in the other.
    """
    halves = standardised(item_scores[::2]), standardised(item_scores[1::2])
    z, coherences = 0.0, []
    for finding, judging in (halves, halves[::-1]):
        signs = directions(finding)
        most, others = judging @ (signs > 0), judging @ (signs < 0)
        r = most @ others / np.sqrt((most @ most) * (others @ others)).clip(1e-12)
        z += np.arctanh(np.clip(r, -0.999, 0.999)) * np.sqrt(len(judging) / 2)
        coherences.append(coherence(judging * signs))
    return bool(z < -3.5 and np.mean(coherences) > 0.3)

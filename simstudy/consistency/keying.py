"""Find items that run against the others."""

import numpy as np

from simstudy.arrays import FloatArray


def keying_statistics(item_scores: FloatArray) -> FloatArray:
    """For each item, a z statistic for its correlation with the rest: negative if reverse-keyed.

    The rest are first turned the way that most of them point. A plain sum of items keyed both
    ways would cancel out, and correlate with nothing.
    """
    answered = ~np.isnan(item_scores)
    n_answers = answered.sum(axis=0)
    centred = np.where(
        answered, item_scores - np.nansum(item_scores, axis=0) / n_answers.clip(1), 0
    )
    products = centred.T @ centred
    scale = np.sqrt(products.diagonal()).clip(1e-12)
    correlations = products / np.outer(scale, scale)
    signs = np.where(np.linalg.eigh(correlations)[1][:, -1] < 0, -1.0, 1.0)
    signs *= np.sign(signs.sum()) or signs[0]
    with_all = correlations @ signs
    with_rest = with_all - signs * correlations.diagonal()
    rest_variance = signs @ with_all - 2 * signs * with_all + correlations.diagonal()
    return np.asarray(with_rest / np.sqrt(rest_variance.clip(1e-12)) * np.sqrt(n_answers))

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

from simstudy import InputError
from simstudy.irt import Items, score_distribution, simulate_responses, simulate_scores


def numpy_words(seed, n_steps):
    """The words that the simulator should use, with shape (step, 32), from NumPy's own SFC64."""
    outputs = []
    for state in np.random.default_rng(seed).integers(2**64, size=(4, 16), dtype=np.uint64).T:
        generator = np.random.SFC64()
        generator.state = generator.state | {"state": {"state": state.copy()}}
        outputs.append(generator.random_raw(n_steps))
    return np.column_stack(outputs).view(np.uint32)


def scores_from(words, items, theta):
    """Item scores from words with shape (ability, ..., item)."""
    limits = np.floor(items.at_least(theta) * 2.0**32)
    categories = (words[..., None] < np.expand_dims(limits, tuple(range(1, words.ndim - 1)))).sum(
        -1
    )
    return items.scores[np.arange(len(items)), categories]


def test_sums_use_numpys_sfc64_bit_for_bit(mixed):
    theta = [-1.0, 0.5, 2.0]
    words = numpy_words(7, 3 * 10 * 6).reshape(3, 10, 6, 32).swapaxes(2, 3).reshape(3, 320, 6)
    expected = scores_from(words, mixed, theta).sum(axis=2)[:, :300].reshape(3, 4, 75)
    assert_array_equal(simulate_scores(np.random.default_rng(7), mixed, theta, (4, 75)), expected)


def test_responses_use_numpys_sfc64_bit_for_bit(mixed):
    theta = np.linspace(-3, 3, 1000)
    words = numpy_words(7, 188).ravel()[:6000].reshape(6, 1000).T
    responses = simulate_responses(np.random.default_rng(7), mixed, theta)
    assert_array_equal(responses, scores_from(words, mixed, theta))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.Philox, np.random.MT19937])
def test_scores_follow_the_recursion(mixed, bits):
    rng, n = np.random.Generator(bits(1)), 200_000
    expected = n * score_distribution(mixed, 0.4)[0]
    for sums in (
        simulate_scores(rng, mixed, 0.4, n)[0],
        simulate_responses(rng, mixed, np.full(n, 0.4)).sum(axis=1),
    ):
        assert stats.chisquare(np.bincount(sums, minlength=15), expected).pvalue > 0.001


def test_no_stretch_of_a_large_matrix_repeats_another():
    items = Items("rasch", b=np.zeros(215))
    responses = simulate_responses(np.random.default_rng(1), items, np.zeros(3000))
    assert len(np.unique(responses, axis=0)) == 3000


def test_each_item_follows_its_own_dimension():
    theta = np.tile([[-40, 40], [40, -40]], (200, 1))
    dimension = np.tile([1, 0, 0], 100)
    items = Items("rasch", b=np.zeros(300))
    responses = simulate_responses(np.random.default_rng(1), items, theta, dimension)
    assert_array_equal(responses, theta[:, dimension] > 0)


def test_large_sums_do_not_overflow():
    items = Items("rasch", b=np.zeros(50), scores=[-1000, 1000])
    sums = simulate_scores(np.random.default_rng(1), items, [-np.inf, np.inf], 3)
    assert sums.tolist() == [[-50_000] * 3, [50_000] * 3]


@pytest.mark.parametrize(
    ("theta", "dimension"),
    [([np.nan], None), ([[0, 1]], None), ([[0, 1]], [0, 1]), ([[0, 1]], [1, 1, 1, 2, 2, 2])],
)
def test_abilities_that_do_not_fit_are_refused(mixed, theta, dimension):
    with pytest.raises(InputError, match="theta"):
        simulate_responses(np.random.default_rng(1), mixed, theta, dimension)

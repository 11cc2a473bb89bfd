"""Whether the Rasch model will do for flagging subscores.

A subscale that is flatter than the rest, or can be guessed, is easier for weak people than the
model expects. But so is a subscale with an ability of its own, and that is what flags are for. The
two are told apart within each subscale, where a second ability cannot flatten the slopes.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import special

from simstudy.arrays import BoolArray, FloatArray
from simstudy.errors import InputError
from simstudy.irt import MISSING, Items, simulate_responses
from simstudy.subscores.flags import compare
from simstudy.subscores.marginal import CalibrationRows, with_items
from simstudy.subscores.prior import fit_prior
from simstudy.subscores.rules import exact_rule
from simstudy.subscores.sitting import Sitting

_PEOPLE, _FORMS = 5000, 2000  # the most that a check uses
_N_BANDS = 5
_FEWEST_IN_A_BAND = 10
_BIAS_THAT_MATTERS = 0.4  # SDs; at 0.5, about 3% of a band get the same false flag
_BEYOND_CHANCE = 3.5  # standard errors
_SHARE_TO_EXPLAIN = 0.75  # of the least bias that counts, as the imitation has noise of its own


@dataclass(frozen=True)
class Misfit:
    """How the Rasch model fails, and what would do instead."""

    subscale: int
    """The one that it misjudges most."""
    bias: float
    """Its mean error in the worst fifth of ability, in SDs of the subscore."""
    guessed: BoolArray
    """The items that need a 3PL."""


def find_misfit(sitting: Sitting, membership: BoolArray) -> Misfit | None:
    """Misfit of Rasch items that would raise flags even if the test measured one ability."""
    sample = sitting.one_each(sitting.sample(_PEOPLE, _FORMS))
    bias, se = _bias(sample, membership)
    limit = np.maximum(_BIAS_THAT_MATTERS, _BEYOND_CHANCE * se)
    biased = np.abs(bias) > limit
    if not biased.any():
        return None
    # The bias counts only if these items, with one ability behind them all, would give it too.
    items, guessed = _fitted_within_subscales(sample, membership)
    try:
        imitated = _bias(_with_one_ability(items, sample), membership)[0]
    except InputError:  # a bank's items on forms that JML cannot link
        return None
    biased &= imitated * np.sign(bias) > _SHARE_TO_EXPLAIN * limit
    if not biased.any():
        return None
    worst = np.where(biased, np.abs(bias), 0).max(axis=1)
    return Misfit(int(worst.argmax()), float(worst.max()), guessed)


def _bias(sitting: Sitting, membership: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Mean residuals of subscores given the total, and their SEs, laid out (subscale, band)."""
    bias, se = np.zeros((2, len(membership), _N_BANDS))
    comparison = compare(sitting, membership, exact_rule)
    mid_p = (comparison.p_low + 1 - comparison.p_high) / 2
    residuals = special.ndtri(mid_p.clip(1e-4, 1 - 1e-4))
    order = np.argsort(sitting.abilities, kind="stable")
    judged = order[np.isfinite(sitting.abilities[order])]
    for subscale, n_items in enumerate(comparison.n_items):
        own = residuals[subscale, judged[n_items[judged] > 0]]
        if len(own) >= _N_BANDS * _FEWEST_IN_A_BAND:
            # An error at all abilities alike comes from the difficulties, not from the model.
            bands = np.array_split(own - own.mean(), _N_BANDS)
            bias[subscale] = [band.mean() for band in bands]
            se[subscale] = [band.std() / np.sqrt(len(band)) for band in bands]
    return bias, se


def _fitted_within_subscales(sample: Sitting, membership: BoolArray) -> tuple[Items, BoolArray]:
    """Items calibrated on their own subscale's N(0, 1) ability, and which of them are guessed.

    An item in several subscales belongs to the one in which it is steepest. A subscale that is too
    short to calibrate keeps its Rasch items.
    """
    rasch, prior = sample.items, fit_prior(sample)
    items = rasch.replace(a=rasch.a * prior.sd, b=(rasch.b - prior.mean) / prior.sd)
    responses = CalibrationRows(sample.points, None, rasch.names)
    n_scores = responses.n_scores
    plain, guessing = (np.where(n_scores > 2, "gpcm", model) for model in ("2pl", "3pl"))
    steepest, guessed = np.full(len(items), -np.inf), np.zeros(len(items), dtype=bool)
    in_none, varies = ~membership.any(axis=0), n_scores > 1
    for members in np.vstack([membership, in_none]) & varies:
        fits = []
        for models in [plain, guessing] if (n_scores[members] == 2).any() else [plain]:
            with suppress(InputError):
                fits.append(responses.calibrate(models, members))
        if not fits:
            continue
        # Where nobody guesses, the prior on guessing makes the 3PL the less likely model.
        own = max(fits, key=lambda fit: fit.log_likelihood).items
        steeper = own.a > steepest[members]
        steepest[members] = np.maximum(steepest[members], own.a)
        guessed[members] |= own.models == "3pl"
        items = with_items(items, own[steeper])
    return items, guessed


def _with_one_ability(items: Items, sample: Sitting) -> Sitting:
    """People with one ability take these items on the sample's forms, and JML is fitted."""
    rng = np.random.default_rng(0)
    rows = np.arange(_PEOPLE) * len(sample) // _PEOPLE
    points = simulate_responses(rng, items, rng.standard_normal(_PEOPLE))
    return Sitting.calibrated(np.where(sample.points[rows] == MISSING, MISSING, points))

"""The supplementary simulation study of Feinberg and von Davier (2020).

How often is a subscore flagged, as the abilities behind the subscales grow more alike?
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

import simstudy
from simstudy import InputError, measures
from simstudy import subscores as cpi
from simstudy.arrays import BoolArray, FloatArray, IntArray
from simstudy.errors import real_number, whole_number
from simstudy.irt import Items, simulate_responses

study = simstudy.Study("subscores")
RULES = ("point", "posterior", "exact")
Tails = dict[str, tuple[FloatArray, FloatArray]]  # P(S <= s) and P(S >= s), for each rule
PERCENTS = ("percent_low", "percent_ns", "percent_high")


@study.step
def membership(subscales: Sequence[str], lengths: Sequence[int]) -> BoolArray:
    """Which items make up each subscale."""
    if np.shape(lengths) != (len(subscales),):
        raise InputError(f"lengths: give a number of items for each of {len(subscales)} subscales.")
    counts = [whole_number("each of lengths", length, 1, 10_000) for length in lengths]
    return np.repeat(np.eye(len(counts), dtype=bool), counts, axis=1)


@study.step
def loadings(
    subscales: Sequence[str], correlation: float, correlation_pattern: Sequence[float] = ()
) -> FloatArray:
    """A root of the abilities' correlation matrix, whose mean is `correlation`."""
    mean = real_number("correlation", correlation)
    return cpi.square_root(cpi.shifted_correlations(len(subscales), mean, correlation_pattern))


@study.step
def responses(
    rng: np.random.Generator,
    membership: BoolArray,
    loadings: FloatArray,
    n_persons: int,
    slopes: str = "lognormal",
    log_slope_sd: float = 0.25,
    guessing: float | Sequence[float] = 0.0,
) -> IntArray:
    """New people answer new items, with P(right) = c + (1 - c) logistic(a theta - b).

    `guessing` is c: one for all items, or one for each subscale. The paper's is 0.
    """
    if slopes not in ("lognormal", "normal"):
        raise InputError(f'slopes is "{slopes}". Give "lognormal", or "normal" for N(0, 1).')
    n_persons = whole_number("n_persons", n_persons, 2, 10**7)
    z, b = rng.standard_normal((2, membership.shape[1]))
    a = np.exp(real_number("log_slope_sd", log_slope_sd) * z) if slopes == "lognormal" else z
    theta = rng.standard_normal((n_persons, len(loadings))) @ loadings
    subscale = membership.argmax(axis=0)
    c = guessing_by_subscale(guessing, len(membership))[subscale]
    return simulate_responses(rng, Items("3pl", a=a, b=b / a, c=c), theta, subscale)


def guessing_by_subscale(guessing: float | Sequence[float], n_subscales: int) -> FloatArray:
    given = np.array(guessing, dtype=object)
    if given.shape not in ((), (n_subscales,)):
        raise InputError(f"guessing: give one number, or one for each of {n_subscales} subscales.")
    chances = [real_number("guessing", chance, below=1) for chance in given.ravel()]
    if min(chances) < 0:
        raise InputError(f"guessing is {min(chances):g}. Give a chance from 0, such as 0.25.")
    return np.full(n_subscales, chances)


@study.step
def tails(responses: IntArray, membership: BoolArray) -> Tails:
    """Fit the Rasch model by JML, and find how likely each subscore is under each rule."""
    sitting = cpi.Sitting.calibrated(responses)
    rules: dict[str, cpi.Rule] = {
        "point": cpi.point_rule,
        "posterior": partial(cpi.posterior_rule, prior=cpi.fit_prior(sitting)),
        "exact": cpi.exact_rule,
    }
    found = cpi.compare_rules(sitting, membership, list(rules.values()))
    return {rule: (own.p_low, own.p_high) for rule, own in zip(rules, found, strict=True)}


def flag_rates(tails: Tails, alpha: float, rule: str) -> dict[str, FloatArray]:
    """Percent L, NS and H on each subscale, with each tail tested at alpha / 2."""
    flags = cpi.flags_from(*tails[rule], level=real_number("alpha", alpha, above=0, below=1) / 2)
    return dict(zip(PERCENTS, cpi.percentages(flags), strict=True))


for rule in RULES:
    study.method(
        flag_rates,
        name=rule,
        bind={"rule": rule},
        dims=dict.fromkeys(PERCENTS, ("subscale",)),
        coords={"subscale": lambda subscales: subscales},
    )
for percent in PERCENTS:
    study.measure(percent, measures.mean(percent))

LABELS = {
    "correlation": "Mean correlation",
    "alpha": "\N{GREEK SMALL LETTER ALPHA}",
    "subscale": "Subscale",
    **dict(zip(PERCENTS, ("L", "NS", "H"), strict=True)),
}
study.table(
    "table1",
    None,
    frame=cpi.worked_example(b=[-2, -1, 1, 2, 3], theta=1.3, level=0.05),
    digits=4,
    apa=True,
    caption="The recursion for five Rasch items at an ability of 1.3",
    notes="The difficulties are -2, -1, 1, 2 and 3. Each tail is tested at .05.",
)
study.table(
    "flags",
    PERCENTS,
    rows=["correlation", "subscale"],
    columns=["method", "measure"],
    split="alpha",
    digits=1,
    mcse=False,
    labels=LABELS,
    caption="Percent of subscores lower (L) or higher (H) than expected, at alpha {alpha}",
)
study.figure(
    "figure4",
    "lines",
    "percent_ns",
    x="correlation",
    by="subscale",
    rows="alpha",
    columns="method",
    labels=LABELS | {"percent_ns": "Not significant (%)"},
    caption="Subscores that are not significant, as the subscales grow more alike",
)

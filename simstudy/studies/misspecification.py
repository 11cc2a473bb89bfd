"""Which estimate of consistency survives a trait that is not normal, or testlets?

Gonzalez, Georgeson, Pelham & Fouladi (2021) leave this for future work. The truth here owes nothing
to a model: very many people take the screener twice, and their results are compared. The design is
in conditions/misspecification.toml.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import simstudy
from simstudy import InputError, consistency, measures
from simstudy.consistency import Population, probability_interval
from simstudy.irt import Items, simulate_responses
from simstudy.irt.calibration import Calibration, Group, calibrate
from simstudy.irt.dependence import local_dependence

study = simstudy.Study("misspecification")


def draw_trait(rng: np.random.Generator, trait: str, n: int) -> NDArray[np.float64]:
    if trait == "normal":
        return rng.normal(size=n)
    if trait == "skewed":  # with mean 0, SD 1 and skewness 1.4
        return (rng.gamma(2, size=n) - 2) / 2**0.5
    if trait == "symptom-free":  # 30% are so far down that they answer 0 to everything
        return np.where(rng.random(n) < 0.3, -30, rng.normal(0.3, 1, n))
    if trait == "clinical":  # 20% are patients, well apart from the rest
        return np.where(rng.random(n) < 0.2, rng.normal(1.8, 0.45, n), rng.normal(-0.45, 0.5, n))
    raise InputError(f'trait is "{trait}". Give normal, skewed, symptom-free or clinical.')


@dataclass(frozen=True)
class Screener:
    """Graded items in testlets. A person's level on a testlet is their trait plus two effects."""

    items: Items
    testlet: NDArray[np.int64]
    lasting_sd: float
    """Of the effect that a person keeps from one occasion to the next."""
    passing_sd: float
    """Of the effect that is new on each occasion."""

    def administer(
        self, rng: np.random.Generator, theta: NDArray[np.float64], times: int
    ) -> list[NDArray[np.int16]]:
        size = len(theta), self.testlet.max() + 1
        lasting = theta[:, None] + rng.normal(0, self.lasting_sd, size)
        levels = [lasting + rng.normal(0, self.passing_sd, size) for _ in range(times)]
        return [simulate_responses(rng, self.items, level, self.testlet) for level in levels]


@study.step
def screener(
    slopes: list[float],
    locations: list[float],
    steps: list[float],
    testlet_size: int = 3,
    lasting_sd: float = 0.0,
    passing_sd: float = 0.0,
) -> Screener:
    items = Items("grm", a=slopes, b=np.add.outer(locations, steps))
    return Screener(items, np.arange(len(items)) // testlet_size, lasting_sd, passing_sd)


@study.step
def true_consistency(screener: Screener, trait: str, cut: int, n_retested: int) -> float:
    """The share of a very large sample that gets the same result twice."""
    rng = np.random.default_rng(0)  # one truth for all replications
    first, second = screener.administer(rng, draw_trait(rng, trait, n_retested), times=2)
    return float(np.mean((first.sum(axis=1) >= cut) == (second.sum(axis=1) >= cut)))


@study.step
def responses(
    rng: np.random.Generator, screener: Screener, trait: str, n_persons: int
) -> NDArray[np.int16]:
    """One administration, which is all that the estimators see."""
    return screener.administer(rng, draw_trait(rng, trait, n_persons), times=1)[0]


@study.step
def calibration(responses: NDArray[np.int16]) -> Calibration:
    """A graded response model with a normal trait."""
    return calibrate(responses, "grm")


@study.step
def flexible_calibration(calibration: Calibration) -> Calibration:
    return calibration.with_latent("flexible")


@study.step
def chosen_calibration(flexible_calibration: Calibration) -> Calibration:
    return flexible_calibration.with_latent("auto")


def with_interval(fit: Calibration, cut: int) -> dict[str, float]:
    """Consistency over the whole population, and its 95% interval by the delta method."""

    def of_groups(groups: tuple[Group, ...]) -> float:
        return Population.of(groups[0]).indices(cut).consistency

    estimate = of_groups(fit.groups)
    low, high = probability_interval(estimate, fit.delta_se(of_groups))
    return {"estimate": estimate, "low": float(low), "high": float(high)}


@study.method
def normal(calibration: Calibration, cut: int) -> dict[str, float]:
    return with_interval(calibration, cut)


@study.method
def flexible(flexible_calibration: Calibration, cut: int) -> dict[str, float]:
    return with_interval(flexible_calibration, cut)


@study.method
def auto(
    normal: dict[str, float], flexible: dict[str, float], chosen_calibration: Calibration
) -> dict[str, float]:
    """As `simstudy consistency` does: the data choose, but a few cannot choose the interval."""
    is_flexible = not chosen_calibration.groups[0].shape.is_normal
    own = flexible if is_flexible else normal
    estimate, limits = own["estimate"], own if chosen_calibration.can_reveal_shape else flexible
    return {
        "estimate": estimate,
        "low": min(limits["low"], estimate),
        "high": max(limits["high"], estimate),
        "is_flexible": is_flexible,
        "is_warned": local_dependence(chosen_calibration).matters,
    }


@study.method
def rudner(chosen_calibration: Calibration, cut: int) -> dict[str, float]:
    return {"estimate": Population.of(chosen_calibration.groups[0]).rudner_indices(cut).consistency}


@study.method
def livingston_lewis(
    responses: NDArray[np.int16], screener: Screener, cut: int
) -> dict[str, float]:
    score_range = 0, screener.items.possible_scores[-1]
    return {"estimate": consistency.livingston_lewis(responses, cut, score_range).consistency}


@study.method
def nonparametric(responses: NDArray[np.int16], cut: int) -> dict[str, float]:
    return {"estimate": consistency.nonparametric(responses, cut).consistency}


study.measure("bias", measures.bias(truth="true_consistency"))
study.measure("rmse", measures.rmse(truth="true_consistency"))
study.measure(
    "coverage",
    measures.coverage(lower="low", upper="high", truth="true_consistency"),
    methods=["normal", "flexible", "auto"],
)
study.measure("flexible_rate", measures.mean("is_flexible"), methods=["auto"])
study.measure("warning_rate", measures.mean("is_warned"), methods=["auto"])

LABELS = {
    "scenario": "Scenario",
    "n_persons": "People",
    "method": "Estimator",
    "bias": "Bias",
    "rmse": "RMSE",
    "coverage": "Coverage",
    "flexible_rate": "Flexible chosen",
    "warning_rate": "Testlets reported",
}
study.table(
    "error",
    ["bias", "rmse", "coverage"],
    rows=["scenario", "n_persons"],
    columns=["measure", "method"],
    labels=LABELS,
    digits=3,
    mcse=False,
    apa=True,
    caption="Estimated consistency against a true retest, and the coverage of its 95% interval",
)
study.table(
    "detection",
    ["flexible_rate", "warning_rate"],
    rows="scenario",
    columns=["measure", "n_persons"],
    select={"method": "auto"},
    labels=LABELS,
    digits=2,
    apa=True,
    caption="How often the default analysis notices what is wrong with the usual model",
)
study.figure(
    "bias",
    "lines",
    "bias",
    x="n_persons",
    by="method",
    columns="scenario",
    labels=LABELS,
    caption="Estimated consistency minus that of a true retest",
)

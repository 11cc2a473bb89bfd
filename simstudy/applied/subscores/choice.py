"""What each subscore is compared with: the rule, and any standard or prior that goes with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from simstudy.applied.readers.subscale_responses import NormGroup, SubscaleResponses
from simstudy.applied.subscores.profiles import NORM_GROUP, OWN_RESULT, STANDARD, Yardstick
from simstudy.consistency.population import Population
from simstudy.errors import InputError, real_number, suggest
from simstudy.irt import Items, ability_at_score
from simstudy.subscores import (
    Prior,
    Rule,
    Sitting,
    exact_rule,
    fit_prior,
    point_rule,
    posterior_rule,
)

_RULES = ("point", "posterior", "exact")
_FEWEST_FOR_PRIOR = 20


@dataclass(frozen=True)
class Choice:
    """The rule, and the options that belong to one rule only."""

    rule: str
    standard: float | None
    standard_score: float | None
    norm_group: str | None
    prior: tuple[float, float] | None

    def __post_init__(self) -> None:
        if self.rule not in _RULES:
            raise InputError(f'There is no rule "{self.rule}". {suggest(self.rule, _RULES)}')
        standards = {
            "--standard": self.standard,
            "--standard-score": self.standard_score,
            "--norm-group": self.norm_group,
        }
        if len(given := [flag for flag, value in standards.items() if value is not None]) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        if self.has_standard and self.rule != "point":
            raise InputError(
                f"The {self.rule} rule starts from each person's own total, so it cannot compare "
                "with a standard. Use --rule point."
            )
        if self.prior is not None and self.rule != "posterior":
            raise InputError("Only the posterior rule has a prior. Add --rule posterior.")

    @property
    def has_standard(self) -> bool:
        return self.yardstick is not OWN_RESULT

    @property
    def yardstick(self) -> Yardstick:
        if self.norm_group is not None:
            return NORM_GROUP
        return OWN_RESULT if self.standard is None and self.standard_score is None else STANDARD

    @property
    def needs_rasch(self) -> str:
        """The option, if any, whose meaning a change of model would alter."""
        if self.rule == "exact":
            return "--rule exact"
        if self.standard is not None:
            return "--standard"
        return "" if self.prior is None else "--prior"

    def prepare(
        self, answers: SubscaleResponses, sitting: Sitting, bank: Population | None
    ) -> tuple[Rule, str]:
        """The rule, and what it compares a subscore with, in words."""
        if self.rule == "exact":
            return exact_rule, "others with the same total on the same items"
        if self.rule == "posterior":
            if self.prior is not None:
                prior, origin = _stated_prior(self.prior, sitting.items), "as stated"
            elif bank and sitting.n_people < _FEWEST_FOR_PRIOR:
                prior, origin = Prior(bank.mean, bank.sd), "assumed, with too few people to fit it"
            else:
                prior, origin = fit_prior(sitting), "fitted to the sample"
            return partial(posterior_rule, prior=prior), (
                "the posterior of ability given the total, under a normal prior with mean "
                f"{prior.mean:z.3f} and SD {prior.sd:.3f} ({origin})"
            )
        if answers.norm_group is not None:
            ability, words = _norm(answers.norm_group, sitting)
            return partial(point_rule, standard=ability), words
        if self.standard_score is not None:
            score = real_number("--standard-score", self.standard_score)
            ability = _ability_at(score, answers, sitting)
            words = f"a standard of {self.standard_score:g} points (ability {ability:z.3f})"
            return partial(point_rule, standard=ability), words
        if self.standard is not None:
            ability = real_number("--standard", self.standard, *_scale_limits(sitting.items))
            return partial(point_rule, standard=ability), f"a standard at ability {ability:g}"
        return point_rule, "each person's own ML ability"


def _norm(group: NormGroup, sitting: Sitting) -> tuple[float, str]:
    """The group's mean ability, fitted so that zero and perfect totals count too; and in words."""
    members = sitting.of(np.flatnonzero(group.members & ~np.isnan(sitting.abilities)))
    n_finite = np.isfinite(members.abilities) @ members.counts
    if n_finite < _FEWEST_FOR_PRIOR:
        raise InputError(
            f"--norm-group: {group.name} has {n_finite} people with a total that is neither zero "
            f"nor perfect, and a norm needs {_FEWEST_FOR_PRIOR}. Choose a larger group, or give "
            "its ability with --standard."
        )
    mean = fit_prior(members).mean
    who = f"the {members.n_people:,} people with {group.name}"
    return mean, f"a norm at ability {mean:z.3f}, the mean of {who}"


def _scale_limits(items: Items) -> tuple[float, float]:
    """Abilities beyond these are surely on some other scale, such as that of the total score."""
    reach, centre = 15 / np.abs(items.a).mean(), np.nanmedian(items.b)
    return float(np.floor(centre - reach)), float(np.ceil(centre + reach))


def _stated_prior(stated: Sequence[float], items: Items) -> Prior:
    if np.shape(stated) != (2,):
        raise InputError("--prior needs two numbers: the mean and the SD of ability.")
    low, high = _scale_limits(items)
    mean = real_number("The mean in --prior", stated[0], low, high)
    return Prior(mean, real_number("The SD in --prior", stated[1], 1e-6, (high - low) / 2))


def _ability_at(score: float, answers: SubscaleResponses, sitting: Sitting) -> float:
    """The ability with this expected total on the one form that most people took."""
    shares = sitting.form_sizes / sitting.n_people
    if shares.max() < 0.5 or (shares > 0.1).sum() > 1:
        raise InputError(
            "A total score means another ability on each form, and these data have several. "
            "Give the standard as an ability, with --standard."
        )
    form = sitting.forms.items[shares.argmax(), : sitting.forms.lengths[shares.argmax()]]
    items, lowest = sitting.items[form], int(answers.lowest[form].sum())
    ability = float(ability_at_score(items, [score - lowest])[0])
    if not np.isfinite(ability):
        low, high = lowest + np.sort(items.expected_score([-1e6, 1e6]))
        raise InputError(
            f"--standard-score is {score:g}, which no ability leads one to expect. "
            f"Give a total above {low:.4g} and under {high:.4g}."
        )
    return ability

"""The items that a subscore analysis rests on: a bank's, Rasch JML's, or a richer model's."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.calibration.sample import binary_and_wider
from simstudy.applied.readers.cells import key, listing
from simstudy.applied.readers.subscale_responses import SubscaleResponses
from simstudy.arrays import BoolArray
from simstudy.errors import InputError
from simstudy.irt import MISSING, Items
from simstudy.irt.forms import Forms, tally
from simstudy.irt.item_fit import fit_to
from simstudy.irt.jml import fit_jml
from simstudy.subscores import Sitting
from simstudy.subscores.marginal import CalibrationRows, fit_marginal, without_jml_bias
from simstudy.subscores.misfit import Misfit, find_misfit

AUTO = "auto"
_PEOPLE_FOR_FIT, _FORMS_FOR_FIT = 10_000, 5000  # the most that item fit uses


@dataclass(frozen=True)
class Scoring:
    """The people with their items and abilities, and what a reader must be told about those."""

    sitting: Sitting
    origin: str
    notes: tuple[str, ...] = ()
    misfit: str = ""
    """A warning, when the items are Rasch items although that model will not do."""
    is_calibrated: bool = True
    """On these people, and not from a bank."""
    unbiased: Items | None = None
    """What S-X2 uses in place of JML's items."""

    def item_checks(self) -> ItemChecks:
        """Item fit and Q3, from a sample when there are very many people."""
        sitting, notes = self.sitting, []
        if len(people := sitting.sample(_PEOPLE_FOR_FIT, _FORMS_FOR_FIT)) < sitting.n_people:
            notes = [f"Item fit is from {len(people):,} people, evenly spread in order of ability."]
        items = sitting.items
        n_estimated = items.n_categories - 1 + (items.models != "rasch") + (items.models == "3pl")
        counts = dict(zip(items.names, (n_estimated * self.is_calibrated).tolist(), strict=True))
        takers = replace(sitting.one_each(people), items=self.unbiased or items).takers()
        # A residual needs the items that the abilities came from.
        fit = replace(fit_to([takers], counts), groups=[replace(takers, items=items)])
        return ItemChecks.of(fit, *notes)


def model_name(model: str) -> str:
    """`AUTO`, one of `MODELS`, or two of them for binary items and the rest."""
    if key(model) == AUTO:
        return AUTO
    binary, wider = binary_and_wider(str(model))
    return binary if binary == wider else f"{binary},{wider}"


def from_bank(answers: SubscaleResponses, bank: Items) -> Scoring:
    items = bank[list(answers.items)]
    items = items.replace(scores=items.scores - answers.lowest[:, None])
    sitting = Sitting.from_bank(items, answers.points, answers.weights)
    misfit = find_misfit(sitting, answers.membership) if items.is_rasch_family else None
    warning = _warning(answers, misfit, "Leave out --parameters")
    return Scoring(sitting, "from the bank", misfit=warning, is_calibrated=False)


def calibrated(answers: SubscaleResponses, model: str, needs_rasch: str) -> Scoring:
    """`needs_rasch` names an option that was given, if it presumes the Rasch scale."""
    try:
        if model not in (AUTO, "rasch"):
            binary, wider = binary_and_wider(model)
            return _marginal(answers, np.full(len(answers.items), binary), wider)
        rasch = _jml(answers)
        misfit = find_misfit(rasch.sitting, answers.membership)
        if misfit is None or model == "rasch":
            return replace(rasch, misfit=_warning(answers, misfit, "Leave out --model"))
        return _instead_of_rasch(answers, misfit, needs_rasch)
    except InputError as error:
        raise InputError(f"{answers.source}: {error}") from None


def _instead_of_rasch(answers: SubscaleResponses, misfit: Misfit, needs_rasch: str) -> Scoring:
    cause = _cause(answers, misfit)
    if needs_rasch:
        richer = "3pl" if misfit.guessed.any() else "2pl"
        change = (
            "and another --rule" if needs_rasch == "--rule exact" else "(ability is then N(0, 1))"
        )
        raise InputError(
            f"{cause} {needs_rasch} presumes the Rasch scale. Give --model {richer} {change}, or "
            "--model rasch to accept flags that come from the misfit."
        )
    try:
        scoring = _marginal(answers, np.where(misfit.guessed, "3pl", "2pl"), "gpcm")
    except InputError as error:
        raise InputError(
            f"{cause} Nor could slopes be fitted. {error} --model rasch accepts the misfit."
        ) from None
    fitted = "each item has its own slope"
    if misfit.guessed.any():
        fitted += ", and some a chance of guessing"
    reason = f"{cause} So {fitted}; --model rasch gives the paper's procedure."
    return replace(scoring, notes=(reason, *scoring.notes))


def _jml(answers: SubscaleResponses) -> Scoring:
    points, forms = answers.points, Forms.find(answers.points)
    fit = fit_jml(points, forms, answers.items, answers.weights)
    notes = _idle_items(answers, fit.estimated)
    if (wide := fit.items.n_categories > 2).any():
        which = "every item" if wide.all() else listing(np.array(answers.items)[wide])
        notes.append(f"With more than two scores, fitted by the partial credit model: {which}.")
    totals = tally(points, 0)[0]
    sitting = Sitting(fit.items, points, forms, totals, fit.abilities, answers.weights)
    origin = "Rasch JML on these data, with mean difficulty 0"
    unbiased = without_jml_bias(fit.items, points, forms, answers.weights)
    return Scoring(sitting, origin, tuple(notes), unbiased=unbiased)


def _marginal(answers: SubscaleResponses, binary: np.ndarray, wider: str) -> Scoring:
    """`binary` is each item's model if it has two scores, and `wider` that of the other items."""
    points, weights = answers.points, answers.weights
    responses = CalibrationRows.sampled(points, Forms.find(points), weights, answers.items)
    n_scores = responses.n_scores
    models = np.where(n_scores > 2, "gpcm" if wider in ("2pl", "3pl") else wider, binary)
    items, calibration = fit_marginal(responses, models)
    if (varies := n_scores > 1).all():
        sitting = Sitting.from_bank(items, points, weights)
    else:  # an item with one score would keep a perfect total on the others from being infinite
        abilities = Sitting.from_bank(calibration.items, points[:, varies]).abilities
        sitting = Sitting(
            items, points, Forms.find(points), tally(points, 0)[0], abilities, weights
        )

    used, sizes = np.unique(models[varies], return_counts=True)
    names = ["Rasch" if name == "rasch" else name.upper() for name in used.tolist()]
    if len(names) > 1:
        names = [f"{name} ({size} items)" for name, size in zip(names, sizes, strict=True)]
    who = "these data" if responses.points is points else f"{calibration.n_persons:,} of the people"
    origin = (
        f"{' and '.join(names)} by marginal ML on {who}, with mean ability 0 and SD "
        f"{calibration.groups[0].sd:.3g}"
    )
    return Scoring(sitting, origin, (*_idle_items(answers, varies), *calibration.runaways))


def _idle_items(answers: SubscaleResponses, estimated: BoolArray) -> list[str]:
    if estimated.all():
        return []
    names, taken = np.array(answers.items), answers.points.max(axis=0) != MISSING
    kinds = {
        "Items that nobody took": ~taken,
        "Items with no variation, which can raise no flag": taken & ~estimated,
    }
    return [f"{kind}: {listing(names[marked])}." for kind, marked in kinds.items() if marked.any()]


def _cause(answers: SubscaleResponses, misfit: Misfit) -> str:
    # Flat items and guessed ones look alike, so a 3PL that fits better does not show which.
    fault = "their slopes differ"
    if misfit.guessed.any():
        fault += " or some can be guessed"
    return (
        f"The Rasch model does not fit these items, as {fault}: for a fifth of the people, it "
        f'misjudges the score on "{answers.subscales[misfit.subscale]}" by {misfit.bias:.1f} SDs.'
    )


def _warning(answers: SubscaleResponses, misfit: Misfit | None, remedy: str) -> str:
    if misfit is None:
        return ""
    return (
        f"{_cause(answers, misfit)} That raises flags even if the test measures one ability. "
        f"{remedy} to calibrate a model that fits."
    )

"""The items and abilities that a consistency analysis rests on: fitted, or read from a file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import (
    Populations,
    Scales,
    populations_of,
    scales_of,
    with_one_standard,
)
from simstudy.applied.readers.categories import DeclaredScales
from simstudy.applied.readers.cells import NameList, choose, key, listing
from simstudy.applied.readers.parameters import EVERYONE, Bank
from simstudy.errors import InputError
from simstudy.irt import Items
from simstudy.irt.calibration import Calibration, ConvergenceError, Group
from simstudy.irt.categories import nearest_known
from simstudy.irt.dif import DifAnalysis, scan_dif

IGNORED, ACCOUNTED = "ignored", "accounted"
_NEGLIGIBLE_SLOPE = 0.3  # an unrelated item can come out this far below 0 by chance
_DOUBTFUL_P = 0.25  # of an anchor's test of DIF. This brings the intervals' coverage to 95%


@dataclass(frozen=True, eq=False)
class ConsistencyModel:
    """Each group with DIF ignored, accounted for, or both. The reference group is first."""

    populations: dict[str, Populations]
    scales: Scales
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    dif: DifAnalysis | None = None
    notes: tuple[str, ...] = ()
    reversed_from: dict[str, int] = field(default_factory=dict)
    """For each reversed item, what its answers are subtracted from."""
    flexible: "ConsistencyModel | None" = None
    """The same with a flexible trait, where the data kept the normal but are too few to say."""
    lenient: tuple["ConsistencyModel", ...] = ()
    """The same with some doubtful anchors free too, since the tests may have missed their DIF."""

    @property
    def best(self) -> str:
        """The treatment of DIF to report first."""
        return ACCOUNTED if ACCOUNTED in self.populations else IGNORED

    @property
    def groups(self) -> Populations:
        return self.populations[self.best]

    @property
    def calibration(self) -> Calibration | None:
        """The one behind `groups`, unless they were stated."""
        return self.calibrations.get(self.best)

    @property
    def has_dif(self) -> bool:
        """Whether there are two treatments of DIF, and some item differs between them."""
        if len(self.populations) < 2:
            return False
        ignored = self.populations[IGNORED]
        return any(group.items != ignored[name].items for name, group in self.groups.items())

    @property
    def answer_sheet(self) -> Items:
        """Items that show the reader which answers are allowed. Their parameters mean nothing."""
        scales = list(self.scales.values())
        steps = [np.zeros(len(scale) - 1) for scale in scales]
        return Items("gpcm", b=steps, scores=scales, names=list(self.scales))


def fitted_model(
    normal: Calibration, latent: str, anchors: list[str] | None, procedure: str
) -> ConsistencyModel:
    """The paper's pipeline, from the model with equal items and normal abilities."""
    if len(normal.groups) == 1:
        fit = normal.with_latent("flexible" if latent == "auto" else latent)
        flexible = None
        if latent == "auto" and not _is_called_for(fit):
            fit, flexible = normal, _of_one_group(fit)
        fit.warn_of_runaways()
        return replace(_of_one_group(fit), flexible=None if fit.can_reveal_shape else flexible)

    def scan(latent: str) -> DifAnalysis:
        return scan_dif(normal.with_latent(latent), anchors=anchors, procedure=procedure)

    dif, flexible = scan("normal" if latent == "auto" else latent), None
    if latent == "auto":
        # The shape is judged with DIF accounted for, or it would bend to fit the biased items.
        partial = dif.partial.with_latent("flexible")
        if _is_called_for(partial):
            dif = scan("flexible")
        elif normal.can_reveal_shape:
            flexible = None
        elif dif.partial is dif.invariant:
            flexible = _of_groups(partial, partial)
        else:
            with suppress(ConvergenceError):
                flexible = _of_groups(normal.with_latent("flexible"), partial)
    model = _of_groups(dif.invariant, dif.partial)
    lenient = tuple(_with_doubtful_anchors_free(flexible or model, dif))
    return replace(model, dif=dif, notes=dif.notes, flexible=flexible, lenient=lenient)


def _with_doubtful_anchors_free(
    model: ConsistencyModel, dif: DifAnalysis
) -> Iterator[ConsistencyModel]:
    """One model for those that favour a group and one for the rest, or their biases would cancel.

    At least half of the anchors stay, to link the groups.
    """
    tests = sorted(dif.tests, key=lambda test: test.p)
    doubtful = [test for test in tests if test.item in dif.anchors and test.p < _DOUBTFUL_P]
    partial, sample = model.calibrations[ACCOUNTED], dif.partial.layout.sample
    for favours in (True, False):
        names = [test.item for test in doubtful if (test.signed_difference > 0) == favours]
        added = sample.mask(names[: len(dif.anchors) // 2])
        freed = partial.layout.freed | added
        if added.any() and not sample.unlinked_groups(~freed):
            with suppress(ConvergenceError):
                yield _of_groups(model.calibrations[IGNORED], partial.freeing(freed))


def _is_called_for(flexible: Calibration) -> bool:
    return flexible.with_latent("auto") is flexible


def _of_one_group(fit: Calibration) -> ConsistencyModel:
    groups = populations_of(fit.groups)
    return ConsistencyModel({IGNORED: groups}, scales_of(fit), {IGNORED: fit}, notes=fit.notes)


def _of_groups(invariant: Calibration, partial: Calibration) -> ConsistencyModel:
    populations = {
        IGNORED: ignoring_dif(invariant.groups, partial.groups),
        ACCOUNTED: populations_of(partial.groups),
    }
    calibrations = {IGNORED: invariant, ACCOUNTED: partial}
    return ConsistencyModel(populations, scales_of(invariant), calibrations)


def ignoring_dif(invariant: Sequence[Group], partial: Sequence[Group]) -> Populations:
    """The first model's items with the second's abilities, as in the paper."""
    pairs = zip(invariant, partial, strict=True)
    return populations_of([replace(own, items=equal.items) for equal, own in pairs])


def stated_items(
    bank: Bank, items: NameList | None, versus: NameList
) -> tuple[list[str], list[str]]:
    """The names of the screener's items in a file of parameters, and of a second screener's."""
    names = list(dict.fromkeys(n for group in bank.groups.values() for n in group.items.names))
    lacking = f"{bank.source} has no item"
    second = choose(names, versus, lacking) if choose(names, versus, None) else []
    first = [name for name in names if name not in second]
    if items is not None:
        first = choose(names, items, lacking)
    if not first or not set(first).isdisjoint(second):
        shared = [name for name in first if name in second] or second
        raise InputError(
            f"{bank.source}: both screeners would have {listing(shared)}. Give --items and "
            "--versus items of their own."
        )
    return first, second


def stated_model(
    bank: Bank, names: Sequence[str], reference: object | None, declared: DeclaredScales
) -> ConsistencyModel:
    """The part of the model in a file of parameters that concerns the items `names`."""
    order = list(bank.groups)
    if reference is not None:
        order = choose(order, [reference, *order], f"{bank.source} has no group")

    def restricted(groups: Populations) -> Populations:
        kept = {name: [n for n in groups[name].items.names if n in names] for name in order}
        if empty := [name for name in order if not kept[name]]:
            raise InputError(f"{bank.source} has none of these items for {listing(empty)}.")
        return with_one_standard(
            {name: replace(groups[name], items=groups[name].items[kept[name]]) for name in order}
        )

    stated = {IGNORED: bank.ignoring_dif, ACCOUNTED: bank.groups}
    if len(order) == 1:
        stated = {IGNORED: bank.groups}
    populations = {dif: restricted(groups) for dif, groups in stated.items() if groups}
    scales = _stated_scales(bank, declared)
    scales = {name: scales[name] for name in names}
    model = ConsistencyModel(
        populations, scales, notes=bank.notes, reversed_from=bank.reversed_from
    )
    for population in model.groups.values():
        _refuse_falling_items(bank.source, population.items)
    return model


def _stated_scales(bank: Bank, declared: DeclaredScales) -> Scales:
    """Each item's scale, which holds every score that it has in any group."""
    scores: dict[str, set[int]] = defaultdict(set)
    for group in (*bank.groups.values(), *bank.ignoring_dif.values()):
        for name, own in zip(group.items.names, group.items.scores.tolist(), strict=True):
            scores[name].update(own)
    declared.check_names(bank.source, list(scores))
    scales = declared.scales({name: np.array(sorted(own)) for name, own in scores.items()})
    if outside := [name for name, own in scores.items() if not own.issubset(scales[name])]:
        raise InputError(
            f"{bank.source}: {listing(outside)} can score what --categories does not list. Add "
            "those scores, or state the items' own in the columns score0, score1, ..."
        )
    return scales


def _refuse_falling_items(source: str, items: Items) -> None:
    falling = items.a * np.sign(items.scores[:, -1] - items.scores[:, 0]) < -_NEGLIGIBLE_SLOPE
    if falling.any():
        raise InputError(
            f"{source}: the scores of {listing(np.array(items.names)[falling])} fall as the trait "
            "rises, so they seem reverse-keyed. Fit them again with --reverse, or list their "
            "scores from high to low in the columns score0, score1, ..."
        )


def matched_sample(sample: Respondents, model: ConsistencyModel) -> Respondents:
    """Responses that go with stated parameters, their groups spelt as the parameters spell them."""
    responses = sample.responses
    needed = {name for group in model.groups.values() for name in group.items.names}
    if absent := sorted(needed.difference(responses.items)):
        raise InputError(
            f"{responses.source} has no column for {listing(absent)}. If the screener is only "
            "some of the items in the parameters, name those with --items."
        )
    spellings = {key(name): name for name in model.groups}
    given = responses.group_names or ([EVERYONE] if len(spellings) > 1 else list(model.groups))
    if not all(key(name) in spellings for name in given):
        raise InputError(
            f"The parameters are for the groups {listing(model.groups)}, and the people in "
            f"{responses.source} are in {listing(given)}. Give --group only with parameters for "
            "each of its groups. To test for DIF, omit --parameters."
        )
    names = tuple(spellings[key(name)] for name in given)
    return replace(sample, responses=replace(responses, group_names=names))


def new_answers(sample: Respondents, model: ConsistencyModel) -> list[str]:
    """A note on the answers for which a person's group has no parameters."""
    found = []
    for name, group in model.groups.items():
        answers = sample.answers(name, group.items)
        is_new = np.abs(answers - nearest_known(group.items, answers)) > 0
        where = f' in group "{name}"' if len(model.groups) > 1 else ""
        for item in np.flatnonzero(is_new.any(axis=0)):
            scores = np.unique(answers[is_new[:, item], item])
            found.append(f"{listing(scores)} to {group.items.names[item]}{where}")
    if not found:
        return []
    return [
        f"The parameters have no threshold for these answers: {'; '.join(found)}. Each counts in "
        "full in the summed score and the class, and as the nearest known answer in the ability."
    ]

"""The items and abilities that a consistency analysis rests on: fitted, or read from a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from simstudy.applied.calibration_sample import Sample
from simstudy.applied.calibration_tables import Populations, populations_of
from simstudy.errors import InputError
from simstudy.files.cells import Names, choose, key, listing
from simstudy.files.parameters import EVERYONE, Bank
from simstudy.irt import Items
from simstudy.irt.calibration import Calibration, calibrate
from simstudy.irt.dif import analyse_dif

IGNORED, ACCOUNTED = "ignored", "accounted"
_PARAMETERS = ("a", "b", "c", "scores")
_DIF_COLUMNS = ["item", "chi2", "df", "p", "p_adjusted", "flagged"]
_NEGLIGIBLE_SLOPE = 0.3  # an unrelated item can come out this far below 0 by chance


@dataclass(frozen=True, eq=False)
class ScreenerModel:
    """Each group with DIF ignored, accounted for, or both. The reference group is first."""

    populations: dict[str, Populations]
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    dif: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> str:
        """The treatment of DIF to report first."""
        return ACCOUNTED if ACCOUNTED in self.populations else IGNORED

    @property
    def groups(self) -> Populations:
        return self.populations[self.best]

    @property
    def all_items(self) -> Items:
        """Every item that some group has, in its form with the most categories."""
        tests = [group.items for groups in self.populations.values() for group in groups.values()]
        forms: dict[str, Items] = {}
        for item in (items[[position]] for items in tests for position in range(len(items))):
            known = forms.setdefault(item.names[0], item)
            forms[item.names[0]] = max(known, item, key=lambda form: form.n_categories[0])
        return Items(
            [form.models[0] for form in forms.values()],
            names=list(forms),
            **{name: [getattr(form, name)[0] for form in forms.values()] for name in _PARAMETERS},
        )


def fitted_model(
    sample: Sample, model: str | Sequence[str], reference: object | None, anchors: Names | None
) -> ScreenerModel:
    """The paper's pipeline: DIF tests, then the invariant and partially invariant models."""
    arguments = sample.calibration_arguments(model, reference)
    if arguments["groups"] is None:
        if anchors is not None:
            raise InputError("--anchors is for DIF tests. Add --group, the column of groups.")
        single = calibrate(**arguments)
        return ScreenerModel(
            {IGNORED: populations_of(single.groups)}, {IGNORED: single}, notes=single.notes
        )
    dif = analyse_dif(**arguments, anchors=None if anchors is None else sample.choose(anchors))
    accounted = populations_of(dif.partial.groups)
    # As in the paper, only the items differ between the two: both have the second's abilities.
    ignored = {
        name: replace(accounted[name], items=population.items)
        for name, population in populations_of(dif.invariant.groups).items()
    }
    tests = [[getattr(test, column) for column in _DIF_COLUMNS] for test in dif.tests]
    return ScreenerModel(
        {IGNORED: ignored, ACCOUNTED: accounted},
        {IGNORED: dif.invariant, ACCOUNTED: dif.partial},
        pd.DataFrame(tests, columns=_DIF_COLUMNS).astype({"flagged": bool}),
        dif.notes,
    )


def stated_model(bank: Bank, items: Names | None, reference: object | None) -> ScreenerModel:
    """The model in a file of parameters, or the part of it that concerns `items`."""
    names = list(dict.fromkeys(n for group in bank.groups.values() for n in group.items.names))
    if items is not None:
        names = choose(names, items, f"{bank.source} has no item")
    order = list(bank.groups)
    if reference is not None:
        order = choose(order, [reference, *order], f"{bank.source} has no group")

    def restricted(groups: Populations) -> Populations:
        kept = {name: [n for n in groups[name].items.names if n in names] for name in order}
        if empty := [name for name in order if not kept[name]]:
            raise InputError(f"{bank.source} has none of these items for {listing(empty)}.")
        return {name: replace(groups[name], items=groups[name].items[kept[name]]) for name in order}

    stated = {IGNORED: bank.ignoring_dif, ACCOUNTED: bank.groups}
    if len(order) == 1:
        stated = {IGNORED: bank.groups}
    model = ScreenerModel(
        {dif: restricted(groups) for dif, groups in stated.items() if groups}, notes=bank.notes
    )
    for population in model.groups.values():
        _refuse_falling_items(bank.source, population.items)
    return model


def _refuse_falling_items(source: str, items: Items) -> None:
    falling = items.a * np.sign(items.scores[:, -1] - items.scores[:, 0]) < -_NEGLIGIBLE_SLOPE
    if falling.any():
        raise InputError(
            f"{source}: the scores of {listing(np.array(items.names)[falling])} fall as the trait "
            "rises, so they seem reverse-keyed. Fit them again with --reverse, or list their "
            "scores from high to low in the columns score0, score1, ..."
        )


def matched_sample(sample: Sample, model: ScreenerModel) -> Sample:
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

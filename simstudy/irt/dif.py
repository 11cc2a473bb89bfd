"""Differential item functioning: which items have it, how much, and what links the groups."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simstudy.arrays import BoolArray
from simstudy.errors import InputError, suggest
from simstudy.irt.calibration import Calibration, fit_invariant
from simstudy.irt.calibration.anchors import Models, Scan, benjamini_hochberg
from simstudy.irt.calibration.sample import Sample

__all__ = [
    "PROCEDURES",
    "DifAnalysis",
    "DifTest",
    "Linking",
    "analyse_dif",
    "benjamini_hochberg",
    "scan_dif",
]

PROCEDURES = ("purified", "one-pass")
_FEWEST_ANCHORS = 4
_MOST_RIVALS = 3


class DifTest(NamedTuple):
    """An item's test, and its effect sizes in the group that differs most from the reference."""

    item: str
    chi2: float
    df: int
    p: float
    p_adjusted: float
    flagged: bool
    group: Hashable
    signed_difference: float
    """The points that the group scores above equally able members of the reference, on average."""
    unsigned_difference: float
    """The same without signs, so that curves which cross do not cancel."""
    effect_size: float
    """The unsigned difference, in SDs of the item's score in the whole sample."""


class Linking(NamedTuple):
    """One choice of anchors, and the model that holds only those equal."""

    anchors: tuple[str, ...]
    calibration: Calibration


@dataclass(frozen=True)
class DifAnalysis:
    """The tests of DIF, and the models without it and with it."""

    tests: tuple[DifTest, ...]
    """None for a named anchor, an item that only one group took, or one that alone links groups."""
    invariant: Calibration
    """Every item held equal."""
    partial: Calibration
    """The flagged items freed together."""
    notes: tuple[str, ...]
    """What a reader must be told, the partial model's notes included."""
    anchors: tuple[str, ...]
    """The items that link the groups in the partial model."""
    weak_link: str
    """What to say first when too few items link the groups. Otherwise it is empty."""
    _models: Models = field(repr=False, compare=False)

    @cached_property
    def linkings(self) -> tuple[Linking, ...]:
        """The partial model, then its rivals: sets of flagged items that agree among themselves.

        The data cannot say which set is the fair one. A conclusion that changes from one of these
        models to the next depends on the anchors.
        """
        models, linkings = self._models, [Linking(self.anchors, self.partial)]
        left = models.shared & ~models.sample.mask(self.anchors)
        while len(linkings) <= _MOST_RIVALS and models.links(left):
            anchors, calibration = models.thin(left)
            linkings.append(Linking(_names(models.sample, anchors), calibration))
            left = left & ~anchors
        return tuple(linkings)


def analyse_dif(
    responses: ArrayLike,
    model: str | Sequence[str],
    groups: Iterable[Hashable],
    *,
    names: Sequence[str] | None = None,
    reference: Hashable = None,
    weights: ArrayLike | None = None,
    anchors: Iterable[str] | None = None,
    alpha: float = 0.05,
    procedure: str = "purified",
) -> DifAnalysis:
    """Test each item for equal parameters in all groups, with Benjamini-Hochberg's adjustment.

    Parameters
    ----------
    anchors
        Items known to be fair. Only those are held equal, and each other item is tested against
        them.
    procedure
        How anchors are found when none are named. "purified" looks for the largest set of items
        that agree with each other. "one-pass" tests each item against all the others, as Gonzalez
        et al. (2021) do, and flags fair items when several are biased the same way.

    The other arguments are those of `calibrate`.
    """
    invariant = fit_invariant(Sample.of(responses, model, names, groups, reference, weights))
    return scan_dif(invariant, anchors=anchors, alpha=alpha, procedure=procedure)


def scan_dif(
    invariant: Calibration,
    *,
    anchors: Iterable[str] | None = None,
    alpha: float = 0.05,
    procedure: str = "purified",
) -> DifAnalysis:
    """`analyse_dif`, from a calibration of several groups that holds every item equal."""
    models = Models(invariant, alpha)
    sample = models.sample
    if not 0 < alpha < 1:
        raise InputError(f"alpha is {alpha}. Give a level between 0 and 1, such as 0.05.")
    if procedure not in PROCEDURES:
        raise InputError(
            f'There is no DIF procedure "{procedure}". {suggest(procedure, PROCEDURES)}'
        )
    if len(sample.labels) < 2:
        raise InputError("Everyone is in one group. DIF tests need two or more.")

    named = sample.mask(() if anchors is None else anchors)
    if named.any():
        scan = models.scan(named, models.shared & ~named, models.fit(named))
    elif procedure == "purified":
        scan = models.purify()
    else:
        scan = models.scan(models.shared, models.shared, invariant)
    equal = models.unflagged(scan)
    partial = models.fit(equal, scan.model)
    (invariant if partial.converged else partial).warn_of_runaways()
    notes = [*invariant.runaways, *_notes(models, scan, named, equal), *partial.notes]
    return DifAnalysis(
        tests=tuple(_result(sample, scan, item) for item in scan.tests),
        invariant=invariant,
        partial=partial,
        notes=tuple(dict.fromkeys(notes)),
        anchors=_names(sample, equal),
        weak_link=_weak_link(models, equal, trusted=bool(named.any())),
        _models=models,
    )


def _names(sample: Sample, items: BoolArray) -> tuple[str, ...]:
    return tuple(sample.names[item] for item in np.flatnonzero(items))


def _result(sample: Sample, scan: Scan, item: int) -> DifTest:
    test = scan.tests[item]
    adjusted, flagged = float(scan.p_adjusted[item]), bool(scan.flagged[item])
    return DifTest(sample.names[item], test.chi2, test.df, test.p, adjusted, flagged, *test.effect)


def _notes(models: Models, scan: Scan, named: BoolArray, equal: BoolArray) -> list[str]:
    names = models.sample.names
    notes = [
        f'"{names[item]}" alone links the groups, so it cannot be tested.'
        for item in np.flatnonzero(models.shared & ~named)
        if item not in scan.tests
    ]
    told = set(models.invariant.runaways)
    for item, test in scan.tests.items():
        for sentence in test.runaways:
            if sentence not in told:
                told.add(sentence)
                notes.append(f'In the DIF test of "{names[item]}": {sentence}')
    notes += [
        f'Every item that could put the groups on one scale shows DIF, so "{name}", which shows '
        "least, is held equal."
        for name in _names(models.sample, equal & scan.flagged)
    ]
    return notes


def _weak_link(models: Models, equal: BoolArray, trusted: bool) -> str:
    """A warning if a group has few anchors or, unless the user vouched for some, no majority."""
    sample = models.sample
    held, shared = (sample.took & equal).sum(axis=1), (sample.took & models.shared).sum(axis=1)
    weak = (held < _FEWEST_ANCHORS) & ((held < shared) | (held < sample.took.sum(axis=1) / 2))
    if not trusted:
        weak |= 2 * held <= shared
    if not weak.any():
        return ""
    group = int(np.flatnonzero(weak)[held[weak].argmin()])
    whom = "the groups" if weak.all() else f'group "{sample.labels[group]}" to the others'
    return (
        f"Too few items link {whom}: {held[group]} of {sample.took[group].sum()} "
        f"({', '.join(_names(sample, equal & sample.took[group]))}). The groups can be compared "
        "only as far as those are fair, which the data cannot show. Name anchors if you know "
        "items to be fair."
    )

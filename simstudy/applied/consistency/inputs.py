"""The files of a consistency analysis, read and checked against each other."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.consistency.forms import check_forms
from simstudy.applied.consistency.model import (
    ConsistencyModel,
    matched_sample,
    new_answers,
    stated_items,
    stated_model,
)
from simstudy.applied.readers.categories import DeclaredScales
from simstudy.applied.readers.cells import NameList, as_list
from simstudy.applied.readers.diagnosis import Diagnosis, DiagnosisOption, read_diagnosis
from simstudy.applied.readers.keying import reversed_items, reversing, run_opposite_ways
from simstudy.applied.readers.options import Reading
from simstudy.applied.readers.parameters import Bank
from simstudy.applied.readers.people import People, read_people
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.responses import Responses, responses_of
from simstudy.applied.readers.retest import read_retest
from simstudy.errors import InputError


@dataclass(frozen=True, eq=False)
class Stated:
    """A file of parameters, with the screener's model and any second screener's that it holds."""

    bank: Bank
    first: ConsistencyModel
    second: ConsistencyModel | None

    @classmethod
    def of(
        cls,
        bank: Bank,
        items: NameList | None,
        versus: NameList,
        reference: object | None,
        declared: DeclaredScales,
    ) -> "Stated":
        first, second = stated_items(bank, items, versus)
        return cls(
            bank,
            stated_model(bank, first, reference, declared),
            stated_model(bank, second, reference, declared) if second else None,
        )


@dataclass(frozen=True, eq=False)
class Answers:
    """All that is known of the people. Every part has them in the same order."""

    sample: Respondents
    retest: Respondents | None
    versus: Respondents | None
    diagnosis: Diagnosis | None
    warnings: list[str]
    notes: list[str]


def read_answers(
    source: TableSource,
    reading: Reading,
    stated: Stated | None,
    declared: DeclaredScales,
    *,
    group: str | None,
    retest: "TableSource | None",
    versus: NameList,
    diagnosis: DiagnosisOption | None,
) -> Answers:
    if stated is not None and reading.items is not None:
        reading = replace(reading, items=list(stated.first.scales))
    if stated is not None and stated.second is not None:
        versus = list(stated.second.scales)
    people = read_people(
        source,
        reading,
        group=group,
        diagnosis=diagnosis.column if diagnosis else None,
        versus=versus,
        known_items=stated.first.scales if stated else (),
    )
    if as_list(versus) and not people.versus:
        raise InputError(f"{people.sheet.source}: --versus names no item. Give it some.")
    turned = people.sheet.select(reading.reverse)
    turned_in_first = [each.name for each in turned if each not in people.versus]
    turned_in_second = [each.name for each in turned if each in people.versus]
    of_first = replace(reading, reverse=turned_in_first)
    bank, model = (stated.bank, stated.first) if stated else (None, None)
    sample, notes = _screener(people, of_first, bank, model, declared)
    warnings = check_forms(sample)
    notes += [*sample.notes(), *_checked_keying(sample, turned_in_second)]

    later = second = found = None
    if retest is not None:
        scores = read_retest(retest, sample.responses, of_first)
        later = replace(sample, item_scores=scores.item_scores)
        notes += scores.notes
    if people.versus:
        of_second = replace(
            reading,
            items=[each.name for each in people.versus],
            reverse=turned_in_second,
        )
        second, its_notes = _screener(
            replace(people, offered=people.versus, notes=()),
            of_second,
            bank,
            stated.second if stated else None,
            replace(declared, usual=None),  # the scores for all items are the first screener's
        )
        names = sample.responses.group_names
        second = replace(second, responses=replace(second.responses, group_names=names))
        notes += [*second.responses.notes, *its_notes]
        if len(people.versus) > 1:
            notes += _checked_keying(second, turned_in_first)
        if run_opposite_ways(sample.responses, second.responses):
            raise InputError(_how_to_turn(sample.responses, second.responses, stated))
    if diagnosis is not None:
        totals = np.sum(sample.item_scores, axis=1)
        found = read_diagnosis(people.sheet, diagnosis, reading, totals, sample.counts)
    return Answers(sample, later, second, found, warnings, notes)


def _screener(
    people: People,
    reading: Reading,
    bank: Bank | None,
    model: ConsistencyModel | None,
    declared: DeclaredScales,
) -> tuple[Respondents, list[str]]:
    """One screener's answers, held to its stated parameters if it has any."""
    if bank is None or model is None:
        if bank is not None:  # --ignore may name its columns, which the responses lack
            reading = replace(reading, ignore=())
        return Respondents.of(responses_of(people, reading, None, declared)), []
    read = responses_of(people, reading, model.answer_sheet, declared)
    bank.check_reversals(read.items, read.reversed_from)
    sample = matched_sample(Respondents.of(read), model)
    return sample, new_answers(sample, model)


def _checked_keying(sample: Respondents, elsewhere: list[str]) -> list[str]:
    against, doubts = reversed_items(sample.responses, elsewhere)
    if against:
        raise InputError(against)
    return doubts


def _how_to_turn(first: Responses, second: Responses, stated: Stated | None) -> str:
    """The data cannot tell which of two opposite screeners is the one that flags low scores."""

    def remedy(own: Responses, other: Responses, is_stated: bool) -> str:
        if is_stated:  # reversed answers would no longer suit the parameters
            return "calibrate it here: omit --parameters, and " + remedy(own, other, False)
        unturned = [item for item in own.items if item not in own.reversed_from]
        return reversing([*other.reversed_from, *unturned])

    of_second = remedy(second, first, stated is not None and stated.second is not None)
    return (
        f"{first.source}: high scores on one screener go with low scores on the other, but a cut "
        "flags the scores at or above it. Turn the screener that is meant to flag low scores.\n"
        f"If that is the second, {of_second}\n"
        f"If it is the first, {remedy(first, second, stated is not None)}\n"
        "Then turn its cut too. For scores from 7 to 35, say, a cut of 28 or less becomes "
        "7 + 35 - 28 = 14."
    )

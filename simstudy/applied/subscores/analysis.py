"""The CPI paper's operational analysis, on a user's own test."""

from concurrent.futures import ThreadPoolExecutor
from typing import Unpack

import numpy as np

from simstudy.applied.keywords import for_python
from simstudy.applied.outputs import paths_among
from simstudy.applied.readers.cells import NameList, listing
from simstudy.applied.readers.options import Reading, ReadingKeywords
from simstudy.applied.readers.parameters import EVERYONE, Bank, read_parameters
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.subscale_map import Listing
from simstudy.applied.readers.subscale_responses import SubscaleResponses, read_subscale_responses
from simstudy.applied.subscores import tables
from simstudy.applied.subscores.choice import Choice
from simstudy.applied.subscores.model import AUTO, calibrated, from_bank, model_name
from simstudy.applied.subscores.saving import SubscoreAnalysis
from simstudy.applied.threads import one_blas_thread
from simstudy.consistency.population import Population
from simstudy.errors import InputError, real_number, whole_number
from simstudy.irt import Items
from simstudy.irt.forms import sum_over
from simstudy.subscores import Sitting, compare, person_fit

# The permutation null takes a sample of people when there are more of them than this, or more
# forms than their rule's limit. The limits differ as the rules' costs for each form do.
_NULL_PEOPLE = 10_000
_NULL_FORMS = {"point": 1000, "posterior": 100, "exact": 400}
_MOST_PERMUTATIONS = 5000


@for_python
def analyse_subscores(
    responses: TableSource,
    subscales: Listing,
    *,
    parameters: "TableSource | Items | None" = None,
    scaling: float = 1.0,
    model: str = AUTO,
    key: "Listing | None" = None,
    pretest: NameList = (),
    omit: NameList | float = (),
    rule: str = "point",
    alpha: float = 0.05,
    adjust: bool = False,
    standard: float | None = None,
    standard_score: float | None = None,
    norm_group: str | None = None,
    min_flaggable: float = 0.0,
    prior: tuple[float, float] | None = None,
    permutations: int = 250,
    seed: int = 2020,
    **options: Unpack[ReadingKeywords],
) -> SubscoreAnalysis:
    """Flag each person's subscores as lower (L) or higher (H) than expected, or neither (NS).

    Parameters
    ----------
    responses
        A DataFrame or a file: wide, with a blank for an item not taken, or long, with the columns
        person, item and score.
    subscales
        The columns item and subscale, or a mapping from each subscale to a list of its items.
    parameters, scaling
        The item bank, and the constant D of its slopes.
    model
        How items are calibrated when there is no bank. "rasch" is the paper's JML. "auto" uses it
        unless its misfit would raise flags. Or "2pl", "3pl", "grm", "gpcm", or two as in "3pl,grm"
        for binary items and the rest. With a bank, the model of items for which it names none.
    key
        The columns item and key, or a mapping from item to key, to score raw choices.
    pretest, omit
        Items to leave out, and codes that count as wrong.
    rule
        "point", "posterior" or "exact".
    alpha, adjust
        Each tail is tested at alpha / 2, which `adjust` divides by the number of subscales.
    standard, standard_score
        Compare everyone with this ability, or with the ability at this expected total score.
    norm_group
        Compare everyone with the mean ability of some of the people, named as in "year=2024".
    min_flaggable
        A subscale is not reported to examinees unless it is long enough to flag this percent of
        them. One that can flag nobody is never reported.
    prior
        The mean and SD of ability for the posterior rule, in place of those fitted to the sample.
    permutations, seed
        The number of random item sets in the null (0 for none), and their seed.
    **options
        How the files are read: items, id, missing, reverse, weights and more (docs/files.md).
    """
    reading = Reading.of(options)
    choice = Choice(rule.strip().lower(), standard, standard_score, norm_group, prior)
    alpha = real_number("--alpha", alpha, above=0, below=1)
    min_flaggable = _percent("--min-flaggable", min_flaggable)
    permutations = whole_number("--permutations", permutations, 0, _MOST_PERMUTATIONS)
    seed = whole_number("--seed", seed, 0, 2**63)
    model = model_name(model)
    if choice.rule == "exact" and parameters is None and model not in (AUTO, "rasch"):
        raise InputError("The exact rule needs Rasch items. Give --model rasch, or another --rule.")
    file = _read_bank(parameters, scaling, model, reading)
    bank = None if file is None else file.only_group
    # No distribution of ability is assumed here, whatever the file leaves unsaid.
    notes = [note for note in file.notes if not note.startswith("Ability")] if file else []
    answers = read_subscale_responses(
        responses,
        subscales,
        reading,
        bank=bank.items if bank else None,
        answer_key=key,
        pretest=pretest,
        omit=omit,
        norm_group=norm_group,
    )
    if file is not None:
        file.check_reversals(answers.items, answers.reversed_from)
    with one_blas_thread():
        if bank is None:
            scoring = calibrated(answers, model, choice.needs_rasch)
        else:
            scoring = from_bank(answers, bank.items)
    notes += [*answers.notes, *scoring.notes]
    sitting = scoring.sitting
    judge, compared_with = choice.prepare(answers, sitting, bank)
    n_tests = len(answers.subscales) if adjust else 1
    level = alpha / 2 / n_tests

    membership = answers.membership
    sample = sitting.sample(_NULL_PEOPLE, _NULL_FORMS[choice.rule])
    with one_blas_thread(), ThreadPoolExecutor(1) as beside:
        drawn = beside.submit(
            tables.Null.draw, seed, sitting, sample, membership, judge, level, permutations
        )
        patterns = beside.submit(person_fit, sitting, membership)
        checks = beside.submit(scoring.item_checks)
        comparison = compare(sitting, membership, judge)
        flags = comparison.flags(level)
        flaggable = comparison.percent_flaggable(level, answers.weights)
        reported = ~((flaggable == 0) | (flaggable < min_flaggable))
        by_form, pooled = tables.value_added(answers, sitting, flags, notes)
        fit, null = patterns.result(), drawn.result()
        by_person = beside.submit(tables.flags, answers, sitting, comparison, level, fit, reported)
        by_ability = tables.by_ability(sitting, flags, null)
    if not reported.all():
        whom = f"{min_flaggable:g}% of people" if min_flaggable else "anyone"
        notes.append(
            f"Too short to flag {whom}, and so not reported on examinees' pages: "
            f"{listing(np.array(answers.subscales)[~reported], 20)}."
        )
    if permutations and len(sample) < sitting.n_people:
        notes.append(
            f"The null rates are from {len(sample):,} people, evenly spread in order of ability."
        )
    if (n_extreme := int(np.isinf(sitting.abilities) @ sitting.counts)) and not choice.has_standard:
        notes.append(
            f"People at an end of the scale, with no finite ability: {n_extreme:,}. "
            "A zero or perfect total is NS throughout."
        )

    adjusted = f", over {n_tests} subscales by Bonferroni" if adjust else ""
    facts = {
        "Data": f"{answers.source}: {_describe(sitting, answers)}",
        "Items": scoring.origin,
        "Rule": f"{choice.rule}, against {compared_with}",
        "Level": f"each tail is tested at {level:.4g} (alpha {alpha:g}, halved{adjusted})",
    }
    if permutations:
        facts["Null"] = f"{permutations:,} random item sets for each subscale, seed {seed}"
    return SubscoreAnalysis(
        flags=by_person.result(),
        subscales=tables.subscales(answers, comparison, level, pooled, null).assign(
            percent_flaggable=flaggable, reported=reported
        ),
        odd_patterns=tables.OddPatterns.of(fit, flags, answers.weights),
        checks=checks.result(),
        forms=by_form,
        by_length=null.by_length,
        by_ability=by_ability,
        items=None if bank else _on_own_coding(sitting.items, answers),
        reversed_from=answers.reversed_from,
        level=level,
        yardstick=choice.yardstick,
        facts=facts,
        misfit=scoring.misfit,
        notes=tuple(notes),
        shares=tables.Shares(answers, sitting),
        inputs=paths_among(responses, subscales, parameters, key),
    )


def _percent(name: str, value: float) -> float:
    if not 0 <= (percent := real_number(name, value)) <= 100:
        raise InputError(f"{name} is {percent:g}. Give a percent from 0 to 100.")
    if 0 < percent < 1:
        raise InputError(
            f"{name} is {percent:g}, but is a percent. For {percent:.0%}, give {100 * percent:g}."
        )
    return percent


def _read_bank(
    parameters: "TableSource | Items | None", scaling: float, model: str, reading: Reading
) -> Bank | None:
    if parameters is None or isinstance(parameters, Items):
        if scaling != 1:
            raise InputError("--scaling applies to a table of --parameters. Leave it out.")
        if parameters is not None and model != AUTO:
            raise InputError("The --parameters name their own models. Leave out --model.")
        if parameters is None:
            return None
        return Bank("the parameters", {EVERYONE: Population(parameters)}, {}, {}, ())
    return read_parameters(
        parameters, reading, scaling=scaling, model=None if model == AUTO else model
    )


def _on_own_coding(items: Items, answers: SubscaleResponses) -> Items:
    return items.replace(scores=items.scores + answers.lowest[:, None])


def _describe(sitting: Sitting, answers: SubscaleResponses) -> str:
    forms = sitting.forms
    people = f"{sitting.n_people:,} {'person' if sitting.n_people == 1 else 'people'}"
    text = f"{people}, {len(sitting.items):,} {'item' if len(sitting.items) == 1 else 'items'}"
    if len(forms) > 1:
        shortest, longest = forms.lengths.min(), forms.lengths.max()
        lengths = f"{shortest:,}" + (f" to {longest:,}" if longest > shortest else "")
        return f"{text}, in {len(forms):,} forms of {lengths} items"
    lowest = sum_over(forms.items, answers.lowest)[0]
    highest = lowest + sum_over(forms.items, sitting.items.scores.max(axis=1))[0]
    return f"{text}, totals from {lowest:,} to {highest:,}"

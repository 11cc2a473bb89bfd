"""`simstudy.analyse_consistency`: the consistency paper's analysis of a user's own screener."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simstudy.applied.calibration.report import is_flexible
from simstudy.applied.calibration.tables import distribution_frame, items_frame
from simstudy.applied.consistency import report
from simstudy.applied.consistency.agreement import Comparison, SecondScreener
from simstudy.applied.consistency.comparisons import item_checks, models_frame, other_estimators
from simstudy.applied.consistency.diagnosis import against_diagnosis
from simstudy.applied.consistency.estimates import Estimates, ScoringRule
from simstudy.applied.consistency.inputs import Answers, Stated, read_answers
from simstudy.applied.consistency.model import IGNORED, ConsistencyModel, fitted_model
from simstudy.applied.consistency.observed import observed_frame, retest_frame
from simstudy.applied.consistency.people import people_frame
from simstudy.applied.consistency.results import ConsistencyResults
from simstudy.applied.consistency.warnings import model_warnings, rate_warnings
from simstudy.applied.keywords import for_python
from simstudy.applied.outputs import file_names, paths_among, write_files
from simstudy.applied.readers.categories import CategoryList, DeclaredScales
from simstudy.applied.readers.cells import NameList, as_list, key
from simstudy.applied.readers.diagnosis import DiagnosisOption
from simstudy.applied.readers.options import Reading, ReadingKeywords
from simstudy.applied.readers.parameters import read_parameters, with_reversals
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.threads import one_blas_thread
from simstudy.arrays import FloatArray
from simstudy.consistency.estimators import checked_cuts
from simstudy.console import printable
from simstudy.errors import InputError, real_number, suggest, whole_number
from simstudy.irt.calibration import LATENTS, calibrate
from simstudy.irt.dif import PROCEDURES, DifTest
from simstudy.report.folder import REPORT, OutputFolder, holds_our_report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Folders from before outputs were recorded may hold these. Any other file there is the user's.
_UNRECORDED = (
    *("marginal", "conditional", "differences", "every_cut", "by_score", "ability_ranges"),
    *("distribution", "items", "dif", "linkings", "fit", "scores", "observed", "retest"),
)
_TABLES = (
    *_UNRECORDED,
    *("dif_effect", "dif_ranges", "item_fit", "item_pairs", "agreement", "diagnosis"),
)
_FIGURES = ("figure1", "figure2", "every_cut", "distribution")
_MOST_DRAWS = 100_000
_WIDEST_RANGE = 2000  # of summed scores


class ConsistencyAnalysis(ConsistencyResults):
    """The tables of `simstudy consistency` (docs/screeners.md). Print it for a summary.

    A table that the input gives no ground for is None.
    """

    def figures(self) -> dict[str, "Figure"]:
        """The paper's Figures 1 and 2, every cut, the trait's distribution, and any ROC curve."""
        from simstudy.applied.consistency import figures  # matplotlib is slow to load

        names = (*_FIGURES, "roc") if self.groups_with_roc else _FIGURES
        return {name: getattr(figures, name)(self) for name in names}

    def save(self, folder: Path | str) -> None:
        """Write each table as CSV, the figures and report.html, in place of earlier ones."""
        folder, figures = Path(folder), self.figures()
        tables = {name: table for name in _TABLES if (table := getattr(self, name)) is not None}
        holds_an_analysis = holds_our_report(folder) and (folder / "marginal.csv").exists()
        unrecorded = file_names(_UNRECORDED) if holds_an_analysis else []
        files = OutputFolder(folder, "consistency", self.inputs, unrecorded)
        files.claim([*file_names(tables, figures), REPORT])
        report.page(self, write_files(folder, tables, figures)).save(folder / REPORT)
        files.remove_stale()

    def __repr__(self) -> str:
        return printable(report.summary(self))


@for_python
def analyse_consistency(
    responses: "TableSource | None" = None,
    *,
    cut: ArrayLike | None = None,
    cut_theta: ArrayLike | None = None,
    group: str | None = None,
    reference: object | None = None,
    anchors: NameList | None = None,
    dif: str = "purified",
    model: str | Sequence[str] | None = None,
    latent: str = "auto",
    categories: CategoryList | None = None,
    parameters: "TableSource | None" = None,
    scaling: float = 1.0,
    retest: "TableSource | None" = None,
    versus: NameList | None = None,
    versus_cut: ArrayLike | None = None,
    diagnosis: str | None = None,
    level: float = 0.9,
    rule: ScoringRule | None = None,
    n_draws: int = 1000,
    seed: int = 0,
    **options: Unpack[ReadingKeywords],
) -> ConsistencyAnalysis:
    """How often a screener would give the same result twice, and what DIF does to that.

    Parameters
    ----------
    responses
        A DataFrame or a file, with a row for each person.
    cut, cut_theta
        One or more summed scores, reached at or above; or abilities, to convert to such scores.
    group, reference, anchors
        The column of groups, the group that sets the scale (by default the largest), and items
        known to be free of DIF.
    dif
        How anchors are found when none are named: "purified", or the paper's "one-pass".
    model, latent, categories
        As for `fit`. The default model is "grm". The paper's `latent` is "normal".
    parameters, scaling
        Item parameters to use in place of a calibration, and their scaling constant.
    retest
        A second administration to the same people.
    versus, versus_cut
        The items of a second screener that the same people took, and its cut or cuts.
    diagnosis
        A column that says who has the condition, to judge each cut against. "dx=2" says that 2 in
        the column dx does.
    level
        Screening again is advised where consistency is under this.
    rule
        Another way to classify, reported beside the cut as the estimator "rule". It takes a
        DataFrame of item scores, and returns each row's class: False or True, or 0, 1, 2, ...
    n_draws, seed
        The simulation estimator's people at each ability, and its seed.
    **options
        How the files are read: items, id, missing, reverse, weights and more (docs/files.md).
    """
    reading = Reading.of(options)
    _check_settings(cut, cut_theta, level, n_draws, seed)
    _check_choice("--dif", dif, PROCEDURES)
    _check_choice("--latent", latent, LATENTS)
    if anchors is not None and group is None and parameters is None:
        raise InputError("--anchors is for DIF tests. Add --group, the column of groups.")
    if (versus is None) != (versus_cut is None):
        raise InputError("A second screener needs both --versus, its items, and --versus-cut.")
    about_responses = {"retest": retest, "group": group, "diagnosis": diagnosis}
    _check_inputs(
        responses, parameters, scaling, anchors, about_responses | reading.about_responses
    )
    declared, latent = DeclaredScales.of(categories), key(latent)
    versus_items = [] if versus is None else as_list(versus)
    stated = answers = None
    if parameters is not None:
        bank = read_parameters(parameters, reading, scaling=scaling, model=_one_model(model))
        stated = Stated.of(bank, reading.items, versus_items, reference, declared)
        _check_stated_latent(bank.source, stated.first, latent)
        source = bank.source
    if responses is not None:
        answers = read_answers(
            responses,
            reading,
            stated,
            declared,
            group=group,
            retest=retest,
            versus=versus_items,
            diagnosis=None if diagnosis is None else DiagnosisOption.of(diagnosis),
        )
        source = answers.sample.responses.source
    second = None if versus_cut is None else SecondScreener.of(versus_cut, answers, stated)

    if stated is not None:
        in_use = stated.first
    else:
        assert answers is not None
        sample = answers.sample
        arguments = sample.calibration_arguments(model or "grm", reference, declared)
        named = None if anchors is None else sample.choose(anchors)
        with one_blas_thread():
            in_use = fitted_model(calibrate(**arguments), latent, named, key(dif))
        in_use = replace(in_use, reversed_from=sample.responses.reversed_from)
    cuts, conversions = _cuts(in_use, cut, cut_theta)
    estimates = Estimates(in_use, cuts, level, int(n_draws), int(seed), rule)
    comparison = None
    if second is not None:
        comparison = Comparison(in_use.groups, in_use.calibration, cuts, second, model, latent)
    inputs = paths_among(responses, parameters, retest)
    with one_blas_thread():
        return _analysis(estimates, answers, comparison, conversions, source, inputs)


def _analysis(
    estimates: Estimates,
    answers: Answers | None,
    comparison: Comparison | None,
    conversions: list[str],
    source: str,
    inputs: tuple[Path, ...],
) -> ConsistencyAnalysis:
    model, cuts, every_cut = estimates.model, estimates.cuts, estimates.every_cut()
    fit, fit_notes = models_frame(model)
    warnings, notes = [], [*conversions, *model.notes, *fit_notes]
    sample = scores = eap = observed = retest = agreement = diagnosis = tests = None
    if answers is not None:
        sample, notes = answers.sample, [*answers.notes, *notes]
        scores = people_frame(sample, model.groups, model.scales, cuts, estimates.level)
        eap = scores["eap"].to_numpy()
        observed = observed_frame(sample, model.groups, model.scales, cuts)
        warnings += [*answers.warnings, *rate_warnings(observed)]
        if answers.retest is not None:
            retest = retest_frame(sample, answers.retest, model.groups, cuts)
        if answers.diagnosis is not None:
            judged = against_diagnosis(sample, answers.diagnosis, model.groups, eap)
            every_cut = every_cut.merge(judged.by_cut, on=["group", "cut"], how="left")
            diagnosis = judged.by_group
            warnings += judged.warnings
            notes += judged.notes
    if comparison is not None:
        agreement = comparison.frame(sample, eap)
        warnings += comparison.warnings
        notes += comparison.notes
    others, left_out = other_estimators(model, cuts, sample, eap)
    marginal, conditional = estimates.marginal_and_conditional(others)
    if model.dif is not None:
        tests = pd.DataFrame(model.dif.tests, columns=DifTest._fields).astype({"flagged": bool})
    if_equal = model.populations[IGNORED] if len(model.populations) > 1 else {}
    items = items_frame(model.groups, model.scales, model.calibration, if_equal)
    return ConsistencyAnalysis(
        marginal=marginal,
        conditional=conditional,
        differences=estimates.differences(),
        dif_effect=estimates.dif_effect(),
        dif_ranges=estimates.dif_ranges(),
        every_cut=every_cut,
        by_score=estimates.by_score(),
        ability_ranges=estimates.ability_ranges(),
        distribution=distribution_frame(model.groups),
        items=with_reversals(items, model.reversed_from),
        dif=tests,
        linkings=estimates.linkings(),
        fit=fit,
        checks=item_checks(model, sample),
        scores=scores,
        observed=observed,
        retest=retest,
        agreement=agreement,
        diagnosis=diagnosis,
        cuts=cuts,
        level=estimates.level,
        warnings=(*model_warnings(model, fit, marginal), *warnings),
        notes=tuple(dict.fromkeys([*notes, *left_out])),
        model=model,
        source=source,
        inputs=inputs,
    )


def _cuts(
    model: ConsistencyModel, cut: ArrayLike | None, cut_theta: ArrayLike | None
) -> tuple[FloatArray, list[str]]:
    """The cuts on the summed score, and a note on each that was converted."""
    tests = [group.items for groups in model.populations.values() for group in groups.values()]
    if (widest := max(len(items.possible_scores) for items in tests)) > _WIDEST_RANGE:
        raise InputError(
            f"There are {widest:,} possible summed scores, and the limit is {_WIDEST_RANGE:,}. "
            "Choose the screener's items with --items, or code the answers 0, 1, 2, ..."
        )
    notes = []
    if cut is None:
        theta = np.atleast_1d(np.asarray(cut_theta, dtype=float))
        cut = expected = next(iter(model.groups.values())).items.expected_score(theta)
        notes = [
            f"At θ = {ability:g} the expected summed score is {score:.2f}"
            f"{' in the reference group' if len(model.groups) > 1 else ''}, "
            f"so scores of {np.ceil(score):.0f} or more reach that cut."
            for ability, score in zip(theta, expected, strict=True)
        ]
    checked = [checked_cuts(items, cut) for items in tests]
    return checked[0], notes


def _one_model(model: str | Sequence[str] | None) -> str | None:
    if model is not None and not isinstance(model, str):
        raise InputError("With parameters, give each item's model in their column model.")
    return model


def _check_settings(cut: object, cut_theta: object, level: float, n_draws: int, seed: int) -> None:
    if (cut is None) == (cut_theta is None):
        raise InputError("Give either --cut, a summed score, or --cut-theta, an ability.")
    for ability in () if cut_theta is None else np.ravel(np.array(cut_theta, dtype=object)):
        real_number("--cut-theta", ability)
    real_number("--level", level, 0, 1)
    whole_number("--n-draws", n_draws, 2, _MOST_DRAWS)
    whole_number("--seed", seed, 0, 2**64)


def _check_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if key(value) not in choices:
        raise InputError(f'There is no {option} "{value}". {suggest(key(value), choices)}')


def _check_stated_latent(source: str, model: ConsistencyModel, latent: str) -> None:
    stated = "flexible" if is_flexible(model.groups) else "normal"
    if latent not in ("auto", stated):
        raise InputError(
            f"{source} is for a {stated} distribution of ability, and --latent {latent} needs a "
            "calibration of its own. Omit --latent, or --parameters."
        )


def _check_inputs(
    responses: object,
    parameters: object,
    scaling: float,
    anchors: object,
    about_responses: dict[str, object],
) -> None:
    if responses is None and parameters is None:
        raise InputError("Give a file of responses, or item parameters with --parameters.")
    for name, value in about_responses.items():
        if responses is None and value is not None:
            raise InputError(f"--{name} concerns responses. Give a file of them, or omit it.")
    if parameters is None and scaling != 1:
        raise InputError("--scaling describes a file of parameters. Add --parameters, or omit it.")
    if parameters is not None and anchors is not None:
        raise InputError("--anchors is for DIF tests, which need a calibration. Omit --parameters.")

"""`simstudy.fit`: an IRT model for a user's responses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from simstudy.applied.calibration import report
from simstudy.applied.calibration.item_fit import ItemChecks
from simstudy.applied.calibration.results import FitResults
from simstudy.applied.calibration.sample import Respondents
from simstudy.applied.calibration.tables import (
    distribution_frame,
    fit_frame,
    items_frame,
    populations_of,
    scales_of,
    scores_frame,
    summed_scores_frame,
)
from simstudy.applied.keywords import for_python
from simstudy.applied.outputs import file_names, paths_among, write_files
from simstudy.applied.readers.categories import CategoryList, DeclaredScales
from simstudy.applied.readers.cells import NameList, key
from simstudy.applied.readers.keying import reversed_items
from simstudy.applied.readers.options import Reading, ReadingKeywords
from simstudy.applied.readers.parameters import with_reversals
from simstudy.applied.readers.reader import TableSource
from simstudy.applied.readers.responses import read_responses
from simstudy.applied.threads import one_blas_thread
from simstudy.console import printable
from simstudy.errors import InputError
from simstudy.irt.calibration import calibrate
from simstudy.report.folder import REPORT, OutputFolder

_TABLES = ("items", "scores", "summed_scores", "fit", "item_fit", "item_pairs", "distribution")


class FittedModel(FitResults):
    """The tables of `simstudy fit` (docs/screeners.md). Print it for a summary."""

    def save(self, folder: Path | str) -> None:
        """Write each table as CSV, and report.html."""
        files = OutputFolder(Path(folder), "fit", self.inputs)
        files.claim([*file_names(_TABLES), REPORT])
        write_files(files.path, {name: getattr(self, name) for name in _TABLES}, {})
        report.page(self).save(files.path / REPORT)
        files.remove_stale()

    def __repr__(self) -> str:
        return printable(report.summary(self))


@for_python
def fit(
    responses: TableSource,
    model: str | Sequence[str] = "grm",
    *,
    group: str | None = None,
    reference: object | None = None,
    free: NameList = (),
    latent: str = "normal",
    categories: CategoryList | None = None,
    **options: Unpack[ReadingKeywords],
) -> FittedModel:
    """Calibrate items by marginal maximum likelihood, score people, and test the model's fit.

    Parameters
    ----------
    responses
        A DataFrame or a file, with a row for each person.
    model
        "rasch", "2pl", "3pl", "grm" or "gpcm"; two, as in "3pl,gpcm", for binary items and the
        rest; or a list with one for each item.
    group, reference
        The column of groups, and the group that sets the scale (by default the largest).
    free
        Items whose parameters differ by group. The others are held equal.
    latent
        The distribution of ability: "normal", "flexible", or "auto" to let the data choose.
    categories
        The scores that every item offers, in case nobody chose some of them. Add a text such as
        "q1=0,1" for an item with its own, or give a dict of items.
    **options
        How the files are read: items, id, missing, reverse, weights and more (docs/files.md).
    """
    reading, declared = Reading.of(options), DeclaredScales.of(categories)
    sample = Respondents.of(read_responses(responses, reading, group=group, declared=declared))
    if (freed := sample.choose(free)) and group is None:
        raise InputError("--free lets items differ by group. Add --group, the column of groups.")
    arguments = sample.calibration_arguments(model, reference, declared)
    with one_blas_thread():
        calibration = calibrate(**arguments, free=freed, latent=key(latent))
        populations = populations_of(calibration.groups)
        statistics, fit_notes = fit_frame({"fitted": calibration})
        items = items_frame(populations, scales_of(calibration), calibration, {})
        scores, checks = scores_frame(sample, populations), ItemChecks.of_calibration(calibration)
    against, doubts = reversed_items(sample.responses)
    warnings = [against, *report.fit_warnings(statistics)]
    return FittedModel(
        items=with_reversals(items, sample.responses.reversed_from),
        scores=scores,
        summed_scores=summed_scores_frame(populations),
        fit=statistics,
        distribution=distribution_frame(populations),
        checks=checks,
        warnings=tuple(filter(None, warnings)),
        notes=(*sample.notes(), *doubts, *calibration.notes, *fit_notes),
        calibration=calibration,
        source=sample.responses.source,
        inputs=paths_among(responses),
    )

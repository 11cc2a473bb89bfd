"""`simstudy fit`."""

from pathlib import Path

from simstudy.cli.analyses import for_command, show
from simstudy.cli.reading import NO_FLAGS, ReadingFlags, Several


def fit(
    responses: Path,
    /,
    *,
    model: str = "grm",
    group: str | None = None,
    reference: str | None = None,
    free: Several = None,
    latent: str = "normal",
    categories: Several = None,
    out: Path | None = None,
    reading: ReadingFlags = NO_FLAGS,
) -> None:
    """Calibrate items, score people and test the model's fit.

    Parameters
    ----------
    responses
        A CSV, TSV, Excel, SPSS or Stata file with a row for each person or each answer.
    model
        rasch, 2pl, 3pl, grm or gpcm. Two, as in 3pl,gpcm, are for binary items and the rest.
    group
        The column of groups. Each group gets its own latent mean and SD.
    reference
        The group that sets the scale; by default the largest.
    free
        Items whose parameters differ by group. The others are held equal.
    latent
        The distribution of ability: normal, flexible, or auto to let the data choose.
    categories
        The scores that every item offers, in case nobody chose some. q1=0,1 is for one item.
    out
        The folder for the results; by default results/NAME-fit.
    """
    from simstudy.applied.calibration import analysis

    fitted = for_command(analysis.fit)(
        responses,
        model,
        group=group,
        reference=reference,
        free=free or (),
        latent=latent,
        categories=categories,
        **reading.keywords,
    )
    out = out or Path("results", f"{responses.stem}-fit")
    fitted.save(out)
    show(fitted, out)

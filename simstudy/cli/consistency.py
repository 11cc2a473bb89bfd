"""`simstudy consistency`."""

from pathlib import Path

from simstudy.cli.analyses import for_command, show
from simstudy.cli.reading import NO_FLAGS, ReadingFlags, Several
from simstudy.errors import InputError


def consistency(
    responses: Path | None = None,
    /,
    *,
    cut: Several = None,
    cut_theta: Several = None,
    group: str | None = None,
    reference: str | None = None,
    anchors: Several = None,
    dif: str = "purified",
    model: str | None = None,
    latent: str = "auto",
    categories: Several = None,
    parameters: Path | None = None,
    scaling: float = 1.0,
    retest: Path | None = None,
    versus: Several = None,
    versus_cut: Several = None,
    diagnosis: str | None = None,
    level: float = 0.9,
    n_draws: int = 1000,
    seed: int = 0,
    out: Path | None = None,
    reading: ReadingFlags = NO_FLAGS,
) -> None:
    """Estimate how consistently a screener classifies, and what item bias does to that.

    Parameters
    ----------
    responses
        A CSV, TSV, Excel, SPSS or Stata file with a row for each person or each answer.
    cut
        One or more summed scores. A score at or above a cut reaches it.
    cut_theta
        Cuts on the ability scale instead, which are converted to summed scores.
    group
        The column of groups. Items are then tested for DIF.
    reference
        The group that sets the scale; by default the largest.
    anchors
        Items known to be free of DIF.
    dif
        How anchors are found when none are named: purified, or one-pass as in the paper.
    model
        As for the command fit; by default grm.
    latent
        The distribution of ability: normal (the paper's), flexible, or auto to let the data choose.
    categories
        The scores that every item offers, in case nobody chose some. q1=0,1 is for one item.
    parameters
        A file of item parameters, to use in place of a calibration.
    scaling
        1.7 if those parameters are on the normal metric.
    retest
        A second administration to the same people, matched by --id or else by row.
    versus
        The items of a second screener that the same people took, to see how far the two agree.
    versus_cut
        The second screener's cut, or several.
    diagnosis
        A column that says who has the condition, to judge each cut against. dx=2 says that 2 does.
    level
        Screening again is advised where consistency is under this.
    n_draws
        The simulation estimator's people at each ability.
    seed
        The simulation estimator's seed.
    out
        The folder for the results; by default results/NAME-consistency.
    """
    from simstudy.applied.consistency.analysis import analyse_consistency

    analysis = for_command(analyse_consistency)(
        responses,
        cut=_numbers("--cut", cut),
        cut_theta=_numbers("--cut-theta", cut_theta),
        group=group,
        reference=reference,
        anchors=anchors,
        dif=dif,
        model=model,
        latent=latent,
        categories=categories,
        parameters=parameters,
        scaling=scaling,
        retest=retest,
        versus=versus,
        versus_cut=_numbers("--versus-cut", versus_cut),
        diagnosis=diagnosis,
        level=level,
        n_draws=n_draws,
        seed=seed,
        **reading.keywords,
    )
    out = out or Path("results", f"{(responses or parameters or Path()).stem}-consistency")
    analysis.save(out)
    show(analysis, out)


def _numbers(option: str, texts: list[str] | None) -> list[float] | None:
    if texts is None:
        return None
    try:
        return [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"{option} takes numbers, not {' '.join(texts)}. A file goes before the options."
        ) from None

"""The `subscores` command."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from simstudy.cli.analyses import for_command, show
from simstudy.cli.reading import NO_FLAGS, READING, ReadingFlags, Several

_IN_READING = Parameter(group=READING)
_IN_FLAGGING = Parameter(group=Group.create_ordered("Flagging"))


def subscores(
    responses: Path,
    /,
    *,
    subscales: Path,
    out: Path,
    parameters: Path | None = None,
    scaling: float = 1.0,
    model: str = "auto",
    profiles: Several = None,
    reading: ReadingFlags = NO_FLAGS,
    pretest: Annotated[Several, _IN_READING] = None,
    key: Annotated[Path | None, _IN_READING] = None,
    omit: Annotated[Several, _IN_READING] = None,
    rule: Annotated[Literal["point", "posterior", "exact"], _IN_FLAGGING] = "point",
    alpha: Annotated[float, _IN_FLAGGING] = 0.05,
    adjust: Annotated[bool, _IN_FLAGGING] = False,
    standard: Annotated[float | None, _IN_FLAGGING] = None,
    standard_score: Annotated[float | None, _IN_FLAGGING] = None,
    norm_group: Annotated[str | None, _IN_FLAGGING] = None,
    min_flaggable: Annotated[float, _IN_FLAGGING] = 0.0,
    prior: Annotated[tuple[float, float] | None, _IN_FLAGGING] = None,
    permutations: Annotated[int, _IN_FLAGGING] = 250,
    seed: Annotated[int, _IN_FLAGGING] = 2020,
) -> None:
    """Flag each person's subscores as lower or higher than expected, and judge their added value.

    Parameters
    ----------
    responses
        A row for each person and a column for each item, blank where not taken. Or a row for each
        answer, with the columns person, item and score.
    subscales
        The map, with the columns item and subscale.
    out
        The folder for flags.csv, subscales.csv, report.html and the rest.
    parameters
        The item bank. Without one, the items are calibrated on the responses.
    scaling
        1.7 if the bank's slopes are on the normal metric.
    model
        How to calibrate: rasch (the paper's JML), 2pl, 3pl, grm, gpcm, or two as in 3pl,grm for
        binary items and the rest. auto takes rasch unless its misfit would raise flags.
    profiles
        Write a page for these people (separated by commas), or for "all".
    pretest
        Items to leave out.
    key
        The answer key, with the columns item and key, to score raw choices.
    omit
        Codes that count as wrong.
    rule
        point is the paper's rule; exact needs Rasch or partial credit items.
    alpha
        Each tail is tested at half of this.
    adjust
        Divide alpha by the number of subscales (Bonferroni).
    standard
        Compare everyone with this ability, such as the passing standard, instead of their own.
    standard_score
        The same, given as a total score.
    norm_group
        The same, as the mean ability of the people with this value in a column, as in year=2024.
    min_flaggable
        Report a subscale to examinees only if it is long enough to flag this percent of them.
    prior
        The mean and SD of ability for the posterior rule. By default they are fitted.
    permutations
        The number of random item sets in the null; 0 skips it.
    seed
        Their seed.
    """
    from simstudy.applied.subscores.analysis import analyse_subscores

    analysis = for_command(analyse_subscores)(
        responses,
        subscales,
        parameters=parameters,
        scaling=scaling,
        model=model,
        key=key,
        pretest=pretest or (),
        omit=omit or (),
        rule=rule,
        alpha=alpha,
        adjust=adjust,
        standard=standard,
        standard_score=standard_score,
        norm_group=norm_group,
        min_flaggable=min_flaggable,
        prior=prior,
        permutations=permutations,
        seed=seed,
        **reading.keywords,
    )
    analysis.save(out, profiles or ())
    show(analysis, out)

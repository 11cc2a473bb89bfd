"""The flags that say how files are read, shared by `fit`, `consistency` and `subscores`."""

from dataclasses import dataclass
from typing import Annotated, cast

from cyclopts import Group, Parameter

from simstudy.applied.readers.options import ReadingKeywords

READING = Group.create_ordered("Reading the files")
Several = Annotated[list[str] | None, Parameter(consume_multiple=True, allow_repeating=True)]


@Parameter(name="*", group=READING)
@dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    """`simstudy.applied.readers.options.Reading`, as it is typed on the command line.

    Parameters
    ----------
    items
        The columns that are items: names, a range such as q1:q9, or a pattern with a wildcard.
    id
        The column that identifies people.
    missing
        Codes that mean "no answer", as a blank does, such as 99.
    reverse
        Items to score the other way round.
    weights
        The column that says how many people each row stands for.
    labels
        Scores for answers in words, as in "Not at all=0" "Several days=1".
    long
        With a row for each answer, the column of items and the column of answers.
    ignore
        Columns of the item parameters, or of the responses, that mean nothing here.
    sheet
        The sheet that holds the responses, in a workbook with several.
    encoding
        The encoding of text files that are not UTF-8, such as cp1251.
    """

    items: Several = None
    id: str | None = None
    missing: Several = None
    reverse: Several = None
    weights: str | None = None
    labels: Several = None
    long: Several = None
    ignore: Several = None
    sheet: str | None = None
    encoding: str | None = None

    @property
    def keywords(self) -> ReadingKeywords:
        """The flags that were given, for an analysis's Python function."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return cast(ReadingKeywords, given)


NO_FLAGS = ReadingFlags()

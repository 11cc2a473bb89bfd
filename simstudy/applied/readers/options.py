"""The options that say how a user's files are read. All three analyses take the same ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict

from simstudy.applied.readers.cells import NameList, as_list, key, to_number
from simstudy.errors import InputError, suggest


class ReadingKeywords(TypedDict, total=False):
    """The fields of `Reading`, as a type checker needs them for `**options`."""

    items: NameList | None
    id: str | None
    missing: NameList | float
    reverse: NameList
    weights: str | None
    labels: Mapping[str, int] | Iterable[str]
    long: NameList | None
    ignore: NameList
    sheet: str | None
    encoding: str | None


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the files of one analysis. docs/files.md explains each option."""

    items: NameList | None = None
    id: str | None = None
    missing: NameList | float = ()
    reverse: NameList = ()
    weights: str | None = None
    labels: Mapping[str, int] | Iterable[str] = ()
    long: NameList | None = None
    ignore: NameList = ()
    sheet: str | None = None
    encoding: str | None = None

    @classmethod
    def of(cls, options: ReadingKeywords) -> Self:
        """From the keywords that an analysis did not take for itself."""
        known = [field.name for field in fields(cls)]
        given: dict[str, Any] = {}
        for name, value in options.items():
            if name not in known:
                raise TypeError(f'There is no keyword "{name}". {suggest(name, known)}')
            if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
                given[name] = tuple(value)  # an iterator would be spent by the first file
            elif value is not None:
                given[name] = value
        return cls(**given)

    @property
    def label_scores(self) -> dict[str, int]:
        """The score of each answer in `labels`, by `cells.key`."""
        if isinstance(self.labels, Mapping):
            pairs = [f"{label}={score}" for label, score in self.labels.items()]
        else:
            pairs = [str(pair) for pair in as_list(self.labels)]
        scores: dict[str, int] = {}
        for pair in pairs:
            label, _, text = pair.rpartition("=")
            if not key(label) or not (score := to_number(text)).is_integer():
                raise InputError(
                    f'--labels: "{pair}" is not an answer and a whole number. Write each in '
                    'quotes, as in --labels "Not at all=0" "Several days=1".'
                )
            if scores.setdefault(key(label), int(score)) != score:
                raise InputError(f'--labels gives "{label}" two scores. Keep one.')
        return scores

    @property
    def about_responses(self) -> dict[str, object]:
        """The options given that mean nothing without a file of responses."""
        names = ("id", "reverse", "weights", "labels", "long", "sheet")
        return {name: getattr(self, name) or None for name in names}


AS_FOUND = Reading()

"""What the declarations of tables and figures share."""

# ruff: noqa: RUF009  (the calls in the defaults return dataclass fields)

import json
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from simstudy.design.keys import check_keys, is_list, is_table, is_text, key
from simstudy.design.settings import Label
from simstudy.errors import InputError, suggest
from simstudy.summary.measure import names_of

Names = tuple[str, ...]


def is_label(value: Any) -> bool:
    return isinstance(value, Label)


def texts_key(expected: str = "a name or a list of names") -> Any:
    return key(expected, lambda value: is_text(value) or is_list(value, is_text), ())


def flag_key(default: bool | None) -> Any:
    return key("true or false", lambda value: isinstance(value, bool), default)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What tables and figures have in common. docs/tables-and-figures.md explains each option."""

    noun: ClassVar[str]
    # The options that name dimensions. A dimension may be named by only one of them.
    places: ClassVar[Names]

    name: str
    rows: Names = texts_key()
    columns: Names = texts_key()
    split: Names = texts_key()
    largest: Names = texts_key()
    average: Names = texts_key()
    select: Mapping[str, Label | list[Label]] = key(
        'a level or a list of levels for each name, as in {n = [10, 50], method = "welch"}',
        lambda value: is_table(value, lambda v: is_label(v) or (v and is_list(v, is_label))),
        {},
    )
    labels: Mapping[str, str] = key(
        'a text for each name, as in {n = "Sample size"}', lambda v: is_table(v, is_text), {}
    )
    levels: Mapping[str, Mapping[str, str]] = key(
        'a text for each level, as in {method = {welch = "Welch"}}',
        lambda value: is_table(value, lambda texts: is_table(texts, is_text)),
        {},
    )
    caption: str = key("a text", is_text, "")
    notes: Names = texts_key("a text or a list of texts")

    @classmethod
    def parse(cls, name: str, options: Mapping[str, Any]) -> Self:
        place = f'{cls.noun.capitalize()} "{name}"'
        if isinstance(name, str):  # macOS may store an accent apart from its letter.
            name = unicodedata.normalize("NFC", name)
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]{0,99}", name):
            raise InputError(
                f"{place}: the name becomes a file's, so use up to 100 letters, digits, _ and -."
            )
        try:
            values = check_keys(cls, options, "option", convert=_plain)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        for each in fields(cls):
            if each.default == () and isinstance(value := values.get(each.name), str | list):
                values[each.name] = (value,) if is_text(value) else tuple(value)
        spec = cls(name=name, **values)
        spec._check_alone()
        return spec

    def to_data(self) -> dict[str, Any]:
        """The options that `parse` takes, as plain JSON."""
        blank = type(self)(name=self.name)
        names = [each.name for each in fields(self)]
        changed = {n: getattr(self, n) for n in names if getattr(self, n) != getattr(blank, n)}
        return dict(_plain(changed))

    def changed(self, options: Mapping[str, Any]) -> Self:
        """With some options replaced. A dimension that is given a new place leaves its old one."""
        old = self.to_data()
        moved = {name for place in self.places for name in names_of(options.get(place) or ())}
        old |= {place: [n for n in getattr(self, place) if n not in moved] for place in self.places}
        merged = {
            name: old.get(name, {}) | dict(options[name])
            for name in ("select", "labels")
            if isinstance(options.get(name), Mapping)
        }
        return self.parse(self.name, old | dict(options) | merged)

    @property
    def measure_names(self) -> Names:
        """Every measure that is read."""
        raise NotImplementedError

    @property
    def placed(self) -> Names:
        return tuple(name for place in self.places for name in getattr(self, place))

    def check(
        self, measures: Mapping[str, Collection[str]], settings: Collection[str] | None = None
    ) -> None:
        """Refuse names that do not exist, given each measure's dimensions.

        A name among `settings` is accepted too, since a factor may be made a constant. Without
        `settings`, any name in `select` is taken for such a constant.
        """
        for name in self.measure_names:
            if name not in measures:
                self.refuse(f'there is no measure "{name}". {suggest(name, measures)}')
        dimensions = [dim for name in self.measure_names for dim in measures[name]]
        known = dict.fromkeys([*dimensions, "method", "measure", *(settings or ())])
        for name in (*self._dimensions_used(), *(self.select if settings is not None else ())):
            if name not in known:
                self.refuse(
                    f'"{name}" is no factor, nor a dimension of '
                    f"{' or '.join(self.measure_names)}. {suggest(name, known)}"
                )

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f'{self.noun.capitalize()} "{self.name}": {problem}')

    def _dimensions_used(self) -> Names:
        return self.placed

    def _check_alone(self) -> None:
        for name in self.placed:
            if self.placed.count(name) > 1:
                places = [place for place in self.places if name in getattr(self, place)]
                self.refuse(f'"{name}" is placed twice, in {" and ".join(places)}. Keep one.')
        if "measure" in (*self.largest, *self.average):
            self.refuse("different measures cannot be combined by largest or average.")


AnySpec = TypeVar("AnySpec", bound=Spec)


def _plain(value: Any) -> Any:
    """A value as JSON would give it back, or None if JSON cannot hold it."""

    def simplify(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {simplify(name): simplify(item) for name, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [simplify(item) for item in value]
        return value.tolist() if hasattr(value, "tolist") else value

    try:
        return json.loads(json.dumps(simplify(value), allow_nan=False))
    except (TypeError, ValueError):
        return None

"""Give each setting the text that its draws and its stored results go by.

That text must not change with where a file lies or how its path is typed. And within one results
folder it must not change with the last bits of a computed number, or with the order of a set.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from simstudy.design.digest import digest
from simstudy.design.fingerprint.outline import Outline
from simstudy.design.fingerprint.source import portable_form
from simstudy.design.folder import StudyFolder
from simstudy.design.grid import Grid
from simstudy.design.levels import Level
from simstudy.design.settings import Setting

_ANY_FOLDER = "."


@dataclass(frozen=True)
class History:
    """What the earlier runs in a results folder have settled.

    Attributes
    ----------
    spellings
        The text of each setting, by a digest of how it was typed and by one of its outline.
    written
        The files that the study writes, with the digest that each had when that was found out.
    early_keys
        The `settings` of rows in store format 1, where a path stands as it was typed.
    exact_only
        Whether to give no setting the text of one that merely has the same outline.
    """

    spellings: Mapping[str, str] = field(default_factory=dict)
    written: Mapping[str, str | None] = field(default_factory=dict)
    early_keys: Collection[str] = ()
    exact_only: bool = False


class Speller:
    """Respells the settings of a grid.

    Attributes
    ----------
    spellings
        What this run adds to the history.
    borrowed
        The names of the settings that took the text of an earlier one with the same outline.
    """

    def __init__(
        self,
        folder: StudyFolder,
        history: History,
        defaults: Mapping[str, Setting],
        *,
        any_order: bool,
    ) -> None:
        self.spellings: dict[str, str] = {}
        self.borrowed: set[str] = set()
        self._folder, self._history, self._any_order = folder, history, any_order
        self._defaults = defaults
        self._done: dict[int, Setting] = {}

    def respell(self, grid: Grid) -> Grid:
        """The grid with new texts. One that has grown since keeps those that it was given."""
        defaults = self._defaults
        by_name: dict[str, list[Setting]] = {}
        for name, setting in _named_settings(grid):
            # A setting at its default has no part in any text.
            at_default = name in defaults and defaults[name].agrees_with(setting)
            is_plain = type(setting.value) in (bool, int, type(None))
            if not (is_plain or at_default or id(setting) in self._done):
                by_name.setdefault(name, []).append(setting)
        new = {
            id(old): each
            for name, settings in by_name.items()
            for old, each in zip(settings, self._respelled(name, settings), strict=True)
        }

        self._done |= {id(each): each for each in new.values()}

        def renewed(settings: Mapping[str, Setting]) -> dict[str, Setting]:
            return {name: new.get(id(each), each) for name, each in settings.items()}

        factors = {
            factor: tuple(Level(level.label, renewed(level.settings)) for level in levels)
            for factor, levels in grid.factors.items()
        }
        return replace(grid, factors=factors, constants=renewed(grid.constants))

    def _respelled(self, name: str, settings: list[Setting]) -> Iterator[Setting]:
        """All the levels of one setting."""
        paths = self._path_names([each.value for each in settings])
        values = [_with_paths(each.value, lambda at: paths.get(at, at)) for each in settings]
        outlines = [self._outline(name, *pair) for pair in zip(settings, values, strict=True)]
        n_alike = Counter(
            outline for outline, _ in set(zip(outlines, _texts(settings), strict=True))
        )
        for setting, value, outline in zip(settings, values, outlines, strict=True):
            typed = self._folder.shortened(setting.text)
            places = [each for each in _strings(setting.value) if each in paths]
            labelled = setting.opaque and Setting.of(setting.value).text != setting.text
            own = Setting.of(value).text if places and not labelled else typed

            text = self._earlier_text(name, typed, own)
            can_borrow = n_alike[outline] == 1 and not self._history.exact_only
            if text is None and can_borrow and self._history.spellings.get(outline, own) != own:
                text = self._history.spellings[outline]
                self.borrowed.add(name)
            text = text or own
            if outline and (places or not isinstance(setting.value, str)):
                self.spellings |= {digest(name, typed): text, outline: text}

            details = [own] if text not in (typed, own) else []
            details += [str(each) for each in places if self._is_outside_folder(each)]
            yield replace(setting, text=text, detail=" ".join(details))

    def _earlier_text(self, name: str, typed: str, own: str) -> str | None:
        if (known := self._history.spellings.get(digest(name, typed))) is not None:
            return known
        if typed != own and any(f'"{name}": {typed}' in key for key in self._history.early_keys):
            return typed
        return None

    def _outline(self, name: str, setting: Setting, value: Any) -> str:
        if (
            getattr(value, "__name__", None) == "<lambda>"
            and setting.text == Setting.of(value).text
        ):
            return digest("outline", name, portable_form(value.__code__))  # It goes by its source.
        if setting.opaque:
            return ""
        outline = Outline(frozenset(), self._folder, any_order=self._any_order)
        return digest("outline", name, outline.describe(value))

    def _path_names(self, values: list[Any]) -> dict[str | PurePath, str]:
        """A name for each path among some values: from the study's folder, or its last part."""
        paths = {each: path for v in values for each in _strings(v) if (path := self._path(each))}
        names = {each: self._folder.inside(path) for each, path in paths.items()}
        outside = {each: paths[each].resolve() for each, name in names.items() if name is None}
        inside = {name for name in names.values() if name is not None}
        # Files of one name are told apart by as many of their folders as it takes.
        for depth in range(max((len(path.parts) for path in outside.values()), default=0) + 1):
            endings = {path: _ending(path, depth) for path in outside.values()}
            counts = Counter([*endings.values(), *inside])
            for each, path in outside.items():
                if names[each] is None and counts[endings[path]] == 1:
                    names[each] = endings[path]
        return {each: name or str(each) for each, name in names.items()}

    def _path(self, given: str | PurePath) -> Path | None:
        """What a text names, if it is a path."""
        path = Path(os.path.expanduser(given))  # noqa: PTH111  (Path's raises for "~x".)
        if path.is_absolute():
            # It need not exist yet: a log does not, before the first run.
            known_root = len(path.parts) > 2 and os.path.isdir(Path(*path.parts[:2]))  # noqa: PTH112
            return path if known_root else None
        if isinstance(given, PurePath) or path.suffix or "/" in given or os.sep in given:
            places = filter(os.path.exists, [self._folder.path / path, path.absolute()])
            return next(places, None) if path.name else None
        return None

    def _is_outside_folder(self, given: str | PurePath) -> bool:
        path = self._path(given)
        return path is not None and self._folder.inside(path) is None and _is_folder(path)


def _named_settings(grid: Grid) -> Iterator[tuple[str, Setting]]:
    """Every constant, and every setting of every level."""
    yield from grid.constants.items()
    for levels in grid.factors.values():
        for level in levels:
            yield from level.settings.items()


def _texts(settings: list[Setting]) -> list[str]:
    return [each.text for each in settings]


def _is_folder(path: Path) -> bool:
    return not path.suffix and not os.path.isfile(path)  # noqa: PTH113  (Path's raises if too long.)


def _ending(path: Path, depth: int) -> str:
    """A file's name, with that many folders before it. A folder starts with no name at all."""
    count = depth if _is_folder(path) else depth + 1
    return PurePath(*path.parts[-count:]).as_posix() if count else _ANY_FOLDER


def _with_paths(value: Any, change: Callable[[str | PurePath], Any]) -> Any:
    """A value with each text or path in it changed."""
    if type(value) is str or isinstance(value, PurePath):
        return change(value)
    if type(value) in (list, tuple):
        return [_with_paths(each, change) for each in value]
    if isinstance(value, Mapping):
        return {key: _with_paths(each, change) for key, each in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _strings(value: Any) -> list[str | PurePath]:
    found: list[str | PurePath] = []
    _with_paths(value, found.append)
    return found

"""Digests of a design's code, and of the files, arrays and functions among its settings."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

from simstudy.design.digest import digest, file_digest
from simstudy.design.fingerprint.files import named_files
from simstudy.design.fingerprint.reach import Namespace, Reach, formula_words
from simstudy.design.folder import StudyFolder
from simstudy.design.foreign import ForeignFunction
from simstudy.design.settings import Setting
from simstudy.design.steps import Node

R = TypeVar("R", bound=Reach)


class NamedFiles:
    """The content of the files that settings name.

    Attributes
    ----------
    digests
        Of each file met so far, by its name in the store.
    """

    def __init__(self, folder: StudyFolder, written: Mapping[str, str | None]) -> None:
        self.digests: dict[str, str | None] = {}
        self._folder, self._written = folder, written
        self._written_parts = {PurePosixPath(name).name for name in written}
        self._last_parts: set[str] = set()

    def in_value(self, value: Any) -> Iterator[str]:
        for paths in named_files(value, self._folder.path):
            self._last_parts.update(path.name for path in paths)
            files = filter(self._counts, paths)
            yield from sorted({found for file in files if (found := self._digest(file))})

    def may_name(self, name: str) -> bool:
        """Whether a setting may name a file, which need not have existed when it was looked for."""
        return PurePosixPath(name).name in self._last_parts

    def _counts(self, path: Path) -> bool:
        was_written = (
            path.name in self._written_parts and self._folder.name_of(path) in self._written
        )
        return was_written or os.path.isfile(path)  # noqa: PTH113  (Path's raises for long text.)

    def _digest(self, file: Path) -> str | None:
        name = self._folder.name_of(file)
        if name not in self.digests:
            # A file that the study writes, such as a log, goes on counting as it first did.
            self.digests[name] = self._written[name] if name in self._written else file_digest(file)
        return self.digests[name]


class Digests(Generic[R]):
    """A program's digests: exact, or in outline, as the reaches are that `new_reach` makes."""

    def __init__(
        self, nodes: Mapping[str, Node], files: NamedFiles, new_reach: Callable[[], R]
    ) -> None:
        self._nodes, self._files, self._new_reach = nodes, files, new_reach
        # Each value is kept with its digest, since an id is unique only while its object lives.
        self._of_values: dict[int, tuple[object, str, R | None]] = {}

    @cached_property
    def steps(self) -> dict[str, R]:
        """What each step's own function depends on."""
        reaches = {}
        for name, node in self._nodes.items():
            step = node.step
            reach = reaches[name] = self._new_reach()
            ranks = {output: len(dims) for output, dims in sorted(step.dims.items())}
            declared = [step.function, sorted(step.bind.items()), step.fixed, ranks, node.inputs]
            files = list(self._files.in_value([*step.bind.values()]))
            reach.fingerprint(declared)
            reach.parts[f"the declaration of {name}"] = reach.describe([declared, files])
        return reaches

    def of_setting(self, setting: Setting) -> tuple[str, R | None]:
        """A digest of what a setting's text leaves out, if anything, and the code behind it."""
        value = setting.value
        if type(value) in (bool, int, float):
            return "", None
        if id(value) not in self._of_values:
            content, reach = list(self._files.in_value(value)), None
            if setting.partial or any(
                formula_words(repr(value)) & n.keys() for n in self._namespaces
            ):
                reach = self._new_reach()
                fingerprint = reach.fingerprint(value, self._namespaces)
                if setting.partial or reach.parts:
                    content.append(fingerprint)
            # A text may name one of an R script's variables, as a formula does.
            content += sorted({d for f in self._foreign for d in f.named_in(_texts_in(value))})
            found = (digest(*content), reach) if content else ("", None)
            self._of_values[id(value)] = value, *found
        return self._of_values[id(value)][1:]

    @cached_property
    def _namespaces(self) -> list[Namespace]:
        found = {
            key: each for reach in self.steps.values() for key, each in reach.namespaces.items()
        }
        return list(found.values())

    @cached_property
    def _foreign(self) -> list[ForeignFunction]:
        found = (each for reach in self.steps.values() for each in reach.foreign.values())
        return [each for each in found if isinstance(each, ForeignFunction)]

    def code_parts(self, method: str) -> dict[str, str]:
        """A digest of each function, class and constant that decides a method's results."""
        return {
            f"{step}: {part}": value
            for step in self._nodes[method].lineage
            for part, value in self.steps[step].parts.items()
        }

    def content(self, settings: Iterable[Setting]) -> str:
        """What the texts of some settings leave out."""
        return "".join(self.of_setting(each)[0] for each in settings)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)

"""What a study computes in any condition: its steps, its seed and their fingerprints."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from simstudy.addresses import sources_without_addresses
from simstudy.design.digest import digest
from simstudy.design.fingerprint.digests import Digests, NamedFiles
from simstudy.design.fingerprint.outline import Outline
from simstudy.design.fingerprint.reach import OUR_FOLDER, Reach
from simstudy.design.fingerprint.source import mentions_sets, text_of
from simstudy.design.fingerprint.survey import Survey
from simstudy.design.folder import StudyFolder
from simstudy.design.foreign import ForeignFunction
from simstudy.design.levels import Level
from simstudy.design.settings import Setting
from simstudy.design.steps import Node
from simstudy.design.streams import SCHEME

# A condition as a job carries it. For each factor a level, or the number of one that the program
# holds: a level may be large, or be the user's own code, and is then sent only once.
CarriedLevels = Sequence[Level | int]


@dataclass(frozen=True)
class Program:
    """The part of a study that is sent to each worker once.

    Attributes
    ----------
    factors
        The levels that the study began with.
    float_errors
        What NumPy was told to do on a floating-point error, for the workers to do the same.
    written
        As in the `History` of its results folder.
    """

    nodes: Mapping[str, Node]
    defaults: Mapping[str, Setting]
    constants: Mapping[str, Setting]
    factors: Mapping[str, tuple[Level, ...]]
    seed: int
    batch_size: int | None
    folder: StudyFolder
    float_errors: Mapping[str, Any]
    written: Mapping[str, str | None]

    @property
    def methods(self) -> dict[str, Node]:
        return {name: node for name, node in self.nodes.items() if node.step.recorded}

    def block_size(self, method: str) -> int:
        """How many replications one call of a method gives."""
        return (self.batch_size or 1) if self.nodes[method].random else 1

    def levels(self, carried: CarriedLevels) -> dict[str, Level]:
        pairs = zip(self.factors.items(), carried, strict=True)
        return {name: own[each] if isinstance(each, int) else each for (name, own), each in pairs}

    def settings(self, carried: CarriedLevels) -> dict[str, Setting]:
        settings = {**self.defaults, **self.constants}
        for level in self.levels(carried).values():
            settings.update(level.settings)
        return settings

    def own_settings(self) -> Iterator[tuple[str, Setting]]:
        """Every setting that it holds, with its name."""
        yield from self.defaults.items()
        yield from self.constants.items()
        for levels in self.factors.values():
            for level in levels:
                yield from level.settings.items()

    @cached_property
    def named_files(self) -> NamedFiles:
        return NamedFiles(self.folder, self.written)

    @cached_property
    def exact(self) -> Digests[Reach]:
        return Digests(self.nodes, self.named_files, partial(Reach, self._packages, self.folder))

    @cached_property
    def in_outline(self) -> Digests[Outline]:
        any_order = may_be_in_any_order(self.sources)
        new_reach = partial(Outline, self._packages, self.folder, any_order=any_order)
        return Digests(self.nodes, self.named_files, new_reach)

    @cached_property
    def reaches(self) -> list[Reach]:
        """What the steps depend on, and what the code and formulas among the settings do."""
        of_settings = (self.exact.of_setting(each)[1] for _, each in self.own_settings())
        return [*self.exact.steps.values(), *filter(None, of_settings)]

    @cached_property
    def foreign(self) -> list[ForeignFunction]:
        """The functions of other languages that it reaches."""
        found = {key: each for reach in self.reaches for key, each in reach.foreign.items()}
        return [each for each in found.values() if isinstance(each, ForeignFunction)]

    @property
    def foreign_versions(self) -> dict[str, str]:
        """Of those languages and their packages. Their own processes check these on a worker."""
        return {name: version for each in self.foreign for name, version in each.versions.items()}

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each of the user's files that the study reaches, to store or send."""
        files = sorted({file for reach in self.reaches for file in reach.files})
        bundled = ("studies", "conditions")
        own = [f for f in files if not f.startswith(OUR_FOLDER) or Path(f).parent.name in bundled]
        texts = {file: text for file in own if (text := text_of(file))}
        texts |= {file: text for each in self.foreign for file, text in each.sources.items()}
        return sources_without_addresses(texts)

    def code(self, method: str, *, in_outline: bool = False) -> str:
        """The first two thirds of the fingerprint of all a method's cells."""
        lineage = [self.nodes[name] for name in self.nodes[method].lineage]
        draws = any(node.random or node.batched or node.step.fixed for node in lineage)
        basis = digest(*([self.seed, self.batch_size, SCHEME] if draws else []))
        parts = (self.in_outline if in_outline else self.exact).code_parts(method)
        return f"{basis}-{self.code_digest(parts)}"

    def code_digest(self, parts: Mapping[str, str]) -> str:
        raising = sorted(kind for kind, action in self.float_errors.items() if action == "raise")
        return digest(*sorted(parts.items()), *raising)

    def survey(self, method: str | None = None) -> Survey:
        """What the code of one method, or of all, holds at this moment."""
        survey = Survey(self._packages)
        for name in self.nodes[method].lineage if method else self.nodes:
            step = self.nodes[name].step
            survey.visit(name, step.function)
            for parameter, value in step.bind.items():
                survey.visit(parameter, value)
        for name, setting in self.own_settings():
            if setting.opaque and (method is None or name in self.nodes[method].reads):
                survey.visit(name, setting.value)
        foreign = (each for each in survey.foreign.values() if isinstance(each, ForeignFunction))
        survey.reads_clock |= any(each.reads_clock for each in foreign)
        return survey

    @cached_property
    def _packages(self) -> frozenset[str]:
        """The packages that the study's own functions live in: its code, even if installed."""
        modules = (getattr(node.step.function, "__module__", "") for node in self.nodes.values())
        return frozenset(name.partition(".")[0] for name in modules if name) - {"functools"}


def may_be_in_any_order(files: Iterable[str]) -> bool:
    """Whether some of the user's files make sets, so that a list of names has no fixed order."""
    return any(mentions_sets(text_of(file)) for file in files if not file.startswith(OUR_FOLDER))

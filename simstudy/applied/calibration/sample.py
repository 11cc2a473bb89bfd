"""A user's responses, checked and made ready for calibration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.applied.readers.categories import NONE_DECLARED, DeclaredScales
from simstudy.applied.readers.cells import NameList, choose, key, listing
from simstudy.applied.readers.parameters import EVERYONE
from simstudy.applied.readers.responses import Responses
from simstudy.arrays import FloatArray, IntArray
from simstudy.errors import InputError, suggest
from simstudy.irt import MODELS, Items

_SMALLEST_GROUP = 5


@dataclass(frozen=True, eq=False)
class Respondents:
    responses: Responses
    item_scores: FloatArray

    @classmethod
    def of(cls, responses: Responses) -> "Respondents":
        return cls(responses, responses.item_scores())

    @cached_property
    def counts(self) -> IntArray:
        """How many people each row stands for."""
        weights = self.responses.weights
        return np.ones(len(self.item_scores), dtype=int) if weights is None else weights

    @cached_property
    def labels(self) -> np.ndarray:
        """Each person's group."""
        return np.array(self.responses.group_names or [EVERYONE])[self.responses.groups]

    def answers(self, group: str, items: Items) -> FloatArray:
        """One group's scores on `items`."""
        positions = {name: position for position, name in enumerate(self.responses.items)}
        return self.item_scores[np.ix_(self.labels == group, [positions[n] for n in items.names])]

    def choose(self, patterns: NameList) -> list[str]:
        return choose(self.responses.items, patterns, f"{self.responses.source} has no item")

    def calibration_arguments(
        self, model: str | Sequence[str], reference: object | None, declared: DeclaredScales
    ) -> dict[str, Any]:
        """What `fit` and `consistency` both give to `calibrate`."""
        if len(self.item_scores) == 1:
            raise InputError(
                f"{self.responses.source} has one person, and items cannot be calibrated on one. "
                "To score them, give simstudy consistency the items' --parameters."
            )
        grouped = bool(self.responses.group_names)
        if reference is not None and not grouped:
            raise InputError("--reference names a group. Add --group, the column that holds it.")
        chosen = dict(zip(self.responses.items, self.responses.scores, strict=True))
        return {
            "responses": self.item_scores,
            "model": self._models(model),
            "names": self.responses.items,
            "groups": self.labels if grouped else None,
            "reference": self._reference(reference) if grouped else None,
            "weights": self.responses.weights,
            "categories": None
            if declared is NONE_DECLARED
            else [*declared.scales(chosen).values()],
        }

    def _models(self, model: str | Sequence[str]) -> list[str]:
        """One model for all; or "3pl,gpcm", for binary items and the rest; or one for each."""
        if not isinstance(model, str):
            return [_known_model(name) for name in model]
        binary, wider = binary_and_wider(model)
        return [binary if len(scores) <= 2 else wider for scores in self.responses.scores]

    def _reference(self, reference: object | None) -> str:
        sizes = {
            name: self.counts[self.labels == name].sum() for name in np.unique(self.labels).tolist()
        }
        source = self.responses.source
        if len(sizes) < 2:
            raise InputError(f'{source}: everyone is in group "{listing(sizes)}". Omit --group.')
        if small := [f'"{name}" ({n})' for name, n in sizes.items() if n < _SMALLEST_GROUP]:
            raise InputError(
                f"{source}: too few people to fit are in group {listing(small)}. Correct the "
                "label, merge the group with another, or leave it out with --missing LABEL."
            )
        if reference is None:
            return str(max(sorted(sizes), key=sizes.__getitem__))
        return choose(list(sizes), [reference], f"{source} has no group")[0]

    def notes(self) -> list[str]:
        """How the answers were read, and what is unusual about them."""
        notes = list(self.responses.notes)
        codings = [tuple(scores.tolist()) for scores in self.responses.scores]
        usual = Counter(codings).most_common(1)[0][0]
        if unusual := [
            f"{name} ({listing(coding, 12)})"
            for name, coding in zip(self.responses.items, codings, strict=True)
            if coding != usual
        ]:
            notes.append(
                f"Most items have the scores {listing(usual, 12)}. These have others, which keep "
                f"their values in the summed score: {listing(unusual)}."
            )
        if n_missing := int(self.counts @ np.isnan(self.item_scores).sum(axis=1)):
            n_answers = self.counts.sum() * len(self.responses.items)
            notes.append(
                f"Answers missing: {n_missing:,} of {n_answers:,}. They are taken as "
                "missing at random; a person with one has no summed score."
            )
        return notes


def binary_and_wider(model: str) -> tuple[str, str]:
    """What --model names for binary items, and for those with more scores."""
    names = [_known_model(name) for name in model.split(",")]
    if len(names) > 2:
        raise InputError('--model takes one name, or two as in "3pl,gpcm".')
    return names[0], names[-1]


def _known_model(name: str) -> str:
    if key(name) not in MODELS:
        raise InputError(f'There is no model "{key(name)}". {suggest(key(name), MODELS)}')
    return key(name)

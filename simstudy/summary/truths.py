"""A setting that is a measure's truth or alpha, as the manifest holds it: in plain JSON."""

from typing import Any

import numpy as np

from simstudy.engine.worker.recorder import own_labels
from simstudy.errors import InputError
from simstudy.store.labels import LabelArray, LabelParser, holds_labels, in_order
from simstudy.summary.kinds import CUSTOM
from simstudy.summary.measure import Measure


def to_data(value: Any, measure: Measure, rank: int, use: str) -> Any:
    """Numbers or labels, for an output with `rank` dimensions. `use` starts an error's message."""
    if any(own_labels(value)[: rank if measure.kind.reads_labels else None]):
        raise InputError(
            f"{use}, which has labels. Return it from a step, "
            "and name that step: it is then lined up with the estimate by label."
        )
    try:
        takes_either = measure.kind is CUSTOM or not (
            measure.uses_truth or "alpha" in measure.given
        )
        if measure.kind.reads_labels or (takes_either and holds_labels(value, rank)):
            return _packed(LabelParser().array(value, rank).tolist())
        return np.asarray(value, dtype=float).tolist()
    except (TypeError, ValueError):
        wanted = "label or set of labels" if measure.kind.reads_labels else "number"
        raise InputError(f"{use}, but {value!r} is no {wanted}.") from None


def from_data(data: Any) -> LabelArray:
    return np.array(_unpacked(data), dtype=object)


def _packed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_packed, value))
    return {"set": in_order(value)} if isinstance(value, frozenset) else value


def _unpacked(data: Any) -> Any:
    if isinstance(data, list):
        return list(map(_unpacked, data))
    return frozenset(data["set"]) if isinstance(data, dict) else data

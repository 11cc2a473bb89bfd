"""The recursion and its flags, worked through for one person."""

from collections.abc import Sequence
from typing import Any

from simstudy.irt import Items, score_distribution
from simstudy.subscores.flags import FLAGS, flags_from, tail_probabilities


def worked_example(b: Sequence[float], theta: float, level: float) -> dict[str, list[Any]]:
    """The score distribution after each Rasch item, then its tails, then each score's flag."""
    items = Items("rasch", b=b)
    steps = [score_distribution(items[: k + 1], theta)[0] for k in range(len(b))]
    low, high = tail_probabilities(steps[-1])
    flags = flags_from(low, high, level)
    rows = [
        [f"Items 1 to {k}" if k > 1 else "Item 1", *step.tolist(), *[None] * (len(b) - k)]
        for k, step in enumerate(steps, start=1)
    ]
    rows += [["P(S ≤ s)", *low.tolist()], ["P(S ≥ s)", *high.tolist()]]
    rows += [["CPI", *(FLAGS[flag] for flag in flags)]]
    return {"columns": ["Step", *(f"s = {s}" for s in range(len(low)))], "data": rows}

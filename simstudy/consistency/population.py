"""A group of people and the items as they work for it."""

from dataclasses import dataclass

from simstudy.irt.items import Items


@dataclass(frozen=True)
class Population:
    """People whose abilities are normal, answering `items`."""

    items: Items
    mean: float = 0.0
    sd: float = 1.0

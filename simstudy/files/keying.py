"""Tell the user about items that run against the others."""

import numpy as np

from simstudy.consistency.keying import keying_statistics
from simstudy.files.cells import listing
from simstudy.files.responses import Responses

_CLEARLY_REVERSED = -2.33  # z: one unrelated item in a hundred falls below it by chance


def reversed_items(responses: Responses) -> tuple[str, list[str]]:
    """A message if some items clearly run against the rest, and notes on doubtful ones."""
    z, items = keying_statistics(responses.item_scores()), np.array(responses.items)
    doubtful = items[(z >= _CLEARLY_REVERSED) & (z < 0)]
    notes = [
        f"No positive relation to the other items: {listing(doubtful)}. Check the wording, "
        "and whether --reverse is needed."
    ]
    against = items[z < _CLEARLY_REVERSED].tolist()
    turned = responses.reversed_from
    wanted = [name for name in items.tolist() if (name in against) != (name in turned)]
    remedy = f"Use --reverse {','.join(wanted)}" if wanted else "Omit --reverse"
    message = (
        f"{responses.source}: high answers to {listing(against)} go with low answers to "
        f"the other items, so they seem reverse-keyed. {remedy}, or drop them with --items."
    )
    return message if against else "", notes if len(doubtful) else []

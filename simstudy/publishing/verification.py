"""What `verify` has found."""

from dataclasses import dataclass, field
from typing import Literal

_MOST_SHOWN = 12


@dataclass(repr=False)
class Verification:
    """What was checked, and what came of it. Printed, it is a few lines to quote.

    Attributes
    ----------
    checked
        A sentence on each part: the store, the replications, the summary and so on.
    differences
        What does not agree.
    obstacles
        What had to be checked for a verdict, and could not be.
    left_out
        What is never checked, or cannot be by its nature, such as a time.
    largest_difference
        Between a recomputed value and the stored one.
    is_exact
        False if some replications differ on this platform, and only the summaries were compared.
    """

    title: str
    checked: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    n_recomputed: int = 0
    n_stored: int = 0
    largest_difference: float = 0.0
    is_exact: bool = True
    is_finished: bool = True

    @property
    def verdict(self) -> Literal["agrees", "within Monte Carlo error", "differs", "incomplete"]:
        if self.differences:
            return "differs"
        if self.obstacles:
            return "incomplete"
        return "agrees" if self.is_exact else "within Monte Carlo error"

    @property
    def passed(self) -> bool:
        return not self.differences and not self.obstacles

    def add_obstacle(self, sentence: str) -> None:
        """Once, though a run and a search in one folder may both meet it."""
        if sentence not in self.obstacles:
            self.obstacles.append(sentence)

    def include(self, part: "Verification") -> None:
        """Take over the sentences on a part that was checked by itself."""
        self.checked += part.checked
        self.differences += part.differences
        self.obstacles += part.obstacles
        self.left_out += part.left_out

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [self.title, *self.checked]
        if self.left_out:
            lines.append(f"Not checked: {'; '.join(dict.fromkeys(self.left_out))}.")
        lines += [f"Could not check: {each}" for each in self.obstacles]
        lines += [f"Differs: {each}" for each in self.differences[:_MOST_SHOWN]]
        if len(self.differences) > _MOST_SHOWN:
            lines.append(f"... and {len(self.differences) - _MOST_SHOWN:,} more.")
        closing = {
            "agrees": "all that was checked agrees.",
            "within Monte Carlo error": (
                "the replications are not the same here, but the summaries agree within Monte "
                "Carlo error."
            ),
            "differs": "NOT VERIFIED. The folder differs from what the study gives.",
            "incomplete": "NOT VERIFIED. The check is incomplete.",
        }
        unfinished = "" if self.is_finished else " The run is unfinished."
        return "\n".join([*lines, f"Verdict: {closing[self.verdict]}{unfinished}"])

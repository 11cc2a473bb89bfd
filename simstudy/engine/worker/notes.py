"""Turn a function's exceptions and warnings into notes."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from simstudy.design.foreign import ForeignError
from simstudy.design.steps import Step
from simstudy.store.rows import Note

_LONGEST_MESSAGE = 2000
_MOST_WARNINGS = 5


def users_frames(error: BaseException) -> TracebackType | None:
    """The traceback without the calls that lead to the user's function."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return frames


def error_note(error: BaseException, step: Step) -> Note:
    """The note for an exception, with the traceback from the user's function down."""
    frames = users_frames(error)
    text = "".join(traceback.format_exception(type(error), error, frames, limit=-50))
    kind = type(error).__name__
    if isinstance(error, ForeignError):
        caller = frames.tb_frame.f_globals.get("__name__", "") if frames else __name__
        python_part = "" if caller.startswith("simstudy.") else text
        kind, text = error.kind, error.traceback + python_part
    origin = "" if step.recorded else f"In the {step}: "
    return Note(kind, _clip(f"{origin}{error}"), _clip(text, 10 * _LONGEST_MESSAGE))


def with_warnings(note: Note | None, texts: list[str]) -> Note:
    earlier = note.warning.split("\n") if note and note.warning else []
    distinct = list(dict.fromkeys(earlier + texts))[:_MOST_WARNINGS]
    return (note or Note())._replace(warning="\n".join(distinct))


def inherit(own: Note | None, parents: Note | None) -> Note | None:
    """A step fails with the first of its inputs that did, and shares their warnings."""
    if own is None or parents is None or own.error:
        return own or parents
    return parents if parents.error else with_warnings(own, (parents.warning or "").split("\n"))


def _clip(text: str, length: int = _LONGEST_MESSAGE) -> str:
    return text[:length].encode("utf-8", "replace").decode()


@contextmanager
def catch_warnings() -> Iterator[list[str]]:
    """Yield the list to which warnings go."""
    caught: list[str] = []

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        text = _clip(f"{category.__name__}: {' '.join(str(message).split())}")
        if len(caught) < _MOST_WARNINGS and text not in caught:
            caught.append(text)

    with warnings.catch_warnings(action="always"):
        warnings.simplefilter("ignore", ResourceWarning)  # These come from the collector.
        # Python counts simstudy's own threads when a function forks, and they hold no lock.
        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
        warnings.showwarning = show
        yield caught

"""Turn a function's exceptions and warnings into notes."""

import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from simstudy.design.steps import Step
from simstudy.store.rows import Note

_LONGEST_MESSAGE = 2000
_MOST_WARNINGS = 5


def error_note(error: BaseException, step: Step) -> Note:
    """The note for an exception, with the traceback from the user's function down."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames, limit=-50))
    origin = "" if step.recorded else f"In the {step}: "
    return Note(type(error).__name__, _clip(f"{origin}{error}"), _clip(text, 10 * _LONGEST_MESSAGE))


def with_warnings(note: Note | None, texts: list[str]) -> Note:
    earlier = note.warning.split("\n") if note and note.warning else []
    distinct = list(dict.fromkeys(earlier + texts))[:_MOST_WARNINGS]
    return (note or Note())._replace(warning="\n".join(distinct))


def _clip(text: str, length: int = _LONGEST_MESSAGE) -> str:
    return text[:length].encode("utf-8", "replace").decode()


class _WarningCatcher:
    """`warnings.catch_warnings`, for a worker that runs tasks in several threads at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lists: dict[int, list[str]] = {}
        self._restore = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[list[str]]:
        """Yield the list to which this thread's warnings go."""
        with self._lock:
            if not self._lists:
                self._restore.enter_context(warnings.catch_warnings(action="always"))
                warnings.simplefilter("ignore", ResourceWarning)  # These come from the collector.
                warnings.showwarning = self._show
            caught = self._lists[threading.get_ident()] = []
        try:
            yield caught
        finally:
            with self._lock:
                del self._lists[threading.get_ident()]
                if not self._lists:
                    self._restore.close()

    def _show(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        text = _clip(f"{category.__name__}: {' '.join(str(message).split())}")
        caught = self._lists.get(threading.get_ident(), [])
        if len(caught) < _MOST_WARNINGS and text not in caught:
            caught.append(text)


catch_warnings = _WarningCatcher()

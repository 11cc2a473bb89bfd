"""Gather finished rows, and flush them into segments by size and by time."""

import time
from contextlib import suppress
from pathlib import Path

from simstudy.store.rows import Rows
from simstudy.store.segments import join_segments, write_segment

FLUSH_SECONDS = 2.0
FLUSH_BYTES = 32 << 20
# A run of days would leave 40,000 files a day, so a writer joins its own small ones.
SMALL_SEGMENTS = 32


class Writer:
    def __init__(self, folder: Path, name: str, generation: int) -> None:
        self.folder = folder
        self.name = name
        self.generation = generation
        self._waiting: dict[str, list[Rows]] = {}
        self._bytes = 0
        self._flushed = time.monotonic()
        self._small: dict[str, list[Path]] = {}

    def add(self, batch: list[Rows]) -> None:
        for rows in batch:
            self._waiting.setdefault(rows.cell.method, []).append(rows)
            self._bytes += rows.nbytes + 500  # About what the objects around the arrays weigh.
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if self._bytes > FLUSH_BYTES or time.monotonic() - self._flushed > FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        # Rows are let go only once written, so a flush that a signal cut short can be repeated.
        for method in list(self._waiting):
            path = write_segment(self.folder, self.name, self.generation, self._waiting[method])
            del self._waiting[method]
            self._tidy(self._small.setdefault(method, []), path)
        self._bytes = 0
        self._flushed = time.monotonic()

    def _tidy(self, small: list[Path], new: Path) -> None:
        if new.stat().st_size < FLUSH_BYTES / SMALL_SEGMENTS:
            small.append(new)
        if len(small) >= SMALL_SEGMENTS:
            parts = small.copy()
            small.clear()
            # The parts stay if they cannot be joined, or if a reader holds them on Windows.
            with suppress(OSError, ValueError):
                joined = join_segments(parts)
                for path in parts:
                    path.unlink()
                self._tidy(small, joined)

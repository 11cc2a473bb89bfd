"""Tell the user how a run is going, on standard error."""

import math
import sys
import time
from typing import Any

from simstudy.console import say

_FIRST_LINE_SECONDS, _LAST_LINE_SECONDS = 2.0, 300.0


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 60:
        return f"{int(seconds // 60)} min {int(seconds % 60)} s"
    return f"{minutes // 60} h {minutes % 60} min"


class Progress:
    """A bar in a terminal or a notebook; elsewhere plain lines, ever less often."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._began = time.monotonic()
        self._interval = _FIRST_LINE_SECONDS
        self._next_line = self._began + self._interval
        self._bar: Any = None  # In a terminal.
        self._is_in_a_notebook = False

    def show(self, share: float, seconds_left: float, n_workers: int) -> None:
        if n_workers == 0:
            outlook = "waiting for workers to start (jobs may be in the queue)"
        else:
            outlook = "1 worker" if n_workers == 1 else f"{n_workers} workers"
            if not math.isnan(seconds_left):
                outlook = f"{duration(seconds_left / n_workers)} left, {outlook}"
        now = time.monotonic()
        if sys.stderr is not None and sys.stderr.isatty():
            self._draw(share, outlook)
        elif "ipykernel" in sys.modules:
            bar = "█" * int(30 * share)
            _write_over(f"{self._name} {bar:░<30} {share:.0%} {outlook}")
            self._is_in_a_notebook = True
        elif now >= self._next_line:
            elapsed = duration(now - self._began)
            say(f"{self._name}: {math.floor(100 * share)}% after {elapsed}, {outlook}")
            self._interval = min(1.5 * self._interval, _LAST_LINE_SECONDS)
            self._next_line = now + self._interval

    def close(self) -> None:
        if self._is_in_a_notebook:
            _write_over("")
        if self._bar is not None:
            self._bar.stop()

    def _draw(self, share: float, outlook: str) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[outlook]}"),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._bar.add_task(self._name, total=1.0, outlook=outlook)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, outlook=outlook)


def _write_over(line: str) -> None:
    print(f"\r{line:<110}\r", end="", flush=True)

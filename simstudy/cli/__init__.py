"""The command line: argument parsing and printing, no logic."""

import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from simstudy import interrupts
from simstudy.addresses import without_typed_addresses
from simstudy.errors import InputError, UnfinishedError
from simstudy.version import VERSION

BAD_INPUT, UNFINISHED, INTERRUPTED = 2, 3, 130

app = App(
    name="simstudy",
    help="Monte Carlo simulation studies: a grid of conditions in, paper tables out.",
    version=VERSION,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS = (
    "run", "solve", "plan", "new", "replay", "status", "report", "merge", "clean", "table",
    "fit", "consistency", "subscores", "export", "verify", "archive", "example",
)  # fmt: skip
for _name in _COMMANDS:
    app.command(getattr(import_module(f"simstudy.cli.{_name}"), _name))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    gc.set_threshold(100_000, 50, 100)  # The default spends a sixth of a short run on collecting.
    try:
        with interrupts.announced(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        typed = sys.argv[1:] if arguments is None else arguments
        print(f"Error: {without_typed_addresses(str(error), typed)}", file=sys.stderr)
        return BAD_INPUT
    except (UnfinishedError, OSError) as error:
        if str(error):
            print(error, file=sys.stderr)
        return UNFINISHED
    except KeyboardInterrupt:
        return INTERRUPTED
    return int(status or 0)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)

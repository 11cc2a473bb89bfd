"""The `simstudy` command, which `python -m simstudy` is too."""

import os
import signal
import sys

_LOADING_A_STUDY = {
    "run", "plan", "replay", "report", "merge", "solve", "export", "verify", "archive",
}  # fmt: skip


def program() -> int:
    """Run the command that the arguments name, and return its exit status."""
    # Before and after the command, Ctrl-C has nothing to tidy up, and needs no traceback.
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if _LOADING_A_STUDY.intersection(sys.argv[1:2]):
        _order_sets_as_workers_do()
    from simstudy.cli import main
    from simstudy.console import reader_may_leave
    from simstudy.exiting import hasten_exit

    hasten_exit()
    with reader_may_leave():
        return main()


def _order_sets_as_workers_do() -> None:
    """Start again with a fixed hash seed, which Python takes only as it starts."""
    # Windows has no true exec. There a run compares this process with a worker, as a script's does.
    if os.name == "posix" and not os.getenv("PYTHONHASHSEED"):
        os.environ["PYTHONHASHSEED"] = "1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


if __name__ == "__main__":
    raise SystemExit(program())
